"""The questions on which models differ, cut into marked pieces of text for the report."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .examples import Span

Item = TypeVar("Item")

MOST_CASES = 1000  # With more, the page would be slow to open.
MARGIN = 300  # Characters shown on each side of a marked span.
LONGEST_TEXT = 600
LONGEST_WORD = 40


class Verdict(NamedTuple):
    """One model's answer. `credit` runs from 0 to 1, and `span` is in the case's context."""

    model: str
    text: str
    credit: float
    span: Span | None


def spread(items: Sequence[Item], count: int) -> Sequence[Item]:
    """At most `count` of the items, evenly spaced."""
    return items if len(items) <= count else [items[number * len(items) // count] for number in range(count)]


def make_case(
    dataset: str,
    identifier: str,
    question: str,
    context: str,
    gold: tuple[Sequence[str], Sequence[Span]] | None,
    verdicts: Sequence[Verdict],
) -> dict[str, Any]:
    """The first verdict is the reference's and the last the combination's. `gold` is None for hidden labels."""
    gain = verdicts[-1].credit - verdicts[0].credit
    marks = [(span, "gold") for span in (gold[1] if gold else ())[:5]]
    marks += [(each.span, "final" if each is verdicts[-1] else "other") for each in verdicts if each.span]
    return {
        "dataset": dataset,
        "id": identifier,
        "question": _short(question),
        "outcome": "unlabelled" if gold is None else "better" if gain > 0 else "worse" if gain < 0 else "equal",
        "gold": None if gold is None else [_short(text) for text in gold[0][:5]],
        "answers": [(each.model, _short(each.text), round(100 * each.credit)) for each in verdicts],
        "pieces": marked_pieces(context, marks),
    }


def marked_pieces(context: str, marks: Sequence[tuple[Span, str]]) -> list[tuple[str, str]]:
    """(text, its kinds of mark). Cutting here spares the page from counting characters, which it does in UTF-16."""
    cuts = sorted({0, len(context), *(edge for span, _ in marks for edge in span)})
    return [
        (_short(context[start:end]), " ".join(sorted({kind for span, kind in marks if span[0] <= start < span[1]})))
        for start, end in itertools.pairwise(cuts)
    ]


def _short(text: str) -> str:
    """Without its middle if it is long. The gap takes in the words that it would cut, in scripts that have spaces."""
    if len(text) <= LONGEST_TEXT + MARGIN:
        return text
    head, tail = text[:MARGIN], text[-MARGIN:]
    end, start = head.rfind(" ", MARGIN - LONGEST_WORD), tail.find(" ", 0, LONGEST_WORD)
    return f"{head if end < 0 else head[:end]} […] {tail[start + 1 :]}"
