"""Which elements of a page are not the document's word: scripts, navigation, and text that is hidden or struck out."""

import re
from collections.abc import Collection, Mapping

Attributes = Mapping[str, str | None]


def names(text: str) -> frozenset[str]:
    """A set of the words of a text."""
    return frozenset(text.split())


NEVER_SHOWN = names("title script style noscript template iframe svg nav select datalist rp annotation annotation-xml")
STRUCK = names("del s strike")
SKIPPED_ROLES = names("navigation banner contentinfo search dialog")
# Classes and ids. The first are common for a box of navigation; the others are MediaWiki's, and count only there.
NAVIGATION = names("nav navbar navheader navfooter breadcrumb breadcrumbs footer toc")
WIKI_NAMES = names("mw-editsection mw-jump mw-jump-link reference navbox mw-navigation catlinks printfooter siteSub")
# Sphinx's ¶ after a heading, the copy of a formula that KaTeX draws, and a footnote's mark.
SKIPPED_PAIRS = {("a", "headerlink"), ("span", "katex-html"), ("sup", "reference")}
UNSEEN_STYLE = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*hidden|text-?decoration(?:-?line)?\s*:[^;]{0,60}line-through", re.IGNORECASE
)
STYLE_OF_SHOWING = re.compile(r"display|visibility|text-decoration", re.IGNORECASE)
STYLES_AND_SCRIPTS = re.compile(r"<(style|script)\b([^<>]*+)>(.*?)(?:</\1|\Z)", re.IGNORECASE | re.DOTALL)
ONLY_FOR_PRINT = re.compile(r"""media=["']?print(?!\s*,)""", re.IGNORECASE)
STYLE_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
# A rule's selectors and its style. The style of an @media block has rules of its own.
STYLE_RULE = re.compile(r"([^{}]*+)(?:\{((?:[^{}]++|\{[^{}]*+\})*+))?\}?")
PLAIN_SELECTOR = re.compile(r"\w*+[.#]([\w-]++)")  # Such as .old, p.old or #draft.


def unseen_selectors(source: str) -> set[str]:
    """The plain selectors that a page's own styles hide or strike out, unless a script or a rule may undo that."""
    hiding: list[str] = []
    may_be_shown: set[str] = set()
    for kind, attributes, text in STYLES_AND_SCRIPTS.findall(source):
        if kind.lower() == "script":
            may_be_shown.update(re.findall(r"[\w-]+", text))
        elif not ONLY_FOR_PRINT.search(attributes):
            for selectors, style in STYLE_RULE.findall(STYLE_COMMENT.sub("", text)):
                if "{" not in style and UNSEEN_STYLE.search(style):
                    hiding += selectors.rpartition(";")[2].split(",")  # An @import may stand before them.
                elif STYLE_OF_SHOWING.search(style):
                    may_be_shown.update(re.findall(r"[.#]([\w-]+)", f"{selectors} {style}"))
    plain = filter(None, (PLAIN_SELECTOR.fullmatch(selector.strip()) for selector in hiding))
    return {selector[0] for selector in plain if selector[1] not in may_be_shown}


def is_unseen(name: str, attributes: Attributes, selectors: Collection[str], is_wiki: bool) -> bool:
    """Whether an element is left out, with all that it holds. `selectors` are the page's `unseen_selectors`."""
    if name in NEVER_SHOWN or name in STRUCK or (name == "dialog" and "open" not in attributes):
        return True
    if not attributes or attributes.get("role") == "tabpanel":  # A tab that is not in front is one click away.
        return False
    own_id, classes = attributes.get("id") or "", (attributes.get("class") or "").split()
    own = {own_id, *classes}
    is_navigation = name in ("div", "ul", "ol", "table") and own & NAVIGATION and "section" not in own
    is_wikis = is_wiki and name not in ("html", "body", "main") and own & WIKI_NAMES
    is_hidden = attributes.get("hidden", "until-found") != "until-found" or UNSEEN_STYLE.search(
        attributes.get("style") or ""
    )
    own_selectors = [f"#{own_id}", *(f".{each}" for each in classes)]
    is_selected = any(each in selectors or name + each in selectors for each in own_selectors)
    is_skipped = attributes.get("role") in SKIPPED_ROLES or any((name, each) in SKIPPED_PAIRS for each in own)
    return bool(is_navigation or is_wikis or is_hidden or is_selected or is_skipped)
