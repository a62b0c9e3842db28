"""Open a text or JSON file as people really save it: gzipped or not, in a common encoding, with any line ends."""

import codecs
import gzip
import io
import itertools
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import chardet

from .. import limits
from ..errors import InputError, first_line
from .fields import Located

STANDARD_INPUT = Path("-")
_copies: dict[object, tempfile.TemporaryDirectory[str]] = {}


def rereadable(path: Path) -> Path:
    """The path itself if it is a file. A pipe is read once, into a temporary file that lasts as long as the process."""
    if path != STANDARD_INPUT and not (path.is_fifo() or path.is_char_device()):
        return path
    key = sys.stdin if path == STANDARD_INPUT else (path.stat().st_dev, path.stat().st_ino)
    if key not in _copies:
        folder = tempfile.TemporaryDirectory(prefix="qa_experts_")  # Windows opens a temporary *file* only once.
        with (
            nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe,
            Path(folder.name, "input").open("wb") as copy,
        ):
            shutil.copyfileobj(pipe, copy)
        _copies[key] = folder
    return Path(_copies[key].name, "input")


BLOCK = 2**20
NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding with --encoding."
# The more code pages there are to choose from, the less a short text can tell them apart.
ENCODINGS = """utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256
    cp1257 koi8-r cp932 euc_kr gb18030 big5""".split()  # noqa: SIM905
LEAST_CONFIDENCE = 0.03  # Below it a few bytes cannot tell, and the usual Western code page is the better guess.


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file's content, decompressed. Failures while it is read become short errors."""
    try:
        with rereadable(path).open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except UnicodeError as error:
        raise InputError(f"{path} is cut short, or is not text ({error}). {NAME_THE_ENCODING}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a cut or damaged gzip file ({error}). Fetch it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Save it as JSON Lines, or split it.") from None


def is_larger(path: Path, limit: int) -> bool:
    """Whether a file's content has more bytes than that. Nothing is kept while it is measured."""
    with open_bytes(path) as stream:
        compressed = isinstance(stream, gzip.GzipFile)
        size = 0 if compressed else rereadable(path).stat().st_size
        while compressed and size <= limit and (block := stream.read(BLOCK)):
            size += len(block)
    return size > limit


def check_whole_size(path: Path) -> None:
    """Refuse a data file that is too large to be read whole."""
    if is_larger(path, limits.WHOLE_FILE_BYTES):
        raise InputError(
            f"{path} holds more than {limits.WHOLE_FILE_BYTES / 2**30:g} GiB, the limit for one JSON value or a table. "
            "Save it as JSON Lines, with a record on each line."
        )


def encoding_of(data: bytes) -> str:
    """The encoding of a whole file's bytes."""
    as_utf_8 = data.decode("utf-8", "replace")
    damaged = as_utf_8.count("\ufffd")
    # A code page would fit UTF-8 with a stray byte in it too, and garble all its other letters.
    if len(as_utf_8) - len(as_utf_8.encode("ascii", "ignore")) > 2 * damaged:
        return "utf-8"
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=ENCODINGS, prefer_superset=True)
    return (found["encoding"] or "utf-8") if found["confidence"] > LEAST_CONFIDENCE else "cp1252"


class Text:
    """A stream's text, decoded block by block. Line ends become \\n. Without an `encoding` it must be Unicode."""

    def __init__(self, stream: Any, path: Path, encoding: str | None = None, keeps_line_ends: bool = False) -> None:
        self.path, self._stream, self._keeps_line_ends = path, stream, keeps_line_ends
        self._encoding = encoding or json.detect_encoding(stream.peek(4)[:4])  # UTF-8, -16 or -32
        try:
            "".encode(self._encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a text encoding, such as cp1251 or shift_jis.") from None

    def head(self, size: int) -> str:
        """The first `size` characters, for telling the format."""
        characters = itertools.chain.from_iterable(self._blocks())
        return "".join(itertools.islice(characters, size))

    def whole(self) -> str:
        """All of the text."""
        check_whole_size(self.path)
        return "".join(self._blocks()).removeprefix("\ufeff")

    def lines(self) -> Iterator[tuple[int, str | None]]:
        """The numbered lines that are not blank. One past the limit is None, and is passed over without being kept."""
        return itertools.chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[list[tuple[int, str | None]]]:
        """The `lines` in lists, each of which ends where the stream had no more to give at once."""
        number, size = 1, 0
        chunks: list[str] = []
        for block in itertools.chain(self._blocks(), ["\n"]):
            lines: list[tuple[int, str | None]] = []
            for chunk in io.StringIO(block):
                fitted = size <= limits.LINE_BYTES
                size += len(chunk.removesuffix("\n").encode())
                if size <= limits.LINE_BYTES:
                    chunks.append(chunk)
                elif fitted:
                    chunks.clear()
                    lines.append((number, None))
                if chunk.endswith("\n"):
                    if (line := "".join(chunks).removeprefix("\ufeff")).strip():
                        lines.append((number, line))
                    number, size, chunks = number + 1, 0, []
            yield lines

    def _blocks(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        newlines, line = io.IncrementalNewlineDecoder(None, translate=not self._keeps_line_ends), 1
        for block in itertools.chain(iter(lambda: self._stream.read1(BLOCK), b""), [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line += error.object[: error.start].count(b"\n")
                raise InputError(
                    f"{self.path}, line {line}: it mixes {self._encoding.upper()} with other bytes, or is cut. "
                    + NAME_THE_ENCODING
                ) from None
            line += text.count("\n")
            yield newlines.decode(text, final=not block)


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[Text]:
    """Open a file as `Text`. Its encoding is told from all of its bytes, since the first ones may be plain ASCII."""
    with open_bytes(path) as stream:
        if not encoding and len(data := stream.read(limits.DETECTED_BYTES + 1)) <= limits.DETECTED_BYTES:
            encoding = encoding_of(data)
        data = b""
        stream.seek(0)
        yield Text(stream, path, encoding)


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file's text."""
    with open_text(path, encoding) as text:
        return text.whole()


def read_json(path: Path, encoding: str | None = None) -> Any:
    """The one JSON value in a file."""
    return parse_json(read_text(path, encoding), path, 1)


def json_values(path: Path, encoding: str | None = None) -> Iterator[Located]:
    """The file's one value, or each line's."""
    with open_text(path, encoding) as text:
        lines = text.lines()
        start, first = next(lines, (1, ""))
        if first is None:  # So long a line is allowed only as a whole file.
            if {".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes}:
                raise _too_long(path, start)
            check_whole_size(path)
        second = next(lines, None)
        if second and (first is None or _has_a_value_a_line(first, second[1])):
            yield _line(path, start, first)
            yield _line(path, *second)
            yield from (_line(path, *line) for line in lines)
            return
    yield str(path), read_json(path, encoding) if second or first is None else parse_json(first, path, start)


def _has_a_value_a_line(first: str, second: str | None) -> bool:
    """Tell JSON Lines from one indented document. The second line decides if the first is damaged."""
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return first.startswith("{") and (second or "").startswith("{") and not first.rstrip().endswith(("[", ":", ","))
    return True


def _line(path: Path, number: int, line: str | None) -> Located:
    if line is None:
        raise _too_long(path, number)
    return f"{path}, line {number}", parse_json(line.rstrip(), path, number)


def _too_long(path: Path, number: int) -> InputError:
    return InputError(
        f"{path}, line {number}: longer than {limits.LINE_BYTES / 2**20:g} MiB, the limit. Split the record."
    )


def parse_json(text: str, path: Path | str, line: int) -> Any:
    """Parse text that starts at `line` of a file. An error names the line and the column."""
    too_deep = f"{path}, line {line}: the JSON is nested more than {limits.NESTING} deep, the limit. Flatten it."
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON ({error.msg}). "
            "The file must be JSON or JSON Lines; check that it was not cut short."
        ) from None
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: not readable as JSON ({first_line(error)}).") from None
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limits.NESTING):
        inner = (container.values() if type(container) is dict else container for container in level)
        if not (level := [item for items in inner for item in items if type(item) is dict or type(item) is list]):
            return value
    raise InputError(too_deep)
