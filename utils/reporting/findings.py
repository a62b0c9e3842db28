"""What an evaluation-only stage has found, for its printed tables, `results.csv` and `report.html`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..numerics import Floats
from ..pages.metrics import Point
from ..postprocess.combining import PRODUCT, Combination
from ..postprocess.decoding import DecodingArguments
from ..postprocess.held_out import Exposure, exposure, held_out_results, marks_by_key, parts_of
from ..postprocess.scoring import Answered
from ..postprocess.thresholds import flattered_splits, score_at_threshold
from ..storage.lineage import Lineage
from ..storage.saved_runs import SPLITS, SavedRun, short_names
from .disagreements import MOST_CASES, evenly_spaced
from .intervals import Comparison
from .tables import SPLIT_TITLES, Table, interval_table

Curves = dict[str, dict[str, tuple[Sequence[Point], Point]]]


@dataclass
class Row:
    """One model or combination, as a row of the tables, with its answers to questions or to pages."""

    answered: dict[str, list[Any]] = field(
        default_factory=dict
    )  # By split, an `Answered` or `AnsweredPages` a dataset.
    thresholds: dict[str, float] = field(default_factory=dict)  # For questions by split, for pages by kind of answer.
    results: dict[str, float] = field(default_factory=dict)
    members: Sequence[int] = ()  # The indices of the runs that it combines.
    combination: Combination = PRODUCT
    fold_fits: Mapping[str, Combination] = field(default_factory=dict)  # By validation context, a fit without it.
    lineage: Lineage = field(default_factory=Lineage)  # That of its models.
    flattered: Sequence[str] = ()  # The splits that are scored with numbers from all the validation files.

    def add(self, split: str, answered: Sequence[Answered], decoding: DecodingArguments) -> None:
        """Score a split's answers to questions. The validation files come first, and set the no-answer threshold."""
        self.answered[split], self.thresholds[split], results = score_at_threshold(
            answered, split, decoding, self.results
        )
        self.results |= results
        if split == "eval":
            self.flattered = flattered_splits(answered, decoding, results) or ["predict"] * bool(self.fold_fits)

    def labelled(self, split: str) -> list[Any]:
        """The datasets of a split that are scored."""
        return [dataset for dataset in self.answered[split] if dataset.labelled]

    def exposures(self, split: str) -> dict[str, Exposure]:
        """What it has met of each scored dataset of a split."""
        validation = self.answered["eval"] if split in self.flattered else []
        fitted_on = {key for dataset in validation for key in dataset.passage_keys}
        return {dataset.name: exposure(self.lineage, split, dataset, fitted_on) for dataset in self.labelled(split)}

    def results_of(self, split: str) -> dict[str, float]:
        """The figures of one split."""
        return {key: value for key, value in self.results.items() if key.startswith(f"{split}_")}


@dataclass
class Findings:
    """Everything that the tables and the report show."""

    unit: str  # What is resampled.
    combined: str  # The name of the stage's own row.
    results: dict[str, dict[str, float]] = field(default_factory=dict)  # The figures of each row.
    definition: dict[str, Any] = field(default_factory=dict)  # Method, weights and thresholds.
    marks: dict[str, dict[str, str]] = field(default_factory=dict)  # See Marks.
    headline: list[Comparison] = field(default_factory=list)  # Of one split, without the questions that were met.
    is_finding: bool = True  # False if no question was left that no model has met.
    twins: Sequence[str] = ()  # The member of an ensemble of one, which is no rival.
    note: str = ""  # How the answers were scored.
    scores: list[Table] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)  # With the baseline, or else the best member.
    left_out: list[Comparison] = field(default_factory=list)  # Of the combination less one member, with the whole.
    fitted: list[Table] = field(default_factory=list)
    curves: dict[str, Curves] = field(default_factory=dict)  # By split.
    cases: list[dict[str, Any]] = field(default_factory=list)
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

    def add_comparisons(
        self,
        rows: Mapping[str, Row],
        without_one: Mapping[str, Row],
        reference: str,
        compare_rows: Callable[[str, Mapping[str, Row], str], list[Comparison]],
        score: Callable[[str, Row, list[Any]], dict[str, float]],
    ) -> None:
        """Mark every row and compare it with the reference, and the combination with itself less each member.

        The headline is of the test files if they are scored, and leaves out what any of the rows has met.
        """
        whole = rows[self.combined]
        for split in filter(whole.labelled, SPLITS):
            met = {name: row.exposures(split) for name, row in {**rows, **without_one}.items()}
            for name, exposures in met.items():
                self.marks.setdefault(name, {}).update(marks_by_key(split, exposures))
            self.headline = compare_rows(split, rows, reference)
            self.comparisons += self.headline
            if without_one:
                self.left_out += compare_rows(split, {self.combined: whole, **without_one}, self.combined)

            untrained, held_out = {}, {}
            for name in met[self.combined]:
                untrained[name] = ~np.any([exposures[name].trained for exposures in met.values()], axis=0)
                held_out[name] = untrained[name] & ~np.any(
                    [exposures[name].chosen for exposures in met.values()], axis=0
                )
            for row in rows.values():
                row.results |= held_out_results(split, row.labelled(split), held_out, partial(score, split, row))
            self.is_finding = any(map(np.any, held_out.values()))
            masks = held_out if self.is_finding else untrained
            if any(map(np.any, masks.values())) and not all(map(np.all, masks.values())):
                parts = {
                    name: replace(row, answered={split: parts_of(row.labelled(split), masks)})
                    for name, row in rows.items()
                }
                count = int(sum(map(np.sum, masks.values())))
                self.headline = [
                    replace(comparison, is_held_out=self.is_finding, questions=count)
                    for comparison in compare_rows(split, parts, reference)
                ]

    def add_disagreements(
        self,
        rows: Mapping[str, Row],
        answers_of: Callable[[str, Row, Any], Sequence[Any]],
        differ: Callable[[Sequence[Any]], bool],
        case_of: Callable[[str, int, Mapping[str, Any], Mapping[str, Any]], dict[str, Any]],
        wrong_in: Callable[[str, Row, Any], Sequence[bool]],
    ) -> None:
        """Count the questions or pages whose answers `differ` between rows, and those that are `wrong_in` every row.

        A sample of each kind becomes cases.
        """
        datasets = [
            (split, dataset.name) for split in reversed(SPLITS) for dataset in rows[self.combined].answered[split]
        ]
        for split, name in datasets:
            answered = {model: twin for model in rows for twin in rows[model].answered[split] if twin.name == name}
            given = {model: answers_of(split, rows[model], dataset) for model, dataset in answered.items()}
            differing = [number for number, answers in enumerate(zip(*given.values(), strict=True)) if differ(answers)]
            wrong = [wrong_in(split, rows[model], dataset) for model, dataset in answered.items() if dataset.labelled]
            failed = np.flatnonzero(np.all(wrong, axis=0)).tolist() if wrong else []
            self.disagreements += len(differing)
            self.all_wrong += len(failed)
            room = max(MOST_CASES // len(datasets), 1)
            sample = set(evenly_spaced(failed, max(room // 3, room - len(differing), 1)))
            sample.update(evenly_spaced(sorted(set(differing) - sample), max(room - len(sample), 1)))
            for number in sorted(sample):
                answers = {model: given[model][number] for model in given}
                case = case_of(f"{SPLIT_TITLES[split].lower()}: {name}", number, answered, answers)
                self.cases.append(case | {"differ": differ(list(answers.values())), "all_wrong": number in failed})


def choose_reference(results: dict[str, dict[str, float]], baselines: Sequence[str], members: Sequence[str]) -> str:
    """The row that gains are measured from: the baseline, else the best member on the validation files."""
    return baselines[0] if baselines else max(members, key=lambda name: results[name].get("eval_f1", 0))


def row_names(
    members: Sequence[SavedRun], others: Sequence[SavedRun], baseline: bool, taken: Sequence[str]
) -> list[str]:
    """A name for each member, then for each other run. With `baseline`, the first of the others is marked so."""
    names = short_names([*members, *others], taken)
    if baseline:
        names[len(members)] += " (baseline)"
    return names
