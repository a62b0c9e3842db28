"""What an evaluation-only stage has found, for its printed tables, `results.csv` and `report.html`."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..data.examples import Span
from ..numerics import Floats
from ..pages.metrics import Point
from ..postprocess.base import ModelAnswers, Rows, hold_out, parts_of
from ..storage.saved_run import SPLITS, SavedRun
from .intervals import Comparison
from .tables import SPLIT_TITLES, Table, interval_table

Item = TypeVar("Item")

MOST_CASES = 1000  # With more, the page would be slow to open.
MARGIN = 300  # Characters shown on each side of a marked span.
LONGEST_TEXT = 600
LONGEST_WORD = 40

Curves = dict[str, dict[str, tuple[Sequence[Point], Point]]]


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


@dataclass
class Findings:
    """Everything that the tables and the report show."""

    unit: str  # What stands or falls together: contexts or pages.
    combined: str  # The name of the stage's own row.
    results: dict[str, dict[str, float]] = field(default_factory=dict)  # The figures of each row.
    setting: str = ""  # The combination's method and cost, in words.
    marks: dict[str, dict[str, str]] = field(default_factory=dict)  # See Marks.
    headline: list[Comparison] = field(default_factory=list)  # Of one split, without the questions that were met.
    is_finding: bool = True  # False if no question was left that no model has met.
    twins: Sequence[str] = ()  # The member of an ensemble of one, which is no rival.
    outsiders: Sequence[str] = ()  # The runs of --compare.
    note: str = ""  # How the answers were scored.
    scores: list[Table] = field(default_factory=list)
    spreadsheet: list[list[str]] = field(default_factory=list)  # Rows of results.csv that have no interval.
    comparisons: list[Comparison] = field(default_factory=list)  # With the baseline, or else the best member.
    left_out: list[Comparison] = field(default_factory=list)  # Of the combination less one member, with the whole.
    fitted: list[Table] = field(default_factory=list)
    analysis: list[Table] = field(default_factory=list)  # Of the errors, and of the datasets.
    questions: dict[str, Iterable[list[str]]] = field(default_factory=dict)  # The rows of each split's questions.csv.
    held_out: dict[str, Mapping[str, np.ndarray]] = field(default_factory=dict)  # The masks of `hold_out`, by split.
    curves: dict[str, Curves] = field(default_factory=dict)  # By split.
    cases: list[dict[str, Any]] = field(default_factory=list)
    asked: int = 0  # How many questions the cases are drawn from,
    asked_in: str = ""  # and from which splits.
    disagreements: int = 0  # Of which `cases` is a sample.
    cautions: list[str] = field(default_factory=list)  # Sentences that follow the finding.
    all_wrong: int = 0  # How many questions no model has right. `cases` has a sample of those too.
    runs: dict[str, SavedRun] = field(default_factory=dict)  # By the name of their row.
    reliability: dict[str, tuple[Floats, np.ndarray]] = field(default_factory=dict)  # Probabilities, and who is right.

    def caution_if_below(self, members: Sequence[str], remedy: str) -> None:
        """Say so if the combination is worse than its best member. The `remedy` is offered only for validation."""
        for split in filter(lambda split: f"{split}_f1" in self.results[self.combined], SPLITS):
            scores = {name: self.results[name][f"{split}_f1"] for name in [*members, self.combined]}
            best = max(members, key=scores.__getitem__)
            if len(members) > 1 and round(scores[self.combined], 2) < round(scores[best], 2):
                self.cautions.append(
                    f"On the {SPLIT_TITLES[split].lower()} files the {self.combined} is below its best member: "
                    f"{scores[self.combined]:.2f} F1, where {best} alone has {scores[best]:.2f}."
                    + (f" {remedy}" if split == "eval" else "")
                )

    def intervals(self, comparisons: Sequence[Comparison], gains: bool = True) -> list[Table]:
        """Tables of the comparisons of F1. `results.csv` has exact match too."""
        shown = (comparison for comparison in comparisons if "F1" in comparison.measure)
        return [interval_table(comparison, self.unit, self.marks, gains) for comparison in shown]

    @classmethod
    def of(
        cls, rows: Rows, unit: str, compare_rows: Callable[[str, Mapping[str, ModelAnswers], str], list[Comparison]]
    ) -> "Findings":
        """Compare every row with the reference, and the combination with itself less each member.

        The headline is of the test files if they are scored, and leaves out what any of the rows has met.
        """
        own, whole = list(rows.compared.items())[-1]
        found = cls(unit, own, {name: row.results for name, row in rows.compared.items()}, runs=rows.runs)
        found.outsiders = [name for name in rows.runs if name not in (rows.reference, *rows.members)]
        found.marks = {name: row.marks for name, row in (rows.compared | rows.without_one).items()}
        for split in filter(whole.labelled, SPLITS):
            held_out, untrained = hold_out([*rows.compared.values(), *rows.without_one.values()], split)
            found.held_out[split] = held_out
            found.headline = compare_rows(split, rows.compared, rows.reference)
            found.comparisons += found.headline
            if rows.without_one:
                found.left_out += compare_rows(split, {own: whole, **rows.without_one}, own)
            found.is_finding = any(map(np.any, held_out.values()))
            masks = held_out if found.is_finding else untrained
            if 0 < (count := int(sum(map(np.sum, masks.values())))) < sum(map(len, masks.values())):
                parts = {
                    name: replace(row, answered={split: parts_of(row.labelled(split), masks)})
                    for name, row in rows.compared.items()
                }
                comparisons = compare_rows(split, parts, rows.reference)
                found.headline = [replace(each, is_held_out=found.is_finding, questions=count) for each in comparisons]
        if len(rows.members) == 1 and found.results[rows.members[0]] == whole.results:
            found.twins = rows.members
        return found

    def add_disagreements(
        self,
        rows: Mapping[str, ModelAnswers],
        answers_of: Callable[[ModelAnswers, Any], Sequence[Any]],
        differ: Callable[[Sequence[Any]], bool],
        case_of: Callable[[str, int, Mapping[str, Any], Mapping[str, Any]], dict[str, Any]],
        wrong_in: Callable[[ModelAnswers, Any], Sequence[bool]],
    ) -> None:
        """Count the questions or pages whose answers `differ` between rows, and those that are `wrong_in` every row.

        A sample of each kind becomes cases.
        """
        datasets = [
            (split, dataset.name) for split in reversed(SPLITS) for dataset in rows[self.combined].answered[split]
        ]
        self.asked_in = " and ".join(dict.fromkeys(SPLIT_TITLES[split].lower() for split, _ in datasets))
        for split, name in datasets:
            answered = {model: twin for model in rows for twin in rows[model].answered[split] if twin.name == name}
            given = {model: answers_of(rows[model], dataset) for model, dataset in answered.items()}
            differing = [number for number, answers in enumerate(zip(*given.values(), strict=True)) if differ(answers)]
            wrong = [wrong_in(rows[model], dataset) for model, dataset in answered.items() if dataset.labelled]
            failed = np.flatnonzero(np.all(wrong, axis=0)).tolist() if wrong else []
            self.asked += len(given[self.combined])
            self.disagreements += len(differing)
            self.all_wrong += len(failed)
            room = max(MOST_CASES // len(datasets), 1)
            sample = set(evenly_spaced(failed, max(room // 3, room - len(differing), 1)))
            sample.update(evenly_spaced(sorted(set(differing) - sample), max(room - len(sample), 1)))
            for number in sorted(sample):
                answers = {model: given[model][number] for model in given}
                case = case_of(f"{SPLIT_TITLES[split].lower()}: {name}", number, answered, answers)
                self.cases.append(case | {"differ": differ(list(answers.values())), "all_wrong": number in failed})
