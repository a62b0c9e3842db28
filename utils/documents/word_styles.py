"""What a Word file's styles do to its text: how a run looks, and which number a paragraph shows."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

OFF = ("0", "false", "off")
ROMAN = dict(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"],
        strict=True,
    )
)


def value_of(element: Any, name: str = "val") -> str:
    """An attribute of one of Word's elements, whose namespace is that of the element. Empty if either is missing."""
    return "" if element is None else element.get(element.tag[: element.tag.index("}") + 1] + name, "")


class RunLook(NamedTuple):
    """What bears on the meaning of a run."""

    is_unseen: bool = False
    font: str = ""
    raising: str = ""


class Styles:
    """The styles of styles.xml."""

    def __init__(self, root: Any) -> None:
        self._by_id = {value_of(style, "styleId"): style for style in root.iterfind("{*}style")}

    def chain(self, name: str) -> Iterator[Any]:
        """A style, and then those that it is based on."""
        for _ in range(20):
            if (style := self._by_id.get(name)) is None:
                return
            yield style
            name = value_of(style.find("{*}basedOn"))

    def of_paragraph(self, paragraph: Any) -> list[Any]:
        """The `chain` of a paragraph's style."""
        return list(self.chain(value_of(paragraph.find("{*}pPr/{*}pStyle"))))

    def look_of(self, run: Any, paragraph: Any) -> RunLook:
        """A run's own properties come before those of its style, and those before its paragraph's."""
        holders = [run, *self.chain(value_of(run.find("{*}rPr/{*}rStyle"))), *self.of_paragraph(paragraph)]
        given = {}
        for part in (part for holder in reversed(holders) for part in holder.iterfind("{*}rPr/{*}*")):
            if (
                (name := part.tag.rpartition("}")[2]) != "rFonts"
                or value_of(part, "ascii")
                or value_of(part, "asciiTheme")
            ):
                given[name] = part
        is_unseen = any(name in given and value_of(given[name]) not in OFF for name in ("vanish", "strike", "dstrike"))
        return RunLook(is_unseen, value_of(given.get("rFonts"), "ascii"), value_of(given.get("vertAlign")))


class Numbering:
    """Counts a file's numbered paragraphs as Word does. It must be given all of them, in order."""

    def __init__(self, root: Any, styles: Styles) -> None:
        self._styles = styles
        self._lists = {value_of(each, "numId"): each for each in root.iterfind("{*}num")}
        self._kinds = {value_of(each, "abstractNumId"): each for each in root.iterfind("{*}abstractNum")}
        self._counts: dict[Any, dict[int, int]] = {}  # Lists of one kind count together, by level.
        self._begun: set[tuple[str, int]] = set()

    def label_of(self, paragraph: Any) -> str:
        """Such as "7.1" or "(b)". It is empty for a bullet, and for a paragraph that is not numbered or is deleted."""
        holders = [paragraph, *self._styles.of_paragraph(paragraph)]
        name, depth = (
            next(filter(None, (value_of(each.find(f"{{*}}pPr/{{*}}numPr/{{*}}{key}")) for each in holders)), "0")
            for key in ("numId", "ilvl")
        )
        is_gone = paragraph.find("{*}pPr/{*}rPr/{*}del") is not None or any(
            True for _ in paragraph.iterancestors("{*}Fallback")
        )
        if name not in self._lists or is_gone:
            return ""
        kind, levels, starts = self._definition(name)
        if (level := int(depth)) not in levels:
            return ""
        counts = self._counts.setdefault(kind, {})
        if level in starts and (name, level) not in self._begun:  # This list starts the count again.
            counts.pop(level, None)
        self._begun.add((name, level))

        def first(at: int) -> int:
            return starts.get(at, int(value_of(levels[at].find("{*}start")) or 0))

        for above in (at for at in levels if at < level):
            counts.setdefault(above, first(above))
        counts[level] = counts[level] + 1 if level in counts else first(level)
        for below in [at for at in counts if at > level]:
            if level < int(value_of(levels.get(below, levels[level]).find("{*}lvlRestart")) or below):
                del counts[below]

        def number(place: re.Match[str]) -> str:
            if (at := int(place[1]) - 1) not in counts or at not in levels:
                return ""
            is_legal = levels[level].find("{*}isLgl") is not None
            return _written(counts[at], "decimal" if is_legal else value_of(levels[at].find(".//{*}numFmt")))

        is_bullet = value_of(levels[level].find("{*}numFmt")) == "bullet"
        return "" if is_bullet else re.sub(r"%(\d)", number, value_of(levels[level].find("{*}lvlText")))

    def _definition(self, name: str) -> tuple[Any, dict[int, Any], dict[int, int]]:
        """A list's kind, the definition of each level, and the levels that it starts at a number of its own."""
        kind = self._kinds.get(value_of(self._lists[name].find("{*}abstractNumId")))
        if kind is not None and (style := value_of(kind.find("{*}numStyleLink"))):
            kind = next((each for each in self._kinds.values() if value_of(each.find("{*}styleLink")) == style), None)
        defined = [*(() if kind is None else kind.findall("{*}lvl")), *self._lists[name].findall("*/{*}lvl")]
        restarts = self._lists[name].findall("*/{*}startOverride")
        starts = {int(value_of(each.getparent(), "ilvl")): int(value_of(each)) for each in restarts}
        return kind, {int(value_of(each, "ilvl")): each for each in defined}, starts


def _written(count: int, form: str) -> str:
    """A number in a level's format. One that we do not know is given plain."""
    text = {"none": "", "decimalZero": f"{count:02}"}.get(form, str(count))
    if form.endswith("Letter") and 0 < count < 1000:
        text = chr(97 + (count - 1) % 26) * (1 + (count - 1) // 26)
    elif form.endswith("Roman") and 0 < count < 4000:
        text = ""
        for size, letters in ROMAN.items():
            text, count = text + letters * (count // size), count % size
    return text.upper() if form.startswith("upper") else text
