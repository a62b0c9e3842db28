"""An HTML page's readable text and structure, with each character's place in the source."""

import html
import re
from html.parser import HTMLParser
from pathlib import Path

from ..errors import InputError
from .css import PageTree
from .nesting import Nesting
from .visible_text import TextBuilder, VisibleText

STARTS_AS_HTML = re.compile(
    r"\ufeff?\s*(?:<\?xml[^>]*>\s*)?(?:<!--(?:(?!-->).)*-->\s*)*<(?:!doctype\s+html|html)\b", re.I | re.S
)
REFERENCE_OR_TEXT = re.compile(r"(&(?:#[0-9]{1,9}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z][A-Za-z0-9]{1,31});?)|&?[^&]*")
CONFLUENCE_CODE = re.compile(r"(<ac:plain-text(?:-link)?-body>\s*)<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
AMPERSAND = "\ufdd1"  # A code that Unicode keeps free for a program's own use.
HAS_SHEET_OR_SCRIPT = re.compile(r"<(?:style|link|script)\b|\son[a-z]+\s*=", re.IGNORECASE)
WIKI_CONTENT = re.compile(r"""id=["']?mw-content-text""")


def is_html(text: str) -> bool:
    """Whether a text is a whole HTML document. Text that only has some tags in it is not."""
    return bool(STARTS_AS_HTML.match(text[:10_000]))


def parse_html(
    source: str,
    name: str = "the page",
    kind: type[TextBuilder] = TextBuilder,
    folder: Path | None = None,
    runs_scripts: bool = True,
) -> VisibleText:
    """What a reader of the page sees, without its navigation. The sheets that it links are looked for from `folder`."""
    is_wiki, tree = bool(WIKI_CONTENT.search(source)), PageTree()
    try:
        if HAS_SHEET_OR_SCRIPT.search(source):  # A selector may look ahead, so the whole tree comes first.
            add_html(tree, source, 0)
        # MediaWiki's scripts never show what it hides, such as the keys by which a table is sorted.
        builder = kind(is_wiki, tree.styles(folder), runs_scripts and not is_wiki and tree.scripts_may_reveal())
        add_html(builder, source, 0)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except RecursionError:
        raise InputError(f"{name}: Its elements or its rules of style lie too deep in each other.") from None
    return builder.finish(len(source))


def add_html(builder: Nesting, source: str, offset: int) -> None:
    """Give the builder some HTML, which starts at `offset` in its file."""
    parser = _Parser(builder, source, offset)
    # The parser gets a copy with the same offsets, less what it stumbles over. It sees no reference, since those are
    # resolved here, each with its place. "<![" starts a comment, as in a browser, and an open comment or tag is closed.
    copy = CONFLUENCE_CODE.sub(lambda code: f"{code[1]}<pre    >{code[2].replace('<', '_')}</>", source)
    parser.feed(copy.replace("&", AMPERSAND).replace("<![", "<!_") + "-->")
    parser.close()


def _resolved(value: str) -> str:
    parts = REFERENCE_OR_TEXT.finditer(value.replace(AMPERSAND, "&"))
    return "".join(html.unescape(part[0]) if part[1] else part[0] for part in parts)


class _Parser(HTMLParser):
    def __init__(self, builder: Nesting, source: str, offset: int) -> None:
        super().__init__()
        self._builder, self._source, self._shift = builder, source, offset
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]

    def _position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value and _resolved(value) for name, value in attrs}
        self._builder.open(tag, attributes, self._shift + self._position())

    def handle_endtag(self, tag: str) -> None:
        self._builder.close(tag, self._shift + self._position())

    def handle_data(self, data: str) -> None:
        start = self._position()
        if self.cdata_elem in ("style", "script"):  # Code has no references.
            self._builder.add(self._source[start : start + len(data)])
            return
        for match in REFERENCE_OR_TEXT.finditer(self._source, start, start + len(data)):
            text = html.unescape(match[0]) if match[1] else match[0]
            self._builder.add(text, self._shift + match.start(), self._shift + match.end())
