"""Which elements of a page are not the document's word: scripts, navigation, and text that is hidden or struck out."""

import re
from typing import NamedTuple

from ..data.fonts import is_symbol_font
from .css import Style
from .nesting import Attributes, names

NEVER_SHOWN = names("title script style noscript template iframe svg nav select datalist rp annotation annotation-xml")
STRUCK = names("del s strike")
SKIPPED_ROLES = names("navigation banner contentinfo search dialog")
# Classes and ids. The first are common for a box of navigation; the others are MediaWiki's, and count only there.
NAVIGATION = names("nav navbar navheader navfooter breadcrumb breadcrumbs footer toc")
WIKI_NAMES = names("mw-editsection mw-jump mw-jump-link reference navbox mw-navigation catlinks printfooter siteSub")
# Sphinx's ¶ after a heading, the copy of a formula that KaTeX draws, and a footnote's mark.
SKIPPED_PAIRS = {("a", "headerlink"), ("span", "katex-html"), ("sup", "reference")}
ZERO = re.compile(r"0*\.?0+[a-z%]*")


class Look(NamedTuple):
    """What an element hands down to its text and its children. A child may undo all but the first."""

    is_skipped: bool = False
    is_visible: bool = True
    has_size: bool = True
    font: str = ""  # Only if it is a font of symbols.


def look_of(name: str, attributes: Attributes, style: Style, parent: Look, may_be_revealed: bool) -> Look:
    """Where a script may show what is hidden, that is read: losing visible text would be the worse mistake."""
    is_struck = "line-through" in style.get("text-decoration", "line-through" * (name in STRUCK))
    if parent.is_skipped or name in NEVER_SHOWN or is_struck:
        return Look(is_skipped=True)
    family = (style.get("font-family") or attributes.get("face") or parent.font).split(",")[0].strip("\"' ")
    font = family if is_symbol_font(family) else ""
    if may_be_revealed or attributes.get("role") == "tabpanel":  # A tab that is not in front is one click away.
        return parent._replace(font=font, is_skipped=name == "dialog" and "open" not in attributes)
    is_closed = attributes.get("hidden", "until-found") != "until-found" or (
        name == "dialog" and "open" not in attributes
    )
    is_gone = style.get("display", "none" * is_closed) == "none" or style.get("content-visibility") == "hidden"
    is_clear = bool(ZERO.fullmatch(style.get("opacity", ""))) and style.get("animation", "none") == "none"
    is_visible = {"visible": True, "initial": True, "hidden": False, "collapse": False}
    size = style.get("font-size", "inherit")
    has_size = not ZERO.fullmatch(size) and (parent.has_size or not re.search(r"inherit|\dem|%|er$", size))
    return Look(is_gone or is_clear, is_visible.get(style.get("visibility", ""), parent.is_visible), has_size, font)


def is_navigation(name: str, attributes: Attributes, is_wiki: bool) -> bool:
    """Whether an element only leads elsewhere, or repeats what stands beside it."""
    own = {attributes.get("id") or "", *(attributes.get("class") or "").split()}
    is_box = name in ("div", "ul", "ol", "table") and own & NAVIGATION and "section" not in own
    is_wikis = is_wiki and name not in ("html", "body", "main") and own & WIKI_NAMES
    is_skipped = attributes.get("role") in SKIPPED_ROLES or any((name, each) in SKIPPED_PAIRS for each in own)
    return bool(is_box or is_wikis or is_skipped)
