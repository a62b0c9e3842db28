"""Which elements of a page are not the document's word: scripts, navigation, and text that is hidden or struck out."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

Attributes = Mapping[str, str | None]


def names(text: str) -> frozenset[str]:
    """A set of the words of a text."""
    return frozenset(text.split())


NEVER_SHOWN = names("title script style noscript template iframe svg nav select rp annotation annotation-xml")
STRUCK = names("del s strike")
SKIPPED_ROLES = names("navigation banner contentinfo search dialog")
# Classes and ids. The first are common for a box of navigation; the others are MediaWiki's, and count only there.
NAVIGATION = names("nav navbar navheader navfooter breadcrumb breadcrumbs footer toc")
WIKI_NAMES = names("mw-editsection mw-jump mw-jump-link reference navbox mw-navigation catlinks printfooter siteSub")
# Sphinx's ¶ after a heading, the copy of a formula that KaTeX draws, and a footnote's mark.
SKIPPED_PAIRS = {("a", "headerlink"), ("span", "katex-html"), ("sup", "reference")}
UNSEEN_STYLE = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*hidden|text-decoration(?:-line)?\s*:[\w ]{0,40}line-through", re.IGNORECASE
)
STYLES_AND_SCRIPTS = re.compile(r"<(style|script)\b[^<>]*+>(.*?)(?:</\1|\Z)", re.IGNORECASE | re.DOTALL)
# A rule with a plain class as its selector, or else any other block, such as that of @media.
STYLE_RULE = re.compile(r"\s*+(?:\w*+\.([\w-]++)\s*+\{([^{}]*+)\}|[^{}]*+\{(?:[^{}]++|\{[^{}]*+\})*+\}?|[^{}]*+\}?)")


def unseen_classes(source: str) -> set[str]:
    """The classes that a page's own styles hide or strike out. One that is named again may be shown again."""
    blocks = STYLES_AND_SCRIPTS.findall(source)
    rules = (rule for kind, text in blocks if kind.lower() == "style" for rule in STYLE_RULE.findall(text))
    hiding = {name for name, style in rules if UNSEEN_STYLE.search(style)}
    mentions = Counter(word for _, text in blocks for word in re.findall(r"[\w-]+", text)) if hiding else Counter()
    return {name for name in hiding if mentions[name] == 1}


def is_unseen(name: str, attributes: Attributes, classes: Collection[str], is_wiki: bool) -> bool:
    """Whether an element is left out, with all that it holds. `classes` are the page's `unseen_classes`."""
    if name in NEVER_SHOWN or name in STRUCK:
        return True
    if not attributes or attributes.get("role") == "tabpanel":  # A tab that is not in front is one click away.
        return False
    own = {attributes.get("id"), *(attributes.get("class") or "").split()}
    is_navigation = name in ("div", "ul", "ol", "table") and own & NAVIGATION and "section" not in own
    is_wikis = is_wiki and name not in ("html", "body", "main") and own & WIKI_NAMES
    is_hidden = attributes.get("hidden", "until-found") != "until-found" or UNSEEN_STYLE.search(
        attributes.get("style") or ""
    )
    is_named = any(each in classes or (name, each) in SKIPPED_PAIRS for each in own)
    return bool(is_navigation or is_wikis or is_hidden or is_named or attributes.get("role") in SKIPPED_ROLES)
