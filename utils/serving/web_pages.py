"""What a browser gets: the page that asks, and a document's text. No user's text is ever served as live markup."""

import base64
import hashlib
import html
import re
from pathlib import Path

from starlette.responses import Response

from ..data.fields import whole_characters
from ..data.text_files import open_bytes
from ..text.document import Document

SOURCE_PAGE = """<!doctype html>
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1"><title>{name}</title>
<style>{style}</style>
<h1>{name}</h1><main dir="auto">{before}<mark id="passage">{passage}</mark>{after}</main>"""
SOURCE_STYLE = """:root { color-scheme: light dark; } h1 { font-size: 1.1rem; } mark { scroll-margin-top: 25vh; }
body { font: 16px/1.55 system-ui, sans-serif; max-width: 46rem; margin: 0 auto; padding: 1rem; }
h1, main { white-space: pre-wrap; overflow-wrap: anywhere; }"""
PRIVATE = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def asking_page() -> Response:
    return _own_page(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def source_page(name: str, document: Document, start: int, end: int) -> Response:
    """A PDF as it is. Of any other document, the text that was searched, with the range of a passage marked."""
    if document.page_starts:
        with open_bytes(Path(document.name)) as stream:
            if stream.peek(5).startswith(b"%PDF-"):
                return Response(stream.read(), headers=PRIVATE, media_type="application/pdf")
    text, start, end = document.text, document.in_text(start), document.in_text(max(start, end))
    parts = {"name": whole_characters(name), "before": text[:start], "passage": text[start:end], "after": text[end:]}
    return _own_page(SOURCE_PAGE.format(style=SOURCE_STYLE, **{key: html.escape(part) for key, part in parts.items()}))


def _own_page(page: str) -> Response:
    """It may run its own script and style, and talk to this server, and nothing else."""
    own = {
        kind: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for kind, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    }
    policy = "".join(f"{kind}-src 'sha256-{digest}'; " for kind, digest in own.items())
    policy += "default-src 'none'; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    return Response(page, headers=PRIVATE | {"Content-Security-Policy": policy}, media_type="text/html")
