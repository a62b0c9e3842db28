"""The trivial baseline: always answer with the page's first paragraph."""

from collections.abc import Sequence

import numpy as np

from .examples import Answer
from .logits import ReadCandidate
from .scoring import AnsweredPages
from .stacking import StackedPage, Weights, short_answer

ALWAYS = {"long": 0.0, "short": 0.0}


def answer_with_first_paragraph(
    name: str, pages: Sequence[StackedPage], weights: Weights, max_words: int
) -> AnsweredPages:
    """It has the readers' short answer where they read it, and none elsewhere."""
    return AnsweredPages(name, [page.page for page in pages], [_ranked(page, weights, max_words) for page in pages])


def _ranked(stacked: StackedPage, weights: Weights, max_words: int) -> list[tuple[ReadCandidate, Answer, str]]:
    outline, read = stacked.page.outline, stacked.page.candidates
    # Format 1 knows only the candidates that were read.
    first_read = next((candidate.index for candidate in read if candidate.context.startswith("<P> ")), -1)
    if (index := outline.first_paragraph if outline else first_read) < 0:
        return []
    for number, candidate in enumerate(read):
        if candidate.index == index:
            answer, text, _ = short_answer(stacked, number, weights, max_words)
            return [(candidate, answer._replace(long_score=1.0, short_score=1.0), text)]
    unread = ReadCandidate(
        index, outline.place(index) if outline else Answer().long, "", np.zeros((0, 3), dtype=np.int32)
    )
    return [(unread, Answer(unread.place, long_score=1.0), "")]
