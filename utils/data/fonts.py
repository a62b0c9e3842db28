"""What a font does to the meaning of its text. In Symbol, "5 mg" is 5 µg, and with a raised 6, "106" is a million."""

import re
from collections.abc import Iterable

UNKNOWN = "\ufffd"
# The signs of Adobe's Symbol encoding, from code 0x20 and from code 0xA0.
_LOW = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"
_HIGH = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑"
SIGNS = {
    "symbol": dict(enumerate(_LOW, 0x20)) | dict(enumerate(_HIGH, 0xA0)) | {0xF1: "〉", 0xF2: "∫"},
    "wingdings": dict(zip(b" JKLlnoqx\xa7\xa8\xd8\xdf\xe0\xe8\xfb\xfc\xfd\xfe", " ☺😐☹●■□❑☒▪☐➢←→➔✗✓☒☑", strict=True)),
    "wingdings 2": dict(zip(b" OPRT\xa3", " ✗✓☑☒☐", strict=True)),
    "wingdings 3": {0x20: " "},
    "webdings": {0x20: " ", 0x61: "✓", 0x72: "✗"},
}
OWN_CODES = re.compile("[\x21-\x7e\xa1-\xff\uf020-\uf0ff]")  # Office also stores them from U+F020 on.


def is_symbol_font(font: str | None) -> bool:
    """Whether letters in this font stand for other signs."""
    return (font or "").casefold() in SIGNS


def as_drawn(text: str, font: str | None) -> str:
    """The signs that a font draws for a text. One that we do not know is UNKNOWN, and never its letter."""
    if signs := SIGNS.get((font or "").casefold()):
        return OWN_CODES.sub(lambda code: signs.get(ord(code[0]) & 0xFF, UNKNOWN), text)
    return text


def raising_sign(before: str, words: str, raising: str) -> str:
    """What keeps raised or lowered `words` apart from the character `before` them: 10⁶ must not become 106."""
    if raising == "superscript" and before.strip() and re.match(r"(?!(?:st|nd|rd|th|er|e)\b)(?:[-+−]|\(?\w)", words):
        return "^"
    return "_" if raising == "subscript" and before.isdecimal() and words[:1].isdecimal() else ""


def with_raising_signs(runs: Iterable[tuple[str, str]]) -> list[str]:
    """The words of each run of a paragraph, from its words and its raising. An exponent may be several runs."""
    marked, before, raised = [], "", ""
    for words, raising in runs:
        marked.append(words if raising == raised else raising_sign(before, words, raising) + words)
        before, raised = (words[-1], raising) if words else (before, raised)
    return marked
