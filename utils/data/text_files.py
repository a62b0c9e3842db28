"""Open a file as people really save it: gzipped or not, in UTF-8, UTF-16 or Windows-1252, with any line ends."""

import codecs
import gzip
import io
import itertools
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import charset_normalizer

from .. import limits
from ..errors import InputError, logger
from .pipes import rereadable

BLOCK = 2**20
NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding with --encoding."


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


def check_whole_size(path: Path) -> None:
    """Refuse a file that is too large to be read whole. Nothing is kept while it is measured."""
    with open_bytes(path) as stream:
        compressed = isinstance(stream, gzip.GzipFile)
        size = 0 if compressed else rereadable(path).stat().st_size
        while compressed and size <= limits.WHOLE_FILE_BYTES and (block := stream.read(BLOCK)):
            size += len(block)
    if size > limits.WHOLE_FILE_BYTES:
        raise InputError(
            f"{path} holds more than {limits.WHOLE_FILE_BYTES / 2**30:g} GiB, the limit for one JSON value or a table. "
            "Save it as JSON Lines, with a record on each line."
        )


class Text:
    """A stream's text, decoded block by block. Line ends become \\n."""

    def __init__(self, stream: Any, path: Path, encoding: str | None = None) -> None:
        self.path, self._stream = path, stream
        self._encoding = encoding or json.detect_encoding(stream.peek(4)[:4])  # UTF-8, -16 or -32
        self._may_be_legacy = not encoding and self._encoding == "utf-8"
        try:
            "".encode(self._encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a text encoding, such as cp1251 or shift_jis.") from None

    def head(self, size: int) -> str:
        """The first `size` characters, for telling the format."""
        characters = itertools.chain.from_iterable(self._blocks(warns=False))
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

    def _blocks(self, warns: bool = True) -> Iterator[str]:
        """Text that is valid UTF-8 is never guessed at: charset_normalizer takes some Chinese for Windows-1252."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        for block in itertools.chain(iter(lambda: self._stream.read1(BLOCK), b""), [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                if not (self._may_be_legacy and before.isascii()):
                    line += before.count(b"\n")
                    raise InputError(
                        f"{self.path}, line {line}: it mixes {self._encoding.upper()} with other bytes, or is cut. "
                        + NAME_THE_ENCODING
                    ) from None
                self._encoding = _legacy_encoding(error.object, self.path, warns)
                decoder = codecs.getincrementaldecoder(self._encoding)()
                text = decoder.decode(error.object)
            self._may_be_legacy &= text.isascii()
            line += text.count("\n")
            yield newlines.decode(text, final=not block)


def _legacy_encoding(sample: bytes, path: Path, warns: bool) -> str:
    """The encoding of bytes that are not Unicode. Short texts cannot tell the other code pages from one another."""
    match = charset_normalizer.from_bytes(sample, cp_isolation=["cp1252"], threshold=0.5).best()
    if match is None:
        raise InputError(f"{path} is in an encoding other than UTF-8, UTF-16 and Windows-1252. {NAME_THE_ENCODING}")
    if warns:
        logger.warning(f"{path} is not UTF-8, and is read as Windows-1252. If it is not, pass --encoding.")
    return match.encoding


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[Text]:
    """Open a file as `Text`."""
    with open_bytes(path) as stream:
        yield Text(stream, path, encoding)


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file's text."""
    with open_text(path, encoding) as text:
        return text.whole()
