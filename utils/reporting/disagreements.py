"""The questions on which models differ, cut into marked segments of text for the report."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ..data.examples import Span

Item = TypeVar("Item")

MOST_CASES = 1000  # With more, the page would be slow to open.
MARGIN = 300  # Characters shown on each side of a marked span.
LONGEST_TEXT = 600
LONGEST_WORD = 40


class CaseAnswer(NamedTuple):
    """One model's answer. `credits` has a score from 0 to 1 for each measure, and `span` is in the case's context."""

    model: str
    text: str
    credits: Sequence[float]
    span: Span | None


def evenly_spaced(items: Sequence[Item], count: int) -> Sequence[Item]:
    """At most `count` of the items, evenly spaced."""
    return items if len(items) <= count else [items[number * len(items) // count] for number in range(count)]


def make_case(
    dataset: str,
    identifier: str,
    question: str,
    context: str,
    gold: tuple[Sequence[str], Sequence[Span]] | None,
    answers: Sequence[CaseAnswer],
) -> dict[str, Any]:
    """One entry of the report's list. `gold` is None for hidden labels.

    The first of the `answers` is the reference's, and the last the combination's.
    """
    gains = [own - other for own, other in zip(answers[-1].credits, answers[0].credits, strict=True)]
    outcomes = {"better": max(gains) > 0, "worse": min(gains) < 0, "equal": not any(gains)}  # A page may have two.
    marks = [(span, "gold") for span in (gold[1] if gold else ())[:5]]
    marks += [(answer.span, "final" if answer is answers[-1] else "other") for answer in answers if answer.span]
    return {
        "dataset": dataset,
        "id": identifier,
        "question": _short(question),
        "outcomes": ["unlabelled"] if gold is None else [name for name, holds in outcomes.items() if holds],
        "gold": None if gold is None else [_short(text) for text in gold[0][:5]],
        "answers": [
            (answer.model, _short(answer.text), " / ".join(f"{100 * own:.0f}" for own in answer.credits))
            for answer in answers
        ],
        "segments": marked_segments(context, marks),
    }


def marked_segments(context: str, marks: Sequence[tuple[Span, str]], shortens: bool = True) -> list[tuple[str, str]]:
    """The context as (text, its kinds of mark). The page could not cut it: it counts in UTF-16."""
    cuts = sorted({0, len(context), *(edge for span, _ in marks for edge in span)})
    return [
        (
            _short(context[start:end]) if shortens else context[start:end],
            " ".join(sorted({kind for span, kind in marks if span[0] <= start < span[1]})),
        )
        for start, end in itertools.pairwise(cuts)
    ]


def _short(text: str) -> str:
    """Without its middle if it is long. The gap takes in the words that it would cut, in scripts that have spaces."""
    if len(text) <= LONGEST_TEXT + MARGIN:
        return text
    head, tail = text[:MARGIN], text[-MARGIN:]
    end, start = head.rfind(" ", MARGIN - LONGEST_WORD), tail.find(" ", 0, LONGEST_WORD)
    return f"{head if end < 0 else head[:end]} […] {tail[start + 1 :]}"
