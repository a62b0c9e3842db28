"""The text of a spreadsheet: each sheet under its name, and each block of rows as a table, as the cells are shown."""

import bisect
import datetime
import decimal
import io
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import range_boundaries

from .document import Document, document_of_parts
from .visible_text import TextBuilder, VisibleText

Rows = Mapping[int, Mapping[int, Any]]
"""The cells that show something, by their row and column."""

WORDS = r'(?:"[^"]*"|\\.|[^#0?"\\/,])*+'
PLAIN_NUMBER_FORMAT = re.compile(rf"({WORDS})([#,]*+(?:0,?)*0)(?:\.(0*+)(#*+))?({WORDS})")


def read_sheets(name: str, data: bytes) -> Document:
    """An .xlsx file. A formula gives the value that was saved with it. A hidden sheet keeps its number."""
    with warnings.catch_warnings(action="ignore"):  # They are of what it could not write back.
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True, rich_text=True, keep_links=False)
    return document_of_parts(name, [_visible(book[title]) for title in book.sheetnames], are_pages=True)


def _visible(sheet: Any) -> VisibleText:
    builder = TextBuilder(for_search=True)
    if sheet.sheet_state == "visible" and hasattr(sheet, "iter_rows") and (rows := _shown_cells(sheet)):
        builder.line(sheet.title, "h1")
        merged = {(area.min_row, area.min_col): area for area in sheet.merged_cells.ranges}
        headers = _marked_headers(sheet)
        for block in _blocks(sheet, sorted(rows)):
            _add_table(builder, {number: rows[number] for number in block}, merged, headers)
    return builder.finish()


def _shown_cells(sheet: Any) -> Rows:
    hidden = [each for each in sheet.column_dimensions.values() if each.hidden]
    hidden_columns = {number for each in hidden for number in range(each.min, min(each.max, 2**14) + 1)}
    rows: dict[int, dict[int, Any]] = defaultdict(dict)
    for (row, column), cell in sheet._cells.items():  # iter_rows would make every cell up to the farthest one.
        if cell.value is not None and column not in hidden_columns and not sheet.row_dimensions[row].hidden:
            rows[row][column] = cell
    return rows


def _marked_headers(sheet: Any) -> set[int]:
    """The rows that head a filter or a table."""
    areas = [sheet.auto_filter.ref, *(table.ref for table in sheet.tables.values() if table.headerRowCount)]
    frozen = sheet.sheet_view.pane
    last_frozen = {int(frozen.ySplit or 0)} if frozen and frozen.state in ("frozen", "frozenSplit") else set()
    return {range_boundaries(area)[1] or 1 for area in areas if area} or last_frozen & {1}


def _blocks(sheet: Any, numbers: Sequence[int]) -> list[list[int]]:
    """The rows' numbers, split at empty rows. A row that a filter hides does not end a table."""
    blocks = [[numbers[0]]]
    for previous, number in itertools.pairwise(numbers):
        if number > previous + 1 and not sheet.row_dimensions[number - 1].hidden:
            blocks.append([])
        blocks[-1].append(number)
    return blocks


def _add_table(builder: TextBuilder, rows: Rows, merged: Mapping[tuple[int, int], Any], headers: set[int]) -> None:
    """Only the columns that are in use count. Empty ones that lie side by side are one wide cell."""
    numbers, columns = list(rows), sorted({column for cells in rows.values() for column in cells})
    above: list[tuple[int, int, int]] = []  # The first column, the width and the last row of merged cells.
    with builder.element("table"):
        for number, cells in rows.items():
            placed: list[tuple[int, int, int, Any]] = [(first, width, 0, None) for first, width, _ in above]
            for column, cell in cells.items():
                area = merged.get((number, column))
                last_column, last_row = (area.max_col, area.max_row) if area else (column, number)
                first, stop = bisect.bisect_left(columns, column), bisect.bisect_right(columns, last_column)
                height = bisect.bisect_right(numbers, last_row) - bisect.bisect_left(numbers, number)
                placed.append((first, stop - first, height, cell))
                above.append((first, stop - first, last_row))
            following = numbers[min(bisect.bisect_right(numbers, number), len(numbers) - 1)]
            above = [each for each in above if each[2] >= following]
            _add_row(
                builder, sorted(placed, key=lambda each: each[0]), len(columns), "th" if number in headers else "td"
            )


def _add_row(builder: TextBuilder, placed: Sequence[tuple[int, int, int, Any]], width: int, tag: str) -> None:
    done = 0
    with builder.element("tr"):
        for first, columns, rows, cell in [*placed, (width, 0, 0, None)]:
            if first > done:
                with builder.element(tag, colspan=first - done):
                    pass
            if cell is not None:
                with builder.element(tag, colspan=columns, rowspan=rows):
                    builder.line(_shown_text(cell), "b" if cell.font.b else "span")
            done = first + columns


def _shown_text(cell: Any) -> str:
    value, is_struck = cell.value, cell.font.strike
    if isinstance(value, CellRichText):
        return "".join(str(run) for run in value if not (is_struck if isinstance(run, str) else run.font.strike))
    if is_struck or cell.number_format == ";;;":
        return ""
    if isinstance(value, datetime.datetime | datetime.time):
        return re.sub(r"(?: 00:00)?:00$", "", str(value))
    if isinstance(value, bool):
        return str(value).upper()
    return shown_number(value, cell.number_format) if isinstance(value, int | float) else str(value)


def shown_number(value: float, number_format: str) -> str:
    """A number with its format's decimals, percent sign, currency and unit. Any other format gives the plain number."""
    form = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', number_format.split(";")[0])  # [$€-407] is a currency,
    form = re.sub(r"\[[^\]]*\]|[_*].", "", form)  # and the rest are colours and spacing.
    if not (match := PLAIN_NUMBER_FORMAT.fullmatch(form)):
        return f"{value:.15g}"
    before, digits, decimals, optional, after = match.groups("")
    is_percent = "%" in re.sub(r'"[^"]*"|\\.', "", before + after)
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        number = abs(decimal.Decimal(f"{value:.15g}")) * (100 if is_percent else 1)
        whole, _, fraction = f"{number:{',' if ',' in digits else ''}.{len(decimals + optional)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    shown = f"{'-' if value < 0 else ''}{before}{whole.zfill(digits.count('0'))}.{fraction}".rstrip(".") + after
    return re.sub(r'["\\]', "", shown)
