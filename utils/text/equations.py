"""An equation of Word or PowerPoint on one line, such as (a+b)/2 or √(x^2)."""

import re
from typing import Any

from ..data.fonts import UNKNOWN
from .word_styles import value_of

# For each kind of element, its line with the names of its parts. Those with a * get brackets unless they are simple.
FORMS = {
    "f": "{num*}/{den*}",
    "sSup": "{e*}^{sup*}",
    "sSub": "{e*}_{sub*}",
    "sSubSup": "{e*}_{sub*}^{sup*}",
    "sPre": "_{sub*}^{sup*} {e}",
    "limLow": "{e}_{lim*}",
    "limUpp": "{e}^{lim*}",
    "func": "{fName} {e*}",
}
ONLY_HOLDS = {"oMath", "e", "num", "den", "sup", "sub", "lim", "deg", "fName", "box", "borderBox", "r", "ins", "moveTo"}
SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; "}
SHOWS_NOTHING = re.compile(r".*Pr|del|moveFrom|phant|bookmark.*|proofErr|comment.*|lastRenderedPageBreak")


def equation_text(element: Any) -> str:
    """What we cannot write on one line becomes UNKNOWN, and never its bare parts."""
    name = element.tag.rpartition("}")[2]
    if name == "t" or SHOWS_NOTHING.fullmatch(name):
        return (element.text or "") * (name == "t")
    if name in ONLY_HOLDS:
        return _joined(element)
    members = [(child.tag.rpartition("}")[2], equation_text(child)) for child in element]
    parts, texts = dict(members), [text for _, text in members if text]

    def part(key: str) -> str:
        text = parts.get(key.rstrip("*"), "")
        return f"({text})" if key[-1] == "*" and not re.fullmatch(r"[\d.]*|[^\W\d]+|\([^()]*\)", text) else text

    def setting(key: str, default: str) -> str:
        found = element.find(f"{{*}}{name}Pr/{{*}}{key}")
        return default if found is None else value_of(found)

    if name in FORMS and setting("type", "") != "noBar":
        return re.sub(r"\{([^}]*)\}", lambda key: part(key[1]), FORMS[name])
    if name == "rad":
        return f"{part('e*')}^(1/{part('deg*')})" if part("deg") else f"√{part('e*')}"
    if name == "nary":
        limits = "".join(sign + part(f"{key}*") for sign, key in (("_", "sub"), ("^", "sup")) if part(key))
        return f"{setting('chr', '∫')}{limits} {part('e')}"
    if name in ("acc", "bar"):
        return part("e*") + (setting("chr", "\u0302") if name == "acc" else "\u0305")
    if name == "d":
        return setting("begChr", "(") + setting("sepChr", "|").join(texts) + setting("endChr", ")")
    return SEPARATORS[name].join(texts) if name in SEPARATORS else UNKNOWN


def _joined(element: Any) -> str:
    """Digits that stand apart, as in two and three quarters, must not become one number."""
    text, was_run = "", True
    for child in element:
        words, is_run = equation_text(child), child.tag.endswith(("}r", "}t"))
        is_apart = text[-1:].isalnum() and words[:1].isalnum() and not (is_run and was_run)
        text, was_run = text + " " * is_apart + words, is_run if words else was_run
    return text
