"""What a person sees of Markdown or MDX, with each character's place in the source."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt

from .. import limits
from ..errors import InputError
from .html_text import add_html
from .visible_text import TextBuilder, VisibleText

FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?=[\w-]+ *[:=])(?:.*\n){1,200}?\1 *$", re.MULTILINE)
TITLE = re.compile(r"""^title *[:=] *["']?(.*?)["']? *$""", re.MULTILINE)
END_OF_LINK = re.compile(r"\](?:\((?:[^()]++|\([^()]*+\))*+\)|\[[^\[\]]*+\])?")
MDX_CODE = re.compile(r"(?:import|export) |\{/\*")
LOOK_AHEAD = 500  # Characters of markup that may lie between two pieces of text.


def parse_markdown(source: str, name: str, is_mdx: bool = False) -> VisibleText:
    """The text of CommonMark with tables. Front matter gives only its title, and MDX loses its imports."""
    source = source.replace("\r\n", " \n").replace("\r", "\n")  # The offsets stay as they are.
    front = match[0] if (match := FRONT_MATTER.match(source)) else ""
    parser = MarkdownIt("commonmark", {"maxNesting": limits.NESTING}).enable(["table", "strikethrough"])
    parser.disable(["text_join", *(["code", "html_block"] if is_mdx else [])])  # An escape keeps its own token.
    tokens = parser.parse("\n" * front.count("\n") + source[len(front) :])
    follower = _Follower(source)
    try:
        for token in tokens:
            if token.level >= limits.NESTING - 1:  # The parser would drop what lies deeper.
                raise InputError(f"Its lists and quotations lie {limits.NESTING} deep in each other, the limit.")
            if not (is_mdx and token.type == "inline" and token.level == 1 and MDX_CODE.match(token.content)):
                follower.block(token)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    title = TITLE.search(front)
    return follower.builder.finish(len(source))._replace(title=title[1] if title else "")


class _Follower:
    """Feeds the parser's tokens to a builder. They know only their lines, so each piece of text is looked up there."""

    def __init__(self, source: str) -> None:
        self.builder, self.source = TextBuilder(for_search=True), source
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", source)), len(source)]
        self.at = self.end = 0  # How far the source is read, and where the current block ends.

    def block(self, token: Any) -> None:
        if token.map:
            first, last = token.map
            start, self.end = self.line_starts[first + (token.type == "fence")], self.line_starts[last]
            self.at = max(self.at, start)
        if token.type == "inline":
            self._inline(token.children)
        elif token.type == "html_block":
            start, _ = self._find(token.content.partition("\n")[0])
            add_html(self.builder, self.source[start : self.end], start)
            self.at = self.end
        elif token.nesting < 0:
            self.builder.close(token.tag, self.at)
        elif token.nesting > 0 or token.type == "hr":
            self.builder.open(token.tag, {}, self.at)
        else:
            self.builder.open("pre", {}, self.at)
            for line in token.content.split("\n"):
                self._text(line.strip())
                self.builder.add("\n", self.at, self.at)
            self.builder.close("pre", self.at)

    def _inline(self, tokens: Sequence[Any]) -> None:
        for token in tokens:
            if token.type in ("text", "code_inline"):
                self._text(token.content)
            elif token.type == "text_special":
                self.builder.add(token.content, *self._find(token.markup))
            elif token.type == "html_inline":
                add_html(self.builder, token.content, self._find(token.content.partition("\n")[0])[0])
            elif token.type in ("softbreak", "hardbreak"):
                self.builder.add(" ", self.at, self.at)
            elif token.type in ("link_close", "image") and token.markup != "autolink":
                address = END_OF_LINK.search(self.source, self.at, self.end)
                self.at = address.end() if address else self.at

    def _text(self, text: str) -> None:
        """A piece that does not stand so in the source, such as code over two lines, is looked up word by word."""
        start, end = self._find(text)
        if start < end or len(words := re.findall(r"\w+|\W", text)) < 2:
            self.builder.add(text, start, end)
            return
        for word in words:
            self.builder.add(word, *((self.at, self.at) if word.isspace() else self._find(word)))

    def _find(self, text: str) -> tuple[int, int]:
        """The range of the text's next occurrence; an empty one if there is none."""
        start = self.source.find(text, self.at, min(self.at + len(text) + LOOK_AHEAD, self.end))
        if start < 0:
            return self.at, self.at
        self.at = start + len(text)
        return start, self.at
