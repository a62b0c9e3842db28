"""What `Ensemble` and `Stack` have in common, and the rows of the tables in which either is compared."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..data.near_copies import SeenPassages
from ..errors import InputError
from ..storage.member_runs import short_names
from ..storage.saved_run import SPLITS, Lineage, SavedRun, open_definition, write_definition

FEW_SHOT, LEAKED, CHOSEN = "†", "‡", "§"
MARKS = {
    FEW_SHOT: "Not zero-shot: labelled questions of this domain were trained or chosen on.",
    LEAKED: "Too high: some of these passages, or near copies, were trained on.",
    CHOSEN: "Too high: some of these passages, or near copies, chose the checkpoint, or were fitted on.",
}
HELD_OUT = "_held_out"  # Ends the key of a score that counts only questions which the model has not met.

LOADERS = {"questions": "Ensemble", "pages": "Stack"}


class Exposure(NamedTuple):
    """What a model has met of one dataset. The masks have an entry for each question or page."""

    few_shot: bool
    trained: np.ndarray
    chosen: np.ndarray

    @property
    def marks(self) -> str:
        """The marks that the model's scores on this dataset get."""
        applies = {FEW_SHOT: self.few_shot, LEAKED: self.trained.any(), CHOSEN: self.chosen.any()}
        return "".join(mark for mark in applies if applies[mark])


def exposure(lineages: Sequence[Lineage], split: str, dataset: Any) -> Exposure:
    """What the models with these lineages have met of a dataset, which has a `name` and `passage_keys`."""
    same_domain, trained, chosen = False, *np.zeros((2, len(dataset.passage_keys)), dtype=bool)
    for lineage in lineages:
        same_domain |= lineage.few_shot or dataset.name.casefold() in map(str.casefold, lineage.datasets)
        trained |= (dataset.name if split == "predict" else f"eval/{dataset.name}") in lineage.overlaps
        trained |= lineage.trained.holds(dataset)
        chosen |= lineage.chosen.holds(dataset)
    return Exposure(same_domain and split == "predict", trained, chosen & ~trained)


def joined_marks(marks: Iterable[str]) -> str:
    """All the marks that any of these has."""
    found = "".join(marks)
    return "".join(mark for mark in MARKS if mark in found)


def marks_if_held_out(marks: str) -> str:
    """Which of a score's marks remain once the questions that the model has met are left out."""
    return "".join(mark for mark in marks if mark not in (LEAKED, CHOSEN))


def marks_by_key(split: str, exposures: Mapping[str, Exposure]) -> dict[str, str]:
    """The marks of each dataset and of all together, under the prefixes that their scores have."""
    marks = {f"{split}_{name}": met.marks for name, met in exposures.items()}
    return marks | {split: joined_marks(marks.values())}


def held_out_results(
    split: str, datasets: Sequence[Any], masks: Mapping[str, np.ndarray], score: Callable[[list[Any]], dict[str, float]]
) -> dict[str, float]:
    """The main figures of `score` on the questions in the `masks`. There are none if that is all of them."""
    if all(mask.all() for mask in masks.values()):
        return {}
    parts = parts_of(datasets, masks)
    prefixes = [split, *(f"{split}_{part.name}" for part in parts)]
    wanted = {
        f"{prefix}_{key}" for prefix in prefixes for key in ("samples", "f1", "exact_match", "long_f1", "short_f1")
    }
    figures = {f"{split}_samples": 0} | score(parts)
    return {key + HELD_OUT: value for key, value in figures.items() if key in wanted}


def parts_of(datasets: Sequence[Any], masks: Mapping[str, np.ndarray]) -> list[Any]:
    """What the masks leave of each dataset, if anything."""
    return [dataset.take(masks[dataset.name]) for dataset in datasets if masks[dataset.name].any()]


@dataclass(frozen=True, kw_only=True)
class Combiner(ABC):
    """Saved runs, with a method and its fitted numbers."""

    KIND: ClassVar[str]  # What it answers: "questions" or "pages".
    ROW: ClassVar[str]  # Its name in the tables.
    PLAIN: ClassVar[str]  # The method of one run alone.
    COMPARED_METHODS: ClassVar[Collection[str]]  # The methods that may get a row beside it, under their names.

    members: Sequence[SavedRun] = field(default=(), repr=False)
    # Splits scored with weights that were fitted on all validation data. After `load`, every split.
    splits_not_cross_validated: Sequence[str] = field(default=SPLITS, repr=False)

    @classmethod
    @abstractmethod
    def fit(cls, method: str, logits: Any, settings: Any = None) -> Self:
        """Fit the method's numbers and the thresholds on the validation files."""

    @abstractmethod
    def predict(self, logits: Any) -> "ModelAnswers":
        """Answer and score every dataset. Validation files that it was fitted on are cross-validated."""

    def in_members_order(self, logits: Any) -> Any:
        """The logits in the order that the fitted numbers have. Those of other models are refused."""
        wanted, given = ([run.model_key for run in runs] for runs in (self.members, logits.runs))
        if not wanted or wanted == given:
            return logits
        if sorted(wanted) != sorted(given):
            raise InputError(
                f"It was fitted on {', '.join(run.name for run in self.members)}, and these logits are from other "
                "models or other windows. Give those of the same runs, or fit it again."
            )
        numbers = {key: iter(np.flatnonzero(np.array(given) == key).tolist()) for key in given}
        return logits.only([next(numbers[key]) for key in wanted])

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write ensemble.json, after which `Reader` can answer with the directory."""
        write_definition(Path(directory), self.members, self.definition())

    @classmethod
    def load(cls, model: str | os.PathLike[str]) -> Self:
        """What `save` or a stage has written. A single model is a combination of one."""
        definition, members = open_definition(model)
        kind = members[0].kind
        if kind != cls.KIND:
            raise InputError(f"{model} answers {kind}, so load it with {LOADERS[kind]}.load, not {cls.__name__}.load.")
        return replace(cls.of(definition), members=members)

    @classmethod
    @abstractmethod
    def of(cls, definition: Mapping[str, Any]) -> Self:
        """Build it from what `definition` has returned."""

    @abstractmethod
    def definition(self) -> dict[str, Any]:
        """The method, weights and thresholds, as ensemble.json and a bundle have them."""

    @abstractmethod
    def score(self, split: str, datasets: Sequence[Any]) -> dict[str, float]:
        """The figures of some of its answers."""

    @abstractmethod
    def write(self, directory: Path, split: str, answers: "ModelAnswers") -> None:
        """Write a split's predictions, n-best lists and scores."""

    @abstractmethod
    def fit_and_predict(
        self, logits: Any, method: str | None = None, flags: Mapping[str, Any] | None = None
    ) -> "ModelAnswers":
        """Fit on these logits, and answer them. The method and the settings are its own, unless they are given."""

    def predict_run(self, logits: Any, run: SavedRun) -> "ModelAnswers":
        """The answers of a run that is no member, to the same questions."""
        return self.fit_and_predict(logits.of_others([run]), self.PLAIN)

    def without_each(self, logits: Any) -> list["ModelAnswers"]:
        """For each member of several, the answers of the others."""
        everyone = range(len(logits.runs)) if len(logits.runs) > 1 else range(0)
        return [
            self.fit_and_predict(logits.only([other for other in everyone if other != member])) for member in everyone
        ]


@dataclass
class ModelAnswers:
    """One row of the tables: what a `model` answered, as `AnsweredQuestions` or `AnsweredPages`, by split."""

    model: Any
    answered: Mapping[str, Sequence[Any]]
    results: dict[str, float]  # As in eval_results.json and predict_results.json.
    marks: dict[str, str] = field(default_factory=dict)  # Of those, by their prefix.

    def labelled(self, split: str) -> list[Any]:
        """The datasets of a split that are scored."""
        return [dataset for dataset in self.answered[split] if dataset.labelled]

    def exposures(self, split: str) -> dict[str, Exposure]:
        """What the model has met of each scored dataset of a split."""
        fitted = Lineage(
            chosen=SeenPassages.of(self.answered["eval"] if split in self.model.splits_not_cross_validated else [])
        )
        lineages = [fitted, *(member.lineage for member in self.model.members)]
        return {dataset.name: exposure(lineages, split, dataset) for dataset in self.labelled(split)}

    def results_of(self, split: str) -> dict[str, float]:
        """The figures of one split."""
        return {key: value for key, value in self.results.items() if key.startswith(f"{split}_")}

    def write(self, directory: Path) -> None:
        """Write the predictions, n-best lists and scores of each split."""
        for split in filter(self.answered.get, SPLITS):
            self.model.write(directory, split, self)


def hold_out(rows: Sequence[ModelAnswers], split: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Mark the rows' scores, and add their scores on the questions that none of them has met.

    Returns each dataset's mask of those questions, and the wider one of the questions that were not trained on.
    """
    met = [row.exposures(split) for row in rows]
    untrained = {name: ~np.any([own[name].trained for own in met], axis=0) for name in met[0]}
    held_out = {name: untrained[name] & ~np.any([own[name].chosen for own in met], axis=0) for name in met[0]}
    for row, own in zip(rows, met, strict=True):
        row.marks |= marks_by_key(split, own)
        row.results |= held_out_results(split, row.labelled(split), held_out, functools.partial(row.model.score, split))
    return held_out, untrained


@dataclass(frozen=True)
class Rows:
    """The rows that an evaluation-only stage compares, by their names."""

    compared: dict[str, ModelAnswers]  # Other runs, then the members, then other methods, and last the stage's own.
    without_one: dict[str, ModelAnswers]
    runs: dict[str, SavedRun]  # Of the rows that are runs.
    members: list[str]
    reference: str  # What gains are measured from: the baseline, or else the best member on the validation files.


def build_rows(
    answers: ModelAnswers,
    logits: Any,
    others: Sequence[SavedRun],
    has_baseline: bool,
    methods: Sequence[str] = (),
    trivial: Mapping[str, ModelAnswers] | None = None,
    own_name: str | None = None,
) -> Rows:
    """Set a combination's `answers` beside each member alone, other `methods`, and `others`: runs or combinations."""
    model, count = answers.model, len(logits.runs)
    own_name = own_name or model.ROW
    names = short_names([*logits.runs, *others], taken=[own_name, *model.COMPARED_METHODS, *(trivial or ())])
    if has_baseline:
        names[count] += " (baseline)"
    rows = dict(trivial or {})
    for name, other in zip(names[count:], others, strict=True):
        if not other.members:
            rows[name] = model.predict_run(logits, other)
        elif other.datasets["eval"] == logits.runs[0].datasets["eval"] and not other.flags.get("numbers"):
            # It is fitted again, so that it is cross-validated too.
            rows[name] = model.fit_and_predict(logits.of_others(other.members), other.flags["method"], other.flags)
        else:
            rows[name] = model.load(other.path).predict(logits.of_others(other.members))
    rows |= {names[member]: model.fit_and_predict(logits.only([member]), model.PLAIN) for member in range(count)}
    rows |= {method: model.fit_and_predict(logits, method) for method in methods} | {own_name: answers}
    without_one = {f"without {name}": row for name, row in zip(names, model.without_each(logits), strict=False)}
    best = max(names[:count], key=lambda name: rows[name].results.get("eval_f1", 0))
    runs = dict(zip(names[count:] + names[:count], [*others, *logits.runs], strict=True))
    return Rows(rows, without_one, runs, names[:count], names[count] if has_baseline else best)
