"""A page's title, sections and top-level candidates: where each candidate stands."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics import Ints
from .examples import Page, Place

TAG = re.compile(r"<(/?[A-Za-z][A-Za-z0-9]*)(_.*)?>", re.DOTALL)
HEADING = re.compile(r"H([1-6])")
LONGEST_HEADING = 20  # Words.


def tag_of(token: str) -> str:
    """A tag's name, such as Td or /Td, without its attributes. Empty for a word."""
    tag = TAG.fullmatch(token) if token.startswith("<") else None
    return "" if not tag else f"/{tag[1][1:].capitalize()}" if tag[1].startswith("/") else tag[1].capitalize()


class Headings:
    """The headings of a page's tokens."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.starts: list[int] = []
        self._paths: list[dict[int, list[str]]] = []  # After each heading, the words of those in force, by level.
        for number, token in enumerate(tokens):
            if token[:2] in ("<H", "<h") and (heading := HEADING.fullmatch(tag_of(token))):
                level, above = int(heading[1]), self._paths[-1] if self._paths else {}
                words = _heading_words(tokens[number + 1 : number + 1 + LONGEST_HEADING])
                if words != ["Contents"]:
                    self.starts.append(number)
                    self._paths.append({key: above[key] for key in above if key < level} | {level: words})

    def above(self, token: int) -> list[list[str]]:
        """The words of the title and of each section that a token lies in, the outermost first."""
        count = bisect.bisect_right(self.starts, token)
        return [words for words in self._paths[count - 1].values() if words] if count else []

    @property
    def title(self) -> str:
        """The first heading, if it is of the top level."""
        return " ".join(self._paths[0].get(1, ())) if self._paths else ""

    @property
    def first_section(self) -> int | None:
        """The token at which the lead ends."""
        return next((start for start, path in zip(self.starts, self._paths, strict=True) if max(path) > 1), None)


def _heading_words(tokens: Sequence[str]) -> list[str]:
    end = next((number for number, token in enumerate(tokens) if tag_of(token).startswith("/H")), len(tokens))
    words = [token for token in tokens[:end] if token and not tag_of(token)]
    return words[:-3] if words[-3:] == ["(", "edit", ")"] else words


@dataclass(frozen=True, slots=True)
class Outline:
    """What later stages need to know of the parts of a page that were not read."""

    title: str
    lead_end: int  # The token of the first section heading.
    top_level: Ints  # (candidates, 5): each one's index, then the fields of Place
    first_paragraph: int  # The index of the first top-level paragraph that has words; -1 if there is none.

    def position(self, place: Place) -> int:
        """How many top-level candidates end before this range."""
        return int((self.top_level[:, 2] <= place.start_token).sum())

    def place(self, candidate: int) -> Place:
        """The range of the top-level candidate with this index; no answer if there is none."""
        rows = self.top_level[self.top_level[:, 0] == candidate]
        return Place(*rows[0, 1:].tolist()) if len(rows) else Place()


def outline_of(page: Page, tokens: Sequence[str], headings: Headings) -> Outline:
    """The outline of a page that is split into `tokens`."""
    indices = np.flatnonzero(page.top_level)
    top_level = np.column_stack([indices, page.candidates[indices]]).astype(np.int32)
    return Outline(headings.title, headings.first_section or len(tokens), top_level, first_paragraph(page, tokens))


def first_paragraph(page: Page, tokens: Sequence[str]) -> int:
    """The index of the first top-level paragraph that has words; -1 if there is none."""
    for index in np.flatnonzero(page.top_level).tolist():
        start, end = page.candidates[index, :2].tolist()
        if tag_of(tokens[start]) == "P" and end - start > 2:
            return index
    return -1
