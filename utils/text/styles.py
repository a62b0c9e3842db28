"""As much of CSS as tells whether an element is hidden or struck out."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

DECLARATION = re.compile(r"(display|visibility|decoration)(?:-?line)?\s*:([^;]{0,60})", re.IGNORECASE)
UNSEEN_VALUES = {"display": "none", "visibility": "hidden", "decoration": "line-through"}
STYLES_AND_SCRIPTS = re.compile(r"<(style|script)\b([^<>]*+)>(.*?)(?:</\1|\Z)", re.IGNORECASE | re.DOTALL)
HAS_SCRIPT = re.compile(r"<script\b|\sonclick\s*=", re.IGNORECASE)
ONLY_FOR_PRINT = re.compile(r"""media=["']?print(?!\s*,)""", re.IGNORECASE)
COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
# A rule's selectors and its style. The style of an @media block has rules of its own.
RULE = re.compile(r"([^{}]*+)(?:\{((?:[^{}]++|\{[^{}]*+\})*+))?\}?")
PLAIN_SELECTOR = re.compile(r"\w*+([.#])([\w-]++)")  # Such as .old, p.old or #draft.


class Setting(NamedTuple):
    """What one rule says of one property. Of several that match an element, the greatest holds."""

    is_important: bool
    is_specific: bool  # Whether it is for an id, or in the element's own style.
    order: float
    is_unseen: bool


Styles = Mapping[str, Mapping[str, Setting]]
"""By selector, and then by property."""


def page_styles(source: str) -> Styles:
    """A page's own rules for plain selectors, less those that a script or a rule of another kind may undo."""
    styles: dict[str, dict[str, Setting]] = defaultdict(dict)
    rules, may_be_shown = list[tuple[str, str]](), set[str]()
    for kind, attributes, text in STYLES_AND_SCRIPTS.findall(source):
        if kind.lower() == "script":
            may_be_shown.update(re.findall(r"[\w-]+", text))
        elif not ONLY_FOR_PRINT.search(attributes):
            rules += RULE.findall(COMMENT.sub("", text))
    has_script = bool(rules) and bool(HAS_SCRIPT.search(source))
    for order, (selectors, style) in enumerate(rules):
        settings = _settings(style, False, order)
        if "{" in style and settings:
            may_be_shown.update(re.findall(r"[.#]([\w-]+)", style))
            continue
        for selector in map(str.strip, selectors.rpartition(";")[2].split(",")):  # An @import may stand before them.
            if not (plain := PLAIN_SELECTOR.fullmatch(selector)):
                if not all(setting.is_unseen for setting in settings.values()):
                    may_be_shown.update(re.findall(r"[.#]([\w-]+)", selector))
            elif plain[1] == ".":
                styles[selector] |= settings
            else:  # On a page with scripts, what is hidden by its id mostly waits to be shown.
                kept = [name for name in settings if name == "decoration" or not has_script]
                styles[selector] |= {name: settings[name]._replace(is_specific=True) for name in kept}
    return {selector: own for selector, own in styles.items() if re.split("[.#]", selector)[1] not in may_be_shown}


def is_hidden_or_struck(selectors: Iterable[str], own_style: str, styles: Styles) -> bool:
    """Of an element that these selectors match."""
    matched = [_settings(own_style, True, math.inf), *(styles[each] for each in selectors if each in styles)]
    return any(max(each[name] for each in matched if name in each).is_unseen for name in set().union(*matched))


def _settings(style: str, is_specific: bool, order: float) -> dict[str, Setting]:
    return {
        name: Setting("important" in value, is_specific, order, UNSEEN_VALUES[name] in value)
        for name, value in DECLARATION.findall(style.lower())
    }
