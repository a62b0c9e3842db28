"""What a browser gets: the page that asks, and a source with the answer marked. No user's text is ever live markup."""

import base64
import hashlib
import html
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from starlette.responses import Response

from ..data.examples import Span, digest
from ..data.fields import whole_characters
from ..serving.requests import Result
from ..text.file_kinds import page_name
from .document import Document
from .document_files import is_pdf
from .table_layout import AROUND_CELLS

PART = 100_000  # Characters. A longer document is shown in parts, since a browser would choke on a large sheet.
PRIVATE = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
GONE = "This document is not among those that are searched. It may have been moved, renamed or deleted."
CHANGED = "This document has changed since you asked, so nothing is marked. Go back, and ask again."
_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


class Link(BaseModel):
    """The query of /source. The offsets are those of the search's results."""

    document: str = ""
    start: NonNegativeInt = 0  # Of the sentences, or of a passage that has none.
    end: NonNegativeInt = 0
    answer_start: NonNegativeInt = 0
    answer_end: NonNegativeInt = 0
    part: PositiveInt | None = None  # A PDF's page, or one PART of another document. By default, the marked one.
    version: str = ""  # Of the document's text, when the link was made.
    q: str = ""  # The question, for the way back.

    def address(self, **changes: Any) -> str:
        """It is relative, so that it also works under a proxy's sub-path."""
        return "source?" + urlencode(self.model_dump(exclude_defaults=True) | changes, errors="surrogatepass")


def link_to(found: Result, name: str, document: Document, question: str) -> str:
    """The address at which a passage that `ask` has found is shown in its place."""
    start, end = found["long_start"], found["long_end"]
    if found["sentence"]:
        first = document.in_text(start) + found["sentence_at"]
        start, end = document.in_source(first, first + len(found["sentence"]))
    answer = {"answer_start": found["start"], "answer_end": found["end"]} if found["sentence"] else {}
    link = Link(document=name, start=start, end=end, version=_version(document), q=question, **answer)
    return link.address(**{"part": found["page"]} if is_pdf(document) else {}) + "#passage"


def _version(document: Document) -> str:
    return digest([document.text])[:10]


def asking_page() -> Response:
    return _own_page(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def source_page(link: Link, document: Document | None) -> Response:
    """One part of a document as it was searched. A PDF's page is drawn, so that the file itself is never handed out."""
    name = whole_characters(link.document)
    shown: dict[str, Any] = {
        "title": name,
        "question": link.q,
        "back": f"./?{urlencode({'q': link.q})}" if link.q else "./",
    }
    if document is None:
        return _own_page(_templates.get_template("source.html.jinja").render(shown, notices=[GONE]), 404)
    is_changed = link.version not in ("", _version(document))
    notices = [CHANGED] * is_changed + [f"This document {document.warning}"] * bool(document.warning)
    given = [] if is_changed else [(link.start, link.end), (link.answer_start, link.answer_end)]
    marks = [(document.in_text(start), document.in_text(end)) for start, end in given if start < end]
    edges = [*(document.page_starts if is_pdf(document) else _part_starts(document.text)), len(document.text)]
    part = min(link.part or sum(edge <= (marks[-1][0] if marks else 0) for edge in edges), len(edges) - 1)
    first, last = edges[part - 1 : part + 1]
    marks = [(max(start, first), min(end, last)) for start, end in marks if start < last and first < end]
    if is_pdf(document):
        from .pdf_picture import page_picture

        on_page = [(start - first, end - first) for start, end in marks]
        picture, shown["depth"] = page_picture(Path(document.name), part, document.text[first:last], on_page)
        shown |= {"picture": base64.b64encode(picture).decode(), "title": f"{name}, page {part} of {len(edges) - 1}"}
    steps = {"← Earlier": part - 1, "Later →": part + 1}
    shown["turns"] = {label: link.address(part=number) for label, number in steps.items() if 0 < number < len(edges)}
    shown["markup"] = "".join(_markup(document, first, last, dict(zip(("sentence", "answer"), marks, strict=False))))
    return _own_page(_templates.get_template("source.html.jinja").render(shown, notices=notices))


def _part_starts(text: str) -> list[int]:
    """A part starts with a line, if there is one near."""
    return [0, *(text.rfind("\n", at - PART // 2, at) + 1 or at for at in range(PART, len(text), PART))]


def _markup(document: Document, first: int, last: int, marks: Mapping[str, Span]) -> Iterator[str]:
    """A range of the text in the tags of its outline. What stands between cells only repeats headers for the reader."""
    tags = ((int(match[1]), match[2]) for match in re.finditer(r"(\d+) (.+)", document.outline))
    opened: list[str] = []
    done, has_begun, anchor = first, False, "" if is_pdf(document) else ' id="passage"'
    for at, tag in itertools.chain(tags, [(len(document.text) + 1, "")]):
        if not has_begun and (at > first or (at == first and tag[:1] != "/")):
            has_begun = True
            yield from (f"<{each}>" for each in opened)
        if done < (stop := min(at, last)):
            is_lead_in = bool(opened) and opened[-1] in AROUND_CELLS
            for text, kind in () if is_lead_in else _pieces(document.text, done, stop, marks):
                yield f'<mark class="{kind}"{anchor}>{html.escape(text)}</mark>' if kind else html.escape(text)
                anchor = "" if kind else anchor
            done = stop
        if at > last or (at == last and tag[:1] != "/"):
            return  # The end of <main> closes what is still open.
        opened = opened[:-1] if tag[0] == "/" else [*opened, tag]
        if has_begun:
            yield f"<{tag}>"
        if has_begun and tag == "section" and document.page_starts:
            yield f'<p class="part">{page_name(document.name, document.page_of(at)).capitalize()}</p>'


def _pieces(text: str, start: int, end: int, marks: Mapping[str, Span]) -> Sequence[tuple[str, str]]:
    """The text between two tags, cut at the marks' edges. Each piece has the name of its innermost mark, or none."""
    start, end = start + (text[start] == "\n"), end - (text[end - 1] in " \n")
    cuts = sorted({start, end, *(edge for span in marks.values() for edge in span if start < edge < end)})
    return [
        (text[at:stop], next((kind for kind, span in reversed(list(marks.items())) if span[0] <= at < span[1]), ""))
        for at, stop in itertools.pairwise(cuts if start < end else ())
    ]


def _own_page(page: str, status: int = 200) -> Response:
    """It may run its own script and style, and talk to this server, and nothing else."""
    own = {
        kind: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for kind, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    }
    policy = "".join(f"{kind}-src 'sha256-{digest}'; " for kind, digest in own.items())
    policy += "default-src 'none'; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    return Response(whole_characters(page), status, PRIVATE | {"Content-Security-Policy": policy}, "text/html")
