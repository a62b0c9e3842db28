"""A parser for Markdown as people write it: CommonMark with what GitHub, Obsidian, MkDocs and Docusaurus add."""

import functools
import re
from collections import defaultdict

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.container import container_plugin
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from .. import limits
from .unseen_elements import NEVER_SHOWN, names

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
