"""Which elements of a page are not the document's word: scripts, navigation, and text that is hidden or struck out."""

from collections.abc import Mapping

from .styles import Styles, is_hidden_or_struck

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


def is_unseen(name: str, attributes: Attributes, styles: Styles, is_wiki: bool) -> bool:
    """Whether an element is left out, with all that it holds."""
    if name in NEVER_SHOWN or name in STRUCK or (name == "dialog" and "open" not in attributes):
        return True
    if not attributes or attributes.get("role") == "tabpanel":  # A tab that is not in front is one click away.
        return False
    own_id, classes = attributes.get("id") or "", (attributes.get("class") or "").split()
    own = {own_id, *classes}
    is_navigation = name in ("div", "ul", "ol", "table") and own & NAVIGATION and "section" not in own
    is_wikis = is_wiki and name not in ("html", "body", "main") and own & WIKI_NAMES
    is_hidden = attributes.get("hidden", "until-found") != "until-found"
    selectors = [tag + each for tag in ("", name) for each in (f"#{own_id}", *(f".{each}" for each in classes))]
    is_styled_away = is_hidden_or_struck(selectors, attributes.get("style") or "", styles)
    is_skipped = attributes.get("role") in SKIPPED_ROLES or any((name, each) in SKIPPED_PAIRS for each in own)
    return bool(is_navigation or is_wikis or is_hidden or is_styled_away or is_skipped)
