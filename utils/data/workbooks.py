"""The cells of an xlsx file, as they are shown. Only what bears on that is read, so an odd style costs nothing."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .fonts import as_drawn, with_raising_signs
from .number_formats import Shown, shown_number, shown_text

# The formats that a file names by number alone. Those from 27 on are Asian dates, whose order does not matter here.
BUILT_IN = dict(enumerate(["General", "0", "0.00", "#,##0", "#,##0.00"]))
BUILT_IN |= dict(enumerate(["0%", "0.00%", "0.00E+00", "# ?/?", "# ??/??", "yymmdd", "yymmdd", "d-mmm", "mmm-yy"], 9))
BUILT_IN |= dict(enumerate(["h:mm AM/PM", "h:mm:ss AM/PM", "h:mm", "h:mm:ss", "yymmdd h:mm"], 18))
BUILT_IN |= dict.fromkeys([*range(27, 32), 36, *range(50, 59), *range(71, 75), 81], "yymmdd") | {
    32: "h:mm",
    33: "h:mm:ss",
}
BUILT_IN |= dict.fromkeys([37, 38, 41], "#,##0;(#,##0)") | dict.fromkeys([39, 40, 43], "#,##0.00;(#,##0.00)")
BUILT_IN |= dict(enumerate(["mm:ss", "[h]:mm:ss", "mm:ss.0", "##0.0E+0", "@"], 45))
ESCAPE = re.compile(r"_x(00[0-9A-F]{2})_", re.IGNORECASE)  # Such as _x000D_, for what XML cannot hold.
TRUE = ("1", "true")


class Font(NamedTuple):
    """What a font does to the meaning of its text."""

    name: str = ""
    is_bold: bool = False
    is_struck: bool = False
    raising: str = ""  # "superscript" or "subscript"


Runs = list[tuple[str, Font | None]]
"""Parts of a text, each with its own font or else the cell's."""


class Cell(NamedTuple):
    """What a cell shows. A `doubt` says why that may not be what the user sees."""

    text: str
    is_bold: bool = False
    doubt: str = ""  # "formula": it has no saved value. "format": the number is given plain.
    is_converted: bool = False  # Whether what was typed is lost: a date, an error, or a number of over 15 digits.


class Sheet(NamedTuple):
    """`cells` are by row and column, from 1. `rest` is the sheet's XML without its rows."""

    cells: dict[int, dict[int, Cell]]
    hidden_rows: set[int]
    rest: Element


def links_of(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The parts that a part of an Office file refers to: for each id, the kind and the name."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.NameToInfo:
        return {}
    links = {}
    for link in ElementTree.fromstring(archive.read(listing)):
        target = posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/")
        if target in archive.NameToInfo:
            links[link.get("Id", "")] = link.get("Type", "").rpartition("/")[2], target
    return links


def link_id(element: Any) -> str:
    """The id by which an element refers to another part."""
    return next((value for key, value in element.attrib.items() if key.endswith("}id")), "")


def place_of(reference: str) -> tuple[int, int]:
    """The row and the column of a cell such as B7."""
    letters = reference.rstrip("0123456789")
    return int(reference[len(letters) :] or 0), _column(letters)


@cache
def _column(letters: str) -> int:
    return sum(
        (ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.replace("$", "").upper()))
    )


class Workbook:
    """`sheets` has each sheet's name, its part in the archive, and whether it is visible."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        main = next(part for kind, part in links_of(archive, "").values() if kind == "officeDocument")
        book, links = self.xml(main), links_of(archive, main)
        self.sheets = [
            (sheet.get("name", ""), links[link_id(sheet)][1], sheet.get("state", "visible") == "visible")
            for sheet in book.iterfind("{*}sheets/{*}sheet")
        ]
        settings = {key: value for child in book for key, value in child.attrib.items()}
        self._counts_from_1904 = settings.get("date1904") in TRUE
        # A program that computes nothing says so, and saves 0 for each formula.
        self._is_uncomputed = settings.get("fullCalcOnLoad") in TRUE
        parts = dict(links.values())
        self._strings = list(map(_runs, self._each(parts["sharedStrings"], "si"))) if "sharedStrings" in parts else []
        self._styles = _styles(self.xml(parts["styles"])) if "styles" in parts else {}

    def xml(self, part: str) -> Element:
        """A part that is small enough to be read whole."""
        return ElementTree.fromstring(self.archive.read(part))

    def _each(self, part: str, name: str) -> Iterator[Element]:
        """A part's elements of one name, each emptied once it has been read. `_root` is then what is left."""
        with self.archive.open(part) as stream:
            for _, element in ElementTree.iterparse(stream):
                self._root = element
                if element.tag.endswith(f"}}{name}"):
                    yield element
                    element.clear()

    def sheet(self, part: str) -> Sheet:
        """A sheet's cells that hold something."""
        cells, hidden, number = {}, set(), 0
        for row in self._each(part, "row"):
            number, column, own = int(row.get("r") or number + 1), 0, {}
            height = row.get("ht") or row.get("customHeight") not in TRUE  # openpyxl leaves out a height of 0.
            if row.get("hidden") in TRUE or not float(height):
                hidden.add(number)
            for element in row:
                column = place_of(element.attrib["r"])[1] if "r" in element.attrib else column + 1
                if len(element) and ((cell := self._cell(element)).text or cell.doubt):
                    own[column] = cell
            if own:
                cells[number] = own
        return Sheet(cells, hidden, self._root)

    def _cell(self, element: Element) -> Cell:
        parts = {child.tag.rpartition("}")[2]: child for child in element}
        kind, value = element.get("t", "n"), parts["v"].text if "v" in parts else None
        number_format, font = self._styles.get(element.get("s", "0"), ("General", Font()))
        if "f" in parts and ((value is None and kind != "str") or (value == "0" and self._is_uncomputed)):
            return Cell("", doubt="formula")
        if kind in ("s", "inlineStr", "str"):
            runs: Runs = _runs(parts["is"]) if "is" in parts else [(value or "", None)]
            text = _joined(self._strings[int(value)] if kind == "s" and value else runs, font)
            return Cell(shown_text(text, number_format) if text else "", font.is_bold)
        if not value or font.is_struck:
            return Cell("")
        if kind in ("b", "e"):
            return Cell({"0": "FALSE", "1": "TRUE"}.get(value, value), font.is_bold, is_converted=kind == "e")
        shown = self._shown(value, kind, number_format)
        is_converted = shown.is_date or (kind == "n" and abs(float(value)) >= 1e15)
        return Cell(shown.text, font.is_bold, "format" * shown.is_plain, is_converted)

    def _shown(self, value: str, kind: str, number_format: str) -> Shown:
        if kind != "d":
            return shown_number(float(value), number_format, self._counts_from_1904)
        moment = datetime.datetime.fromisoformat(value if "-" in value else f"1899-12-30T{value}").replace(tzinfo=None)
        shown = shown_number((moment - datetime.datetime(1899, 12, 30)) / datetime.timedelta(1), number_format)
        return shown if shown.is_date else Shown(value, is_date=True)


def _styles(styles: Element) -> dict[str, tuple[str, Font]]:
    """The format and the font of each style, by its number. A format that we do not know gives plain numbers."""
    own = styles.iterfind("{*}numFmts/{*}numFmt")
    formats = BUILT_IN | {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in own}
    fonts = dict(enumerate(map(_font, styles.iterfind("{*}fonts/{*}font"))))
    return {
        str(number): (
            formats.get(int(style.get("numFmtId", 0)), "[unknown]"),
            fonts.get(int(style.get("fontId", 0)), Font()),
        )
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }


def _font(element: Element) -> Font:
    given = {child.tag.rpartition("}")[2]: child.get("val", "1") for child in element}
    name = given.get("name") or given.get("rFont", "")
    return Font(name, given.get("b") in TRUE, given.get("strike") in TRUE, given.get("vertAlign", ""))


def _runs(text: Element) -> Runs:
    """Of a string. Its hints on pronunciation are not shown."""
    runs: Runs = []
    for child in text:
        if child.tag.endswith("}t"):
            runs.append((child.text or "", None))
        elif child.tag.endswith("}r"):
            font = child.find("{*}rPr")
            runs.append((child.findtext("{*}t") or "", None if font is None else _font(font)))
    return runs


def _joined(runs: Runs, of_cell: Font) -> str:
    fonts = [(words, own or of_cell) for words, own in runs]
    shown = [(as_drawn(words, font.name), font.raising) for words, font in fonts if not font.is_struck]
    text = "".join(with_raising_signs(shown))
    return ESCAPE.sub(lambda code: chr(int(code[1], 16)), text).replace("\r\n", "\n")
