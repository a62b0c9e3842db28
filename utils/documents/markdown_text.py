"""What a person sees of Markdown or MDX, with each character's place in the source."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.container import container_plugin
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from .. import limits
from ..errors import InputError
from ..text.html_text import add_html
from ..text.visible_text import NEVER_SHOWN, VisibleText, names
from .document_builder import DocumentBuilder

LESS_THAN = "\ufdd0"  # Stands for a "<" that is text, while the parser works. Unicode keeps it free for such uses.
NEEDS_NO_END = names("br hr wbr p li dd dt tr td th")
# Code is matched only to be passed over.
CODE_TAG_OR_TAB = re.compile(
    r"^[ \t]*+(?P<fence>```++|~~~++)[^`\n]*+\n(?s:.*?)(?:^[ \t]*+(?P=fence)|\Z)|`[^`\n]++`"
    r"|(?<!\\)(?<!\]\()(?<!\]: )<(?P<slash>/?)(?P<name>[A-Za-z][A-Za-z0-9-]*+)(?P<rest>(?:[\s/][^<>]*+)?)>"
    r'|^[ \t]*+(?P<tab>===)(?= ")',
    re.MULTILINE,
)
TOML_FRONT_MATTER = re.compile(r"\A\+\+\+( *\n(?:.*\n){1,200}?)\+\+\+")
# Obsidian's. In "the %%sql and %%time commands", the second pair opens a word, and closes nothing.
COMMENT = re.compile(r"(?<!\d)%%(?:`[^`]*+`|(?!%%).)*+(?!(?<=\s)%%\w)%%", re.DOTALL)
MDX_COMMENT = re.compile(rf"{COMMENT.pattern}|\{{/\*(?:(?!\{{/\*|\*/).)*+\*/\}}", re.DOTALL)
MDX_STYLE = re.compile(r"style=(\{\{[^{}]*+\}\})")
# In running text: [[page|label]], ![[picture]], a heading's {#id}, and the [!kind] of a callout.
TEXT_MARKUP = re.compile(
    r"(?<![\w\]])(?:!\[\[[^\[\]]++\]\]|\[\[(?=[^\s\[\]])(?:[^\[\]|]*+\|)?(?P<label>[^\[\]|]++)(?<! )\]\])"
    r"|(?<=\S) \{:? ?#[\w:.-]++(?: \.[\w-]++)*+ ?\}$|^\[!(?P<kind>\w++)\][+-]?"
)

TITLE = re.compile(r"""title *[:=] *["']?(.*?)["']? *""")
END_OF_LINK = re.compile(r"\](?:\((?:[^()]++|\([^()]*+\))*+\)|\[[^\[\]]*+\])?")
MDX_CODE = re.compile(r"""import (?:[^\n]* from )?["']|import \{|export (?:const|default|function) """)
LOOK_AHEAD = 500  # Characters of markup that may lie between two pieces of text.


@functools.cache
def markdown_parser(is_mdx: bool) -> MarkdownIt:
    """MDX has no indented code, and Markdown goes on inside its tags."""
    parser = MarkdownIt("commonmark", {"maxNesting": limits.NESTING}).enable(["table", "strikethrough"])
    parser.disable(["text_join", *(["code", "html_block"] if is_mdx else [])])  # An escape keeps its own token.
    parser.use(front_matter_plugin).use(admon_plugin).use(deflist_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(container_plugin, "box", validate=lambda *_: True)
    comment = MDX_COMMENT if is_mdx else COMMENT
    parser.inline.ruler.push("comment", functools.partial(_inline_comment, comment))
    parser.block.ruler.before("heading", "comment", functools.partial(_block_comment, comment), {"alt": ["paragraph"]})
    return parser


def for_the_parser(source: str, is_mdx: bool) -> str:
    """The source with the same offsets, and with what no plugin reads put into forms that they do.

    A tag that is never closed, such as <host>, is a placeholder, and becomes text. MkDocs's tabs become its boxes,
    and MDX's style={{display: 'none'}} becomes HTML's.
    """
    source = TOML_FRONT_MATTER.sub(r"---\1---", source.replace("\r\n", " \n").replace("\r", "\n"))
    changes: dict[int, str] = {}
    unclosed: dict[str, list[re.Match[str]]] = defaultdict(list)
    for match in CODE_TAG_OR_TAB.finditer(source):
        name = (match["name"] or "").lower()
        if is_mdx and name and (style := MDX_STYLE.search(source, *match.span("rest"))):
            changes[style.start(1)] = '"' + re.sub(r"""[{}'"]""", " ", style[1][1:-1]).replace(",", ";") + '"'
        if match["tab"]:
            changes[match.start("tab")] = "!!!"
        elif match["slash"] and unclosed[name]:
            unclosed[name].pop()
        elif name and not match["slash"] and not match["rest"].endswith("/") and name not in NEEDS_NO_END:
            unclosed[name].append(match)
    for name, tags in unclosed.items():
        changes |= {tag.start(): LESS_THAN for tag in tags if "=" not in tag["rest"] or name in NEVER_SHOWN}
    parts, done = [], 0
    for at, text in sorted(changes.items()):
        parts += [source[done:at], text]
        done = at + len(text)
    return "".join([*parts, source[done:]])


def _inline_comment(comment: re.Pattern[str], state: StateInline, silent: bool) -> bool:
    if not (match := comment.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("comment", "", 0).content = match[0]
    state.pos = match.end()
    return True


def _block_comment(comment: re.Pattern[str], state: StateBlock, first: int, stop: int, silent: bool) -> bool:
    """A comment that has whole lines, and so may have several paragraphs."""
    match = comment.match(state.src, state.bMarks[first] + state.tShift[first], state.eMarks[stop - 1])
    last = first + (match[0].count("\n") if match else 0)
    if not match or state.src[match.end() : state.eMarks[last]].strip():
        return False
    if not silent:
        state.line = last + 1
    return True


def parse_markdown(source: str, name: str, is_mdx: bool = False) -> VisibleText:
    """The text of a page as it is rendered. Front matter gives the title and is text too, and MDX loses its imports."""
    follower = _Follower(source := for_the_parser(source, is_mdx))
    try:
        for previous, token in itertools.pairwise([Token("start", "", 0), *markdown_parser(is_mdx).parse(source)]):
            if token.level >= limits.NESTING - 1:  # The parser would drop what lies deeper.
                raise InputError(f"Its lists and quotations lie {limits.NESTING} deep in each other, the limit.")
            is_code = is_mdx and token.type == "inline" and token.level == 1 and MDX_CODE.match(token.content)
            if not is_code and previous.type != "admonition_title_open":  # The box has its title.
                follower.block(token)
        visible = follower.builder.finish(len(source))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return visible._replace(text=visible.text.replace(LESS_THAN, "<"), title=follower.title.replace(LESS_THAN, "<"))


class _Follower:
    """Feeds the parser's tokens to a builder. They know only their lines, so each piece of text is looked up there."""

    def __init__(self, source: str) -> None:
        self.builder, self.source, self.title = DocumentBuilder(), source, ""
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", source)), len(source)]
        self.at = self.end = 0  # How far the source is read, and where the current block ends.

    def block(self, token: Any) -> None:
        if token.map:
            first, last = (min(line, len(self.line_starts) - 1) for line in token.map)
            start, self.end = self.line_starts[first + (token.type == "fence")], self.line_starts[last]
            self.at = max(self.at, start)
        if token.type == "inline":
            self._inline(token.children)
        elif token.type == "html_block":
            start, _ = self._find(token.content.partition("\n")[0])
            add_html(self.builder, self.source[start : self.end], start)
            self.at = self.end
        elif token.type == "front_matter":
            self._front_matter(token.content.split("\n"))
        elif token.nesting < 0:
            self.builder.close(token.tag or "div", self.at)
        elif token.nesting > 0 or token.type == "hr":
            self.builder.open(token.tag or "div", {}, self.at)
            if token.type in ("container_box_open", "admonition_open"):  # Its kind, and then any title.
                self._text(re.sub(r'\{[.#].*\}|[{}\[\]"]', " ", token.info))
        else:
            self._lines(token.content.split("\n"))

    def _front_matter(self, lines: Sequence[str]) -> None:
        titles = {line: match[1] for line in lines if (match := TITLE.fullmatch(line))}
        self.title = next(iter(titles.values()), "")
        self._lines([line for line in lines if titles.get(line) != self.title])

    def _lines(self, lines: Sequence[str]) -> None:
        """Lines of code, each with its indentation."""
        self.builder.open("pre", {}, self.at)
        for line in lines:
            self.builder.add(line[: len(line) - len(line.lstrip())], self.at, self.at)
            self._text(line.strip())
            self.builder.add("\n", self.at, self.at)
        self.builder.close("pre", self.at)

    def _inline(self, tokens: Sequence[Any]) -> None:
        for token in tokens:
            if token.type == "text":
                self._running_text(token.content)
            elif token.type == "code_inline":
                self._text(token.content)
            elif token.type == "text_special":
                self.builder.add(token.content, *self._find(token.markup))
            elif token.type == "html_inline":
                add_html(self.builder, token.content, self._find(token.content.partition("\n")[0])[0])
            elif token.type == "comment":
                self._find(token.content)
            elif token.type in ("softbreak", "hardbreak"):
                self.builder.add(" ", self.at, self.at)
            elif token.type in ("link_close", "image") and token.markup != "autolink":
                address = END_OF_LINK.search(self.source, self.at, self.end)
                self.at = address.end() if address else self.at
            elif token.type in ("s_open", "strong_open"):
                self.builder.open(token.tag, {}, self.at)
            elif token.type in ("s_close", "strong_close"):
                self.builder.close(token.tag, self.at)

    def _running_text(self, text: str) -> None:
        """Text, less the markup of dialects for which there is no plugin."""
        done = 0
        for match in TEXT_MARKUP.finditer(text):
            self._text(text[done : match.start()])
            start, end = match.span(match.lastgroup) if match.lastgroup else (match.end(), match.end())
            self._find(text[match.start() : start])
            self._text(text[start:end])
            self._find(text[end : match.end()])
            done = match.end()
        self._text(text[done:])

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
