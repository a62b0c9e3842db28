"""Lines that are rows and not prose: those of a table, or of a list of values."""

import itertools
import re

from ..data.examples import Span

CELL_WALL = re.compile(r" \| ")
# Such as "Holm 11 crowns", which is how a PDF gives a table's row, or "Finance: Ann Lee".
VALUE_LINE = re.compile(r"[^a-z].{0,100}\d\S{0,4}(?: \S{1,12})?|[^:]{1,40}: .{1,60}")
# Wrapped prose may look like that, but its lines end with a comma, go on after a stop, or break inside brackets.
SIGN_OF_PROSE = re.compile(r"[,;]$|[a-z)]\. [A-Z]|^[^(]*\)|\([^()]*$")
FEWEST_ROWS = {"cells": 2, "value": 3}


def tables(text: str) -> list[list[Span]]:
    """Each run of rows. A row is a range of the text, with its line end."""
    found = []
    for kind, lines in itertools.groupby(re.finditer(r".+\n?|\n", text), key=lambda line: _kind_of(line[0].strip())):
        rows = [line.span() for line in lines]
        if kind != "prose" and len(rows) >= FEWEST_ROWS[kind]:
            found.append(rows)
    return found


def _kind_of(line: str) -> str:
    if CELL_WALL.search(line):
        return "cells"
    return "value" if VALUE_LINE.fullmatch(line) and not SIGN_OF_PROSE.search(line) else "prose"
