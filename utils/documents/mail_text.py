"""The text of saved mail: one message, or an mbox file of many. Each is read by itself, under its subject."""

import codecs
import email
import email.errors
import email.header
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import Any, BinaryIO

import webencodings

from .. import limits
from ..data.fields import whole_characters
from ..data.text_files import BLOCK, encoding_of
from ..errors import InputError
from ..text.html_text import parse_html
from ..text.visible_text import VisibleText, joined
from .document import Document, document_of_parts
from .document_builder import DocumentBuilder
from .secrets import PRIVATE_KEY

MESSAGE_START = re.compile(rb"^From \S+ [^\n]*\d\d:\d\d[^\n]*\n(?=[\w-]+:)", re.MULTILINE)
MIME_HEADERS = re.compile(rb"(?:[\w-]++:.*+\n(?:[ \t].*+\n)*+)*?MIME-Version: ", re.IGNORECASE)
# How mail programs mark a message that waits to be removed from its file.
DELETED = {
    "X-Mozilla-Status": r"^\w{3}[89a-fA-F]$",
    "X-Mozilla-Status2": r"^\w\w[2367abefABEF]\w{5}$",
    "X-Status": "D",
    "X-Evolution": r"-\w{3}[2367abefABEF]\b",
    "X-Gmail-Labels": r"(^|,)\s*(Trash|Bin)\s*(,|$)",
}
# A long line that goes on in the next one. Any other line end is the writer's own.
WRAPPED = re.compile(
    r"^(?=.{50})((?:(?!  |\t).)*?)"
    r"(?: ?\n(?=[a-z][^:\n]{12})|(?:(?<=,)|(?<= a)|(?<= (?:of|to|in|on|at|by|is|or))|(?<= (?:the|and|for))) ?\n(?=\w))",
    re.MULTILINE,
)


def is_mail(start: bytes) -> bool:
    """Whether a file that begins so is mail. Mail programs often give their files no suffix."""
    start = _in_utf_8(start)
    return bool(MESSAGE_START.match(start) or MIME_HEADERS.match(start))


def _in_utf_8(data: bytes) -> bytes:
    """Windows' programs save a message as UTF-16."""
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16", "replace").encode() if is_utf_16 else data.removeprefix(codecs.BOM_UTF8)


def read_mail(name: str, stream: BinaryIO) -> Document:
    """The messages' senders, dates and bodies. What is wrong with one message costs only that one."""
    if sum(block.count(b" ") for block in iter(lambda: stream.read(BLOCK), b"")) > limits.MAIL_WORDS:
        raise InputError(f"It has more than {limits.MAIL_WORDS:,} words, the limit. Split it.")
    stream.seek(0)
    sources = [] if re.search(r"[:;!]2,[A-S]*T[a-z]*$", name) else MESSAGE_START.split(_in_utf_8(stream.read()))
    parts, doubts = [], defaultdict[str, list[str]](list)
    for number, source in enumerate(filter(bytes.strip, sources), 1):
        place = f"message {number}"
        try:
            # An mbox file puts > before a line of the body that starts like a message.
            message = email.message_from_bytes(re.sub(rb"\n>(>*From )", rb"\n\1", source) if sources[1:] else source)
            if any(re.search(mark, _header(message, key)) for key, mark in DELETED.items()):
                continue
            place += f' ("{_header(message, "Subject")[:40]}")'
            visible = joined([_heading(message), *_bodies(message, doubts["attachments, which are not searched"])])
        except Exception:  # The parsers of mail, of charsets and of HTML each have errors of their own.
            doubts["messages that cannot be read"].append(place)
            continue
        if PRIVATE_KEY.search(visible.text):
            doubts["messages with a key, which are left out"].append(f"message {number}")
        else:
            parts.append(visible)
    return document_of_parts(name, parts, doubts=doubts)


def _heading(message: Message) -> VisibleText:
    builder = DocumentBuilder()
    builder.line(_header(message, "Subject"), "h1")
    for key in filter(message.get, ("From", "To", "Cc", "Date")):
        builder.line(f"{key}: {_header(message, key)}")
    return builder.finish()


def _header(message: Message, key: str) -> str:
    """A header as text. It is not parsed any further, since real ones break every rule for addresses and dates."""
    raw = next((value for name, value in message.raw_items() if name.lower() == key.lower()), "")
    return _words(_decoded(raw.encode("utf-8", "surrogateescape"), ""))


def _words(text: str) -> str:
    """A header's text, with its parts such as =?utf-8?q?M=C3=B6te?= decoded."""

    def decoded(encoded: re.Match[str]) -> str:
        with suppress(ValueError, email.errors.HeaderParseError):
            return "".join(_decoded(data, charset or "") for data, charset in email.header.decode_header(encoded[0]))
        return encoded[0]

    word = r"=\?[^?\s]+\?[bBqQ]\?[!->@-~ ]*\?="
    return " ".join(re.sub(rf"{word}(?:\s+{word})*", decoded, text).split())


def _bodies(part: Any, attached: list[str]) -> Iterator[VisibleText]:
    """What a mail program shows of a part. The names of the attachments are added to `attached`."""
    kind, file = part.get_content_type(), _words(str(part.get_filename() or ""))
    if part.get_content_disposition() == "attachment" or kind.startswith("message/"):
        attached.append(whole_characters(file) or "a message" * kind.startswith("message/") or kind)
    elif kind == "multipart/alternative" and part.is_multipart():
        yield from _best_form(part.get_payload(), attached)
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _bodies(inner, attached)
    elif kind == "text/html":
        yield parse_html(_text_of(part), kind=DocumentBuilder, runs_scripts=False)
    elif kind == "text/plain" or kind.startswith("multipart/"):  # One whose boundary is missing is all text.
        builder = DocumentBuilder()
        for line in _lines(re.sub("\r\n?", "\n", _text_of(part)), part):
            builder.line(line)
        yield builder.finish()
    elif file and not kind.startswith("image/"):
        attached.append(whole_characters(file))


def _best_form(forms: list[Any], attached: list[str]) -> list[VisibleText]:
    """The richest form that has text. That is the HTML if there is any, which also marks what is struck out."""
    failure = None
    for form in sorted(forms, key=lambda form: form.get_content_type() == "text/plain"):
        try:
            bodies = list(_bodies(form, attached))
            if any(body.text.strip() for body in bodies):
                return bodies
        except InputError as error:
            failure = error
    if failure:
        raise failure
    return []


def _lines(text: str, part: Message) -> Iterator[str]:
    """A plain body's lines, less the ends that only wrap them. In `flowed` text, a space marks those (RFC 3676)."""
    if str(part.get_param("format")).lower() != "flowed":
        yield from WRAPPED.sub(r"\1 ", text).split("\n")
        return
    space = "" if str(part.get_param("delsp")).lower() == "yes" else " "
    for depth, lines in itertools.groupby(text.split("\n"), lambda line: len(line) - len(line.lstrip(">"))):
        block = "\n".join(line[depth:].removeprefix(" ") for line in lines)
        yield from (f"{'>' * depth} {line}" for line in re.sub(r"(?<!^--) \n", space, block, flags=re.M).split("\n"))


def _text_of(part: Any) -> str:
    return _decoded(part.get_payload(decode=True) or b"", part.get_content_charset(""))


def _decoded(data: bytes, charset: str) -> str:
    """By the declared charset, unless the bytes are plainly UTF-8, as they are in a message that was saved anew."""
    known = webencodings.lookup(charset)  # It knows that "latin1" means cp1252 in practice.
    charset = known.codec_info.name if known and known.name not in ("replacement", "x-user-defined") else charset
    if not (data.isascii() and re.match("iso.?2022|utf.?7|hz", charset)) and b"\0" not in data:
        with suppress(UnicodeError):
            return data.decode("utf-8")
    with suppress(LookupError, UnicodeError, ValueError):
        return whole_characters(data.decode(charset))
    return data.decode(encoding_of(data), "replace")
