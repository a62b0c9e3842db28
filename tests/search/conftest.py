"""The default reader, a small folder, and a server of it."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uvicorn
from helpers import free_port

from utils import Reader
from utils.commands.reader_flags import ReaderArguments
from utils.documents.http_routes import Service
from utils.models.model_flags import DEFAULT_READER

HOSTILE = "<img src=x onerror=\"document.title='run'\">"
PUMP = f"""# Pump manual

## Care

😀 `{HOSTILE}` Check it every week. The pump is oiled **every week**, by the porter.

## Frost

The pump must be drained before a frost. It cannot run with ice inside.
"""
OILED = "How often is the pump oiled?"


@pytest.fixture(scope="package")
def reader():
    return Reader(DEFAULT_READER, precision="fp32")


@pytest.fixture
def folder(tmp_path, reader, monkeypatch):
    monkeypatch.setattr(ReaderArguments, "load", lambda arguments: reader)
    (folder := tmp_path / "docs").mkdir()
    (folder / "pump.md").write_text(PUMP, encoding="utf-8")
    (folder / "kettle.txt").write_text("The kettle holds two litres.")
    return folder


@pytest.fixture
def served(reader, folder):
    """The port of a server, and the address at which a proxy offers it under a sub-path."""
    port, service = free_port(), Service(reader, reader.index(folder), None, 20_000, 4)
    server = uvicorn.Server(uvicorn.Config(service.application(), port=port, log_level="error", lifespan="off"))

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.removeprefix("/team/qa") if self.path.startswith("/team/qa/") else "/outside"
            connection.request(self.command, path, body, dict(self.headers))
            reply = connection.getresponse()
            self.send_response(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threads = [threading.Thread(target=run, daemon=True) for run in (server.run, proxy.serve_forever)]
        for thread in threads:
            thread.start()
        while not server.started:
            threads[0].join(0.05)
        yield port, f"http://127.0.0.1:{proxy.server_port}/team/qa/"
        server.should_exit = True
        proxy.shutdown()
        threads[0].join()
