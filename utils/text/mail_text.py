"""The text of saved mail: one message, or an mbox file of many. Each stands under its subject."""

import email
import email.policy
import re
from collections.abc import Iterator
from typing import Any

import webencodings

from ..data.text_files import encoding_of
from ..errors import some_of
from .document import Document, document_of_parts
from .html_text import add_html
from .styles import page_styles
from .visible_text import TextBuilder, VisibleText

MESSAGE_START = re.compile(rb"^From \S+ [^\n]*\d\d:\d\d[^\n]*\n(?=[\w-]+:)", re.MULTILINE)
MIME_HEADERS = re.compile(rb"(?:[\w-]++:.*+\n(?:[ \t].*+\n)*+)*?MIME-Version: ", re.IGNORECASE)


def is_mail(start: bytes) -> bool:
    """Whether a file that begins so is mail. Mail programs often give their files no suffix."""
    return bool(MESSAGE_START.match(start) or MIME_HEADERS.match(start))


def read_mail(name: str, data: bytes) -> Document:
    """The messages' senders, dates and bodies."""
    parts, attached = [], []
    for source in filter(bytes.strip, MESSAGE_START.split(data.removeprefix(b"\xef\xbb\xbf"))):
        message = email.message_from_bytes(source, policy=email.policy.default)
        attached += [str(part.get_filename()) for part in message.walk() if part.is_attachment()]
        parts.append(_visible(message))
    warning = f"has attachments, which are not searched: {some_of(attached)}." if attached else ""
    return document_of_parts(name, parts, warning=warning)


def _visible(message: Any) -> VisibleText:
    bodies = [(part.get_content_subtype(), _decoded(part)) for part in _shown_parts(message)]
    styles = page_styles("".join(text for kind, text in bodies if kind == "html"))
    builder = TextBuilder(for_search=True, styles=styles)
    builder.line(str(message.get("Subject", "")), "h1")
    for header in filter(message.get, ("From", "To", "Cc", "Date")):
        builder.line(f"{header}: {message[header]}")
    for kind, text in bodies:
        if kind == "html":
            with builder.element("section"):
                add_html(builder, text, 0)
        else:
            for paragraph in re.split(r"\n\s*\n", text):
                builder.line(paragraph)
    return builder.finish()


def _shown_parts(part: Any) -> Iterator[Any]:
    """Of a body in two forms, the one in HTML: it is what the reader saw, and it marks what is struck out."""
    if part.get_content_type() == "multipart/alternative":
        yield from filter(lambda body: body is not None, [part.get_body(("html", "plain"))])
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _shown_parts(inner)
    elif part.get_content_type() in ("text/plain", "text/html") and not part.is_attachment():
        yield part


def _decoded(part: Any) -> str:
    data, declared = part.get_payload(decode=True), webencodings.lookup(part.get_content_charset(""))
    return data.decode(declared.codec_info.name if declared else encoding_of(data), "replace")
