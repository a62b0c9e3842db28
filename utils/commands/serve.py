"""Answer over HTTP. The server has no authentication, and by default listens only on this machine.

qa-experts serve --model bundle --documents manuals/ --port 8000

GET  /?q=...   a page that asks the documents
POST /ask      {"inputs": {"question": ...}, "parameters": {"top_k": 3}}
POST /         {"inputs": {"question": ..., "context": ...}, "parameters": {"top_k": 3}}
POST /search   {"inputs": {"question": ...}, "parameters": {"top_k": 3}}
GET  /documents, /source?document=..., /health
"""

import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..command_line import Parser, build
from ..errors import InputError, check_range, import_extra, logger
from .reader_flags import ReaderArguments

SECONDS_TO_FINISH = 5  # After SIGTERM. A container is killed after 10.


@dataclass(frozen=True)
class ServeArguments(ReaderArguments):
    """The flags of `serve`."""

    host: str = field(default="127.0.0.1", metadata={"help": "The address to listen on."})
    allowed_hosts: list[str] = field(
        default_factory=list, metadata={"help": "Further names that a request may have as its Host or Origin."}
    )
    port: int = field(default=8000, metadata={"help": "0 takes any free port."})
    max_body_bytes: int = field(default=1_000_000, metadata={"help": "A larger request gets the status 413."})
    max_queue: int = field(default=32, metadata={"help": "With this many requests at work or waiting, more get 503."})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "port", least=0, most=65535)
        check_range(self, "max_body_bytes", "max_queue", least=1)


def main(argv: Sequence[str] | None = None) -> None:
    """Load the model and the documents, and answer until the process is stopped."""
    arguments = build(ServeArguments, Parser(__doc__, [ServeArguments]).given_flags(argv))
    uvicorn, *_ = (import_extra(module, "serve") for module in ("uvicorn", "starlette", "pydantic"))
    from ..documents.http_routes import Service

    with _bound_socket(arguments.host, arguments.port) as listener:  # A port that is taken shows before the long work.
        reader = arguments.load()
        index = arguments.index(reader) if arguments.documents else None
        if index:
            reader.ranker()  # The first question need not wait for it.
        limits = arguments.max_windows, arguments.max_body_bytes, arguments.max_queue
        service = Service(reader, index, *limits, arguments.allowed_hosts, arguments.host)
        host, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(host).is_loopback:
            logger.warning(f"Anyone who can reach {host} can ask questions, and open the documents.")
        print(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        options = {"log_level": "warning", "lifespan": "off", "timeout_graceful_shutdown": SECONDS_TO_FINISH}
        uvicorn.Server(uvicorn.Config(service.application(), **options)).run([listener])


def _bound_socket(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. See --host and --port.") from None
    listener.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # Else a short reply waits 40 ms for its header's ACK.
    return listener
