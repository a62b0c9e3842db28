"""The text of a spreadsheet: each sheet under its name, and each block of cells as a table, as they are shown."""

import bisect
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from .. import limits
from ..data import workbooks
from ..data.workbooks import TRUE, Sheet, Workbook, links_of, place_of
from ..errors import InputError
from .document import Document, document_of_parts
from .document_builder import DocumentBuilder
from .office_xml import drawn_words
from .table_layout import Cell

Rows = Mapping[int, Mapping[int, workbooks.Cell]]
"""Cells by their row and column."""

DOUBTS = {
    "formula": "formulas without a saved value, which are left out until a spreadsheet program saves the file",
    "format": "numbers in a format that is not known, which are given plain",
}
SHARED_STRING = re.compile(rb"""t=["']s["'][^<>]*><(?:\w+:)?v>(\d+)""")


class Area(NamedTuple):
    """A range of cells, with both ends."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, reference: str) -> "Area":
        """From a reference such as A1:B6."""
        first, _, last = reference.partition(":")
        return cls(*place_of(first), *place_of(last or first))


def read_sheets(name: str, archive: zipfile.ZipFile) -> Document:
    """An .xlsx file. A formula gives the value that was saved with it. A hidden sheet keeps its number."""
    _check_size(archive)
    book, parts = Workbook(archive), []
    doubts: dict[str, list[str]] = {what: [] for what in DOUBTS.values()}
    for title, part, is_visible in book.sheets:
        builder = DocumentBuilder()
        if is_visible:
            shown = ShownSheet(book, part)
            for row, column, cell in (
                (r, c, cell) for r in shown.rows for c, cell in shown.rows[r].items() if cell.doubt
            ):
                doubts[DOUBTS[cell.doubt]].append(f"{title}!{_letters(column)}{row}")
            shown.add_to(builder, title)
        parts.append(builder.finish())
    return document_of_parts(name, parts, are_pages=True, doubts=doubts)


def _check_size(archive: zipfile.ZipFile) -> None:
    """Count the cells and their characters in the bytes, which takes a fraction of the time that parsing them does."""
    sheets = [archive.read(name) for name in archive.namelist() if "worksheets/" in name and name.endswith(".xml")]
    if sum(xml.count(b"</c>") + xml.count(b":c>") for xml in sheets) > limits.SHEET_CELLS:
        raise InputError(f"It has more than {limits.SHEET_CELLS:,} cells, the limit. Split it.")
    strings = b"".join(archive.read(name) for name in archive.namelist() if name.lower().endswith("sharedstrings.xml"))
    sizes = dict(enumerate(map(len, strings.split(b"si>")[1::2])))  # One string may stand in very many cells.
    if sum(sizes.get(int(use[1]), 0) for xml in sheets for use in SHARED_STRING.finditer(xml)) > limits.DOCUMENT_BYTES:
        raise InputError(f"Its cells hold more than {limits.DOCUMENT_BYTES / 1e6:g} MB of text, the limit. Split it.")


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""


class ShownSheet:
    """A sheet's visible `rows`, and what tells its tables apart."""

    def __init__(self, book: Workbook, part: str) -> None:
        sheet, linked = book.sheet(part), links_of(book.archive, part).values()
        self.hidden_rows, self.merged = sheet.hidden_rows, dict[tuple[int, int], Area]()
        self.rows = self._visible_cells(sheet)
        tables = [book.xml(name) for kind, name in linked if kind == "table"]
        self.tables = [Area.of(table.get("ref", "")) for table in tables if table.get("headerRowCount") != "0"]
        self.headed = self.tables + [Area.of(each.get("ref", "")) for each in sheet.rest.iterfind("{*}autoFilter")]
        frozen = (pane for pane in sheet.rest.iterfind(".//{*}pane") if pane.get("state", "").startswith("frozen"))
        if not self.headed and any(pane.get("ySplit") in ("1", "1.0") for pane in frozen):
            self.headed = [Area(1, 1, 1, 2**14)]
        self.boxes = [line for kind, name in linked if kind == "drawing" for line in _box_lines(book.xml(name))]

    def _visible_cells(self, sheet: Sheet) -> Rows:
        """A merged cell shows the value of its first one, even if that one is hidden, and never that of another."""
        columns = sheet.rest.iterfind("{*}cols/{*}col")
        hidden = [each for each in columns if each.get("hidden") in TRUE or float(each.get("width") or 1) == 0]
        gone = {
            column
            for each in hidden
            for column in range(int(each.attrib["min"]), min(int(each.attrib["max"]), 2**14) + 1)
        }
        cells, numbers = defaultdict(dict, sheet.cells), sorted(sheet.cells)
        for area in (Area.of(each.get("ref", "")) for each in sheet.rest.iterfind("{*}mergeCells/{*}mergeCell")):
            value = cells[area.top].get(area.left)
            for row in numbers[bisect.bisect_left(numbers, area.top) : bisect.bisect_right(numbers, area.bottom)]:
                cells[row] = {
                    column: cell for column, cell in cells[row].items() if not area.left <= column <= area.right
                }
            top = next((row for row in range(area.top, area.bottom + 1) if row not in sheet.hidden_rows), 0)
            left = next((column for column in range(area.left, area.right + 1) if column not in gone), 0)
            if value and top and left:
                cells[top][left], self.merged[top, left] = value, area
        shown = ({c: cell for c, cell in cells[row].items() if c not in gone} for row in sorted(cells))
        return {row: own for row, own in zip(sorted(cells), shown, strict=True) if own and row not in sheet.hidden_rows}

    def add_to(self, builder: DocumentBuilder, title: str) -> None:
        """Give the builder the sheet's name, its tables and its text boxes."""
        if self.rows or self.boxes:
            builder.line(title, "h1")
        for block in self._blocks(self.rows):
            for side in self._side_by_side(block):
                for table in self._blocks(side):
                    builder.table(list(self._table(table)))
        for line in self.boxes:
            builder.line(line)

    def _blocks(self, rows: Rows) -> list[Rows]:
        """The rows, split at empty ones. A row that a filter hides does not end a table."""
        blocks: list[dict[int, Mapping[int, workbooks.Cell]]] = []
        for previous, number in itertools.pairwise([None, *rows]):
            if previous is None or (number > previous + 1 and number - 1 not in self.hidden_rows):  # type: ignore[operator]
                blocks.append({})
            blocks[-1][number] = rows[number]  # type: ignore[index]
        return list(blocks)

    def _side_by_side(self, rows: Rows) -> list[Rows]:
        """A block's tables from left to right. An empty column parts them only if their headers say so."""
        columns, edges = sorted({column for cells in rows.values() for column in cells}), {t.left for t in self.tables}
        starts = [right for left, right in itertools.pairwise(columns) if right > left + 1 or right in edges]
        groups: list[dict[int, dict[int, workbooks.Cell]]] = [{} for _ in range(len(starts) + 1)]
        for number, cells in rows.items() if starts else ():
            for column, cell in cells.items():
                groups[bisect.bisect_right(starts, column)].setdefault(number, {})[column] = cell
        sides = groups[:1]
        for start, group in zip(starts, groups[1:], strict=True):
            (top, header), (other_top, other_header) = self._head(sides[-1]), self._head(group)
            is_apart = (header and 0 < other_top < header) or (other_header and 0 < top < other_header)
            if is_apart or (header and other_header and (header != other_header or start in edges)):
                sides.append(group)
            else:
                for number, cells in group.items():
                    sides[-1].setdefault(number, {}).update(cells)
        return [dict(sorted(side.items())) for side in sides] if len(sides) > 1 else [rows]

    def _head(self, rows: Rows) -> tuple[int, int]:
        """The first row with several cells, and the header row: a marked one, or else that one if it is bold."""
        top = min((number for number in rows if len(rows[number]) > 1), default=0)
        is_bold = top and all(cell.is_bold for cell in rows[top].values())
        return top, min(self._marked(rows), default=top if is_bold else 0)

    def _marked(self, rows: Rows) -> set[int]:
        """The rows that head a filter or a table among these cells."""
        return {
            area.top for area in self.headed if any(area.left <= each <= area.right for each in rows.get(area.top, ()))
        }

    def _table(self, rows: Rows) -> Iterator[list[Cell]]:
        """Only the columns that are in use count. Empty ones that lie side by side are one wide cell."""
        numbers, columns = list(rows), sorted({column for cells in rows.values() for column in cells})
        places, headers = {column: place for place, column in enumerate(columns)}, self._marked(rows)
        above: list[tuple[int, int, int]] = []  # The first column, the width and the last row of merged cells.
        for at, (number, cells) in enumerate(rows.items()):
            above = [each for each in above if each[2] >= number]
            placed: list[tuple[int, int, Cell | None]] = [(first, width, None) for first, width, _ in above]
            for column, cell in cells.items():
                first, width, height = places[column], 1, 1
                if area := self.merged.get((number, column)):
                    width = bisect.bisect_right(columns, area.right) - first
                    height = bisect.bisect_right(numbers, area.bottom) - at
                    above.append((first, width, area.bottom))
                placed.append((first, width, Cell(cell.text, width, height, number in headers, cell.is_bold)))
            row, done = [], 0
            for first, width, own in [*sorted(placed, key=lambda each: each[0]), (len(columns), 0, None)]:
                row += [Cell("", first - done, is_header=number in headers)] if first > done else []
                row += [own] if own else []
                done = first + width
            yield row


def _box_lines(shapes: Element) -> Iterator[str]:
    """The paragraphs of the text boxes and shapes that are not hidden, without what is struck out."""
    for shape in shapes:
        properties = shape.find("*/{*}cNvPr") if shape.tag.endswith(("}sp", "}grpSp")) else None
        if shape.tag.endswith("}Fallback") or (properties is not None and properties.get("hidden") in TRUE):
            continue
        if shape.tag.endswith("}p"):
            yield "".join(drawn_words(shape))
        else:
            yield from _box_lines(shape)
