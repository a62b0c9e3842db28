"""Lines that are rows and not prose: those of a table, or of a list of values."""

import itertools
import re

from ..data.examples import Span

CELL_WALL = re.compile(r" \| ")
# Such as "Holm 11 crowns", which is how a PDF gives a table's row, or "Finance: Ann Lee".
VALUE_LINE = re.compile(r"[^a-z].{0,100}\d\S{0,4}(?: \S{1,12})?|[^:]{1,40}: .{1,60}")
# Wrapped prose may look like that, but its lines end with a comma, go on after a stop, or break inside brackets.
SIGN_OF_PROSE = re.compile(r"[,;]$|[a-z)]\. [A-Z]|^[^(]*\)|\([^()]*$")
LONE_CELL = re.compile(r".{0,60}[^.:!?]")
FEWEST_ROWS = {"cells": 2, "value": 3}


def tables(text: str) -> list[list[Span]]:
    """Each run of rows. A row is a range of the text, with its line end."""
    lines, found = list(re.finditer(r".+\n?|\n", text)), []
    kinds = [_kind_of(line[0].strip()) for line in lines]
    for at in range(1, len(lines) - 1):  # A row with only its first cell filled has no wall.
        if kinds[at - 1] == kinds[at + 1] == "cells" and LONE_CELL.fullmatch(lines[at][0].strip()):
            kinds[at] = "cells"
    for kind, run in itertools.groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0]):
        rows = [line.span() for _, line in run]
        if kind != "prose" and len(rows) >= FEWEST_ROWS[kind]:
            found.append(rows)
    return found


def _kind_of(line: str) -> str:
    if CELL_WALL.search(line):
        return "cells"
    return "value" if VALUE_LINE.fullmatch(line) and not SIGN_OF_PROSE.search(line) else "prose"
