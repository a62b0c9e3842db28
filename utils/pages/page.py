"""A Natural Questions page: its annotations, an answer to it, and where each candidate stands under its headings."""

import bisect
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data.examples import AnswerType, digest
from ..numerics import Ints

YES_NO_TYPES = {"YES": AnswerType.YES, "NO": AnswerType.NO}


class Place(NamedTuple):
    """A half-open range of a page's tokens, and of its HTML's bytes. -1 means unknown; all four, no answer."""

    start_token: int = -1
    end_token: int = -1
    start_byte: int = -1
    end_byte: int = -1

    @property
    def exists(self) -> bool:
        """Whether it is a range at all, and not "no answer"."""
        return self.start_token >= 0 or self.start_byte >= 0

    def matches(self, other: "Place") -> bool:
        """Whether two ranges are equal by the official rule: the same tokens or the same bytes."""
        return (self.start_token >= 0 and self[:2] == other[:2]) or (self.start_byte >= 0 and self[2:] == other[2:])


class Answer(NamedTuple):
    """What one annotator, or the system, gave for a page. Only the system gives scores."""

    long: Place = Place()
    shorts: tuple[Place, ...] = ()
    yes_no: str = "NONE"
    long_score: float = 0.0
    short_score: float = 0.0

    @property
    def has_short(self) -> bool:
        """Whether it has short spans, YES or NO."""
        return bool(self.shorts) or self.yes_no != "NONE"

    @property
    def answer_type(self) -> AnswerType:
        """Which of the five types it is."""
        if self.yes_no in YES_NO_TYPES:
            return YES_NO_TYPES[self.yes_no]
        return AnswerType.SHORT if self.shorts else AnswerType.LONG if self.long.exists else AnswerType.NONE

    @property
    def covering_tokens(self) -> tuple[int, int]:
        """The one range that covers all the short spans."""
        return min(place.start_token for place in self.shorts), max(place.end_token for place in self.shorts)


Annotations = tuple[Answer, ...]


@dataclass(frozen=True, slots=True)
class Page:
    """A question with a whole Wikipedia page, and that page's candidate long answers."""

    id: str
    question: str
    text: str  # The tokens, joined by single spaces.
    candidates: NDArray[np.integer]  # (candidates, 4): the fields of Place
    top_level: NDArray[np.bool_]
    token_bytes: NDArray[np.integer]  # (tokens, 2); empty where the input has none
    annotations: Annotations  # empty where the labels are hidden

    def place(self, candidate: int) -> Place:
        """The range of the candidate with this index."""
        return Place(*self.candidates[candidate].tolist())

    def candidates_at(self, place: Place) -> list[int]:
        """The indices of the candidates with just these tokens."""
        return np.flatnonzero((self.candidates[:, :2] == place[:2]).all(axis=1)).tolist()

    @property
    def passage_key(self) -> str:
        """A hash of the question and of the start of the text, by which a page that was trained on is known again."""
        return digest([self.question, self.text[:200]])[:16]

    @property
    def fingerprint(self) -> str:
        """A hash of the question and the candidates. It is the same in every format, and stored files hold it."""
        tokens = self.candidates[:, :2].astype("<i4").tobytes()
        return hashlib.sha256(self.question.encode() + b"\0" + tokens).hexdigest()[:16]


def enough_votes(votes: int, annotations: Sequence[Answer]) -> bool:
    """Whether gold has an answer: if two annotators gave one, or the only annotator did."""
    return votes >= (1 if len(annotations) == 1 else 2)


def gold_has_long(annotations: Sequence[Answer]) -> bool:
    """Whether enough annotators gave a long answer."""
    return enough_votes(sum(annotation.long.exists for annotation in annotations), annotations)


def gold_has_short(annotations: Sequence[Answer]) -> bool:
    """Whether enough annotators gave a short answer."""
    return enough_votes(sum(annotation.has_short for annotation in annotations), annotations)


def training_answer(annotations: Sequence[Answer]) -> Answer:
    """One target from several annotations: the long answer with most votes, with a short answer if gold has one."""
    if not gold_has_long(annotations):
        return Answer()
    votes = Counter(annotation.long for annotation in annotations if annotation.long.exists)
    chosen = max(annotations, key=lambda annotation: (votes[annotation.long], annotation.has_short))
    return chosen if gold_has_short(annotations) else Answer(chosen.long)


def pack_annotations(annotations: Annotations) -> list[dict[str, object]]:
    """Annotations as the rows that Arrow stores."""
    return [
        {"long": annotation.long, "shorts": annotation.shorts, "yes_no": annotation.yes_no}
        for annotation in annotations
    ]


def unpack_annotations(rows: Sequence[dict]) -> Annotations:
    """The reverse of `pack_annotations`."""
    return tuple(Answer(Place(*row["long"]), tuple(Place(*p) for p in row["shorts"]), row["yes_no"]) for row in rows)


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
