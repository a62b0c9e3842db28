"""Standard input and other pipes, which give their bytes only once."""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import IO

STANDARD_INPUT = Path("-")
_copies: dict[object, IO[bytes]] = {}


def rereadable(path: Path) -> Path:
    """The path itself if it is a file. A pipe is read once, into a temporary file that lasts as long as the process."""
    if path != STANDARD_INPUT and not (path.is_fifo() or path.is_char_device()):
        return path
    key = sys.stdin if path == STANDARD_INPUT else (path.stat().st_dev, path.stat().st_ino)
    if key not in _copies:
        copy = tempfile.NamedTemporaryFile(prefix="qa_experts_")  # noqa: SIM115
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        _copies[key] = copy
    return Path(_copies[key].name)
