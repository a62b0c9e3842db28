"""The running heads and page numbers of a PDF. The file does not mark them, so whatever is done here is a guess.

No word may be lost to a guess. Only a bare page number is dropped, and a running head after its first copy. Other lines
that may be heads stay, and are only moved if they stand in the middle of a sentence.
"""

import re
from collections import Counter
from collections.abc import Sequence

EDGE_LINES, LEAST_REPEATS = 2, 3
NUMBER_AT_AN_END = re.compile(r"(?:^\W*|\b[Pp]age )(\d{1,5})\b(?![.,]\d)|(?<![\w.,])(\d{1,5})[ )\]-]*$")
PAGE_NUMBER = re.compile(r"(?:[-–—] (?=.* [-–—]$))?(page )?\d+(?: ?(?:of|/) ?\d+)?(?: [-–—])?", re.IGNORECASE)
STATEMENT = re.compile(r": \S|[.!?]$")  # Such as "Warranty: 5 years", which may be true of each page in turn.


def tidy_page_edges(pages: Sequence[list[str]], titles: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each page's lines. `titles` are those of its bookmarks, and a line that has one is no running head."""
    edges = [{*lines[:EDGE_LINES], *lines[-EDGE_LINES:]} for lines in pages]
    repeats, enough = Counter(line for lines in edges for line in lines), max(min(LEAST_REPEATS, len(pages)), 2)
    # A printed page number goes up with the pages. Other numbers at a page's edge do not.
    shifts = Counter(number - page for page, lines in enumerate(edges) for number in set().union(*map(_numbers, lines)))
    shift, count = max(shifts.items(), key=lambda item: item[1], default=(0, 0))

    def has_number(line: str, page: int) -> bool:
        return count >= max(enough, len(pages) / 2) and page + shift in _numbers(line)

    def is_dropped(line: str, page: int) -> bool:
        if bare := PAGE_NUMBER.fullmatch(line):
            return has_number(line, page) and bool(shift == 1 or bare[1] or count > 2 * LEAST_REPEATS)
        is_copy = any(line in earlier for earlier in edges[max(page - 2, 0) : page])  # Left and right pages may differ.
        return is_copy and repeats[line] >= enough and not STATEMENT.search(line)

    def count_heads(lines: Sequence[str], page: int) -> int:
        """How many of these lines, from a page's edge inwards, may be heads."""
        marks = [(repeats[line] >= enough or has_number(line, page)) and line not in titles[page] for line in lines]
        return [*marks, False].index(False)

    tidy: list[list[str]] = []
    foot: list[str] = []  # Of the page before, which is not placed until this one's first words are known.
    for page, lines in enumerate(pages):
        top = count_heads(lines[:EDGE_LINES], page)
        bottom = len(lines) - count_heads(lines[top:][::-1][:EDGE_LINES], page)
        head, body = [line for line in lines[:top] if not is_dropped(line, page)], lines[top:bottom]
        if (
            tidy
            and body
            and (body[0][0].islower() or body[0][0].isdigit())
            and not "".join(tidy[-1][-1:]).endswith(".")
        ):
            after = next((at for at, line in enumerate(body, 1) if line.endswith((".", "!", "?"))), len(body))
            tidy.append(body[:after] + foot + head + body[after:])
        else:
            tidy[-1:] = [previous + foot for previous in tidy[-1:]]
            tidy.append(head + body)
        foot = [line for line in lines[bottom:] if not is_dropped(line, page)]
    tidy[-1] += foot
    return tidy


def _numbers(line: str) -> set[int]:
    """The numbers that could count pages: at either end of the line, or after the word "page"."""
    return {int(match[1] or match[2]) for match in NUMBER_AT_AN_END.finditer(line)}
