"""One layout for the tables of every format: a line for each row, and each cell after the headers above it.

    Plan   2023            2024
           Month   Year    Month        becomes   Plan: Basic | 2023 Month: 10 | 2023 Year: 100 | 2024 Month: 12
    Basic  10      100     12

A wrong label is worse than none. So headers are only rows that the file marks as such, or sets in bold at the top, and
they label only rows that have as many columns as they have.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

LONGEST_HEADER, MOST_HEADER_ROWS = 60, 4
LONGEST_REPEAT, MOST_REPEATS = 200, 100  # Of the cells that reach down into a row.
AROUND_CELLS = ("table", "tr")  # The tags in whose own text the lead-ins stand.


class Cell(NamedTuple):
    """A cell as the file has it. Its `text` need only have the first LONGEST_REPEAT characters."""

    text: str
    columns: int = 1
    rows: int = 1
    is_header: bool = False
    is_bold: bool = False


class _Placed(NamedTuple):
    cell: Cell
    first: int  # Its first column,
    stop: int  # and the one after its last.
    rows_above: int = 0  # How many rows it has covered before this one.


def lead_ins(rows: Sequence[Sequence[Cell]]) -> Iterator[list[str]]:
    """For each row, the words that go before each of its cells, and last those that end the row."""
    headers: list[list[_Placed]] = []
    bold_rows, follows_header = _bold_header(rows), False
    for number, row in enumerate(_placed_rows(rows)):
        is_header = number in bold_rows or _is_marked_header(row)
        if is_header:
            headers = [*headers[1 - MOST_HEADER_ROWS :], row] if follows_header else [row]
        follows_header = is_header
        fits = not is_header and len(row) > 1 and all(header[-1].stop == row[-1].stop for header in headers)
        yield _row_lead_ins(row, headers if fits else [], repeats=not is_header)


def _placed_rows(rows: Sequence[Sequence[Cell]]) -> Iterator[list[_Placed]]:
    """Each row's cells from left to right, with those that reach down from the rows above."""
    above: list[_Placed] = []
    for cells in rows:
        row, column = [], 0
        for cell in cells:
            while above and above[0].first <= column:
                row.append(above.pop(0))
                column = max(column, row[-1].stop)
            row.append(_Placed(cell, column, column + cell.columns))
            column += cell.columns
        row += above
        yield row
        going_on = [placed for placed in row if placed.rows_above + 1 < placed.cell.rows][:MOST_REPEATS]
        above = [placed._replace(rows_above=placed.rows_above + 1) for placed in going_on]


def _is_marked_header(row: Sequence[_Placed]) -> bool:
    """A header row may have a blank corner. One header cell alone is a title, or the name of a form's field."""
    cells = list(itertools.dropwhile(lambda cell: not cell.text, (placed.cell for placed in row)))
    return len(row) > 1 and bool(cells) and all(cell.is_header for cell in cells)


def _bold_header(rows: Sequence[Sequence[Cell]]) -> range:
    """The bold rows at the top of a table that marks no header, if plain ones follow. A title may stand above them."""

    def is_bold(cells: Sequence[Cell]) -> bool:
        filled = [number for number, cell in enumerate(cells) if cell.text]
        return len(filled) > 1 and all(cell.is_bold for cell in cells[filled[0] : filled[-1] + 1])

    if any(cell.is_header for cells in rows for cell in cells):
        return range(0)
    first = next((number for number, cells in enumerate(rows) if sum(bool(cell.text) for cell in cells) > 1), 0)
    stop = next((number for number in range(first, len(rows)) if not is_bold(rows[number])), first)
    # A second bold row is a header only under a merged cell. Otherwise it may be a total.
    is_merged = any(cell.columns > 1 or cell.rows > 1 for cells in rows[first : first + 1] for cell in cells)
    return range(first, stop if is_merged else min(stop, first + 1))


def _row_lead_ins(row: Sequence[_Placed], headers: Sequence[Sequence[_Placed]], repeats: bool) -> list[str]:
    """A cell from above is written again. An empty cell without a label keeps its bar, to keep its column."""
    own = [number for number, placed in enumerate(row) if placed.cell.text and not placed.rows_above]
    leads, words, has_begun = [], "", False
    for number, placed in enumerate(row):
        is_own = not placed.rows_above
        text = placed.cell.text if is_own or (repeats and own) else ""
        label = _label(placed, headers)
        if text:
            words += ("| " if has_begun else "") + (f"{label}: " if label else "") + ("" if is_own else f"{text} ")
        elif has_begun and not label and own and number < own[-1]:
            words += "| "
        has_begun = has_begun or bool(text) or (repeats and not headers and bool(own))
        if is_own:  # An empty cell has no place in the text, so what is due there waits for the next.
            leads.append(words if text else "")
            words = "" if text else words
    return [*leads, words.rstrip()]


def _label(placed: _Placed, headers: Sequence[Sequence[_Placed]]) -> str:
    """The headers above a cell, from the top down. One that spans two or three of them has all their names."""
    names = []
    for header in headers:
        first = max(bisect.bisect_right(header, placed.first, key=lambda each: each.first) - 1, 0)
        stop = bisect.bisect_left(header, placed.stop, key=lambda each: each.first)
        if stop - first <= 3:
            names.append(" / ".join(each.cell.text[:LONGEST_HEADER] for each in header[first:stop] if each.cell.text))
    return " ".join(dict.fromkeys(filter(None, names)))
