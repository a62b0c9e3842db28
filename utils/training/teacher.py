"""A teacher for run_distill.py: its logits, which are computed once, as soft labels on the student's windows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock

from ..data.examples import Example, QuestionSet, digest
from ..errors import InputError, logger
from ..files import cache_folder
from ..models.loaded_runs import LoadedRun, Runtime
from ..models.window_tables import Windows
from ..numerics import Floats, Ints, log_sum_exp, sigmoid, softmax
from ..postprocess.combining import SUMMING_METHODS, Combination
from ..postprocess.decoding import DecodingArguments
from ..postprocess.ensemble import Ensemble
from ..storage.logits import LOGITS_FILE, QuestionLogits, read_logits, write_logits
from ..storage.saved_run import SPLITS, SavedRun, kind_of
from .sampling import trainable_questions

QUESTIONS_A_SHARD = 500  # A stopped run loses at most this many.


class SoftLabel(NamedTuple):
    """One question's distributions over N positions. What a column lacks to 1 is the chance of no answer."""

    characters: Ints  # (N, 2) each position's first and last character
    probabilities: Floats  # (N, 2) that the answer starts there, and that it ends there


def soft_label(
    rows: Sequence[QuestionLogits],
    combination: Combination,
    decoding: DecodingArguments,
    temperature: float,
    threshold: float | None,
) -> SoftLabel:
    """The softmax over the whole context of the teacher's scores. With a no-answer `threshold`, it may abstain."""
    experts, scores, null = combination.combine(rows, decoding)
    # A product of E experts is E times as sure as one of them. Its geometric mean has the same answer.
    temperature *= len(rows) if combination.method in SUMMING_METHODS else 1
    # A token that two windows share counts once, with its better score.
    ranges, position = np.unique(experts.offsets[experts.real], axis=0, return_inverse=True)
    if not len(ranges):
        return SoftLabel(ranges, np.zeros((0, 2)))
    best = np.full((len(ranges), 2), -np.inf)
    np.maximum.at(best, position.ravel(), scores[experts.real] / temperature)
    # A span's score is the sum of two logits, so the margin is halved.
    has_answer = (
        1.0 if threshold is None else sigmoid((log_sum_exp(best, 0).sum() - (null - threshold) / temperature) / 2)
    )
    return SoftLabel(ranges - [0, 1], has_answer * softmax(best, axis=0))


def on_window(label: SoftLabel, offsets: Ints) -> Floats:
    """(tokens, 2): the probabilities that fall on a window's context tokens, whose ranges are `offsets`."""
    real, target = np.flatnonzero(offsets[:, 0] < offsets[:, 1]), np.zeros((len(offsets), 2))
    if not len(real):
        return target
    (starts, ends), (firsts, lasts) = offsets[real].T, label.characters.T
    tokens = np.searchsorted(ends, firsts, side="right"), np.searchsorted(starts, lasts, side="right") - 1
    for side, character in enumerate((firsts, lasts)):
        inside = (starts[0] <= character) & (character < ends[-1])
        np.add.at(target[:, side], real[tokens[side][inside]], label.probabilities[inside, side])
    return target


class Teacher:
    """Gives soft labels for questions, as `Reader` would score them."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        if not name:
            raise InputError("--teacher is needed: a run, the output of run_ensemble.py, or a model on the Hub.")
        if kind_of(name) == "pages":
            raise InputError(f"{name} reads Natural Questions pages. A teacher must answer plain questions.")
        self.ensemble = Ensemble.load(name).pruned()
        self.members = [_Member(member, runtime) for member in self.ensemble.members]
        numbers = [
            self.ensemble.combination.definition(),
            self.ensemble.decoding.window_scores,
            self.ensemble.threshold,
        ]
        self.fingerprint = digest([[member.fingerprint for member in self.members], numbers])

    @property
    def names(self) -> list[str]:
        """The members' directories or Hub ids."""
        return [member.source.name for member in self.members]

    def soft_labels(self, questions: QuestionSet, temperature: float, rebuild: bool = False) -> Iterator[SoftLabel]:
        """A label for each question. "No answer" has a share only where the dataset allows it."""
        combination, threshold = self.ensemble.combination, self.ensemble.threshold if questions.may_abstain else None
        for first in range(0, len(questions), QUESTIONS_A_SHARD):
            shard = questions.examples[first : first + QUESTIONS_A_SHARD]
            logits = [member.logits(shard, rebuild) for member in self.members]
            for number, example in enumerate(shard):
                rows = [logits[expert][number] for expert in combination.chosen(example, len(logits))]
                yield soft_label(rows, combination, self.ensemble.decoding, temperature, threshold)

    def unload(self) -> None:
        """Free the models and the logits, which training does not need."""
        self.members = []


class _Member:
    """One model's logits: those that its run has saved, else those in the cache, else new ones."""

    def __init__(self, source: SavedRun, runtime: Runtime) -> None:
        self.source, self.runtime = source, runtime
        source.check_weights_beside()
        self.fingerprint = source.fingerprint or self._model.fingerprint

    @cached_property
    def _model(self) -> LoadedRun:
        return LoadedRun(self.source, self.runtime)

    @cached_property
    def _saved(self) -> dict[tuple[str, str], QuestionLogits]:
        rows: dict[tuple[str, str], QuestionLogits] = {}
        for split in SPLITS:
            for name in self.source.datasets.get(split, ()):
                if (self.source.path / split / name / LOGITS_FILE).exists():
                    saved = self.source.read(split, name)
                    rows |= dict(zip(map(_key, saved.questions.examples), saved.rows, strict=True))
        return rows

    def logits(self, examples: Sequence[Example], rebuild: bool) -> list[QuestionLogits]:
        if all(_key(example) in self._saved for example in examples):
            return [self._saved[_key(example)] for example in examples]
        key = digest([self.fingerprint, self.runtime.precision, *map(_key, examples)])
        path = cache_folder(self.runtime.cache_dir, "teachers") / f"{key}.parquet"
        with FileLock(path.with_suffix(".lock")):  # Of several processes, one computes and the others read.
            if path.exists() and not rebuild:
                with suppress(InputError):
                    return list(read_logits(path).rows)
            logger.info(f"{self.source.name} reads {len(examples):,} questions.")
            computed = self._model.logits(examples)
            write_logits(path, replace(computed, weights_fingerprint=self._model.checkpoint.fingerprint))
        return list(computed.rows)


def _key(example: Example) -> tuple[str, str]:
    return example.question, example.context


def with_targets(windows: Windows, labels: Iterable[SoftLabel], gold_weight: float) -> Windows:
    """Each window's target: the teacher's probabilities, mixed with the gold answer if the question has one.

    As with a gold answer, whatever lies outside the window goes to the classification token.
    """
    names = ("example", "length", "context_start", "offsets", "null_position", "start_position", "end_position")
    question, lengths, context_starts, offsets, nulls, starts, ends = map(windows.column, names)
    cuts = np.searchsorted(question, np.arange(len(windows.questions) + 1))
    has_gold = trainable_questions(windows) & windows.questions.labelled
    targets: list[Floats] = []
    is_required = np.zeros(len(windows), dtype=bool)
    for number, label in enumerate(labels):
        rows = range(cuts[number], cuts[number + 1])
        for row in rows:
            target, taught = (
                np.zeros((lengths[row], 2), dtype=np.float32),
                on_window(label, offsets[row].reshape(-1, 2)),
            )
            target[context_starts[row] : context_starts[row] + len(taught)] = taught
            target[nulls[row]] = np.maximum(1 - taught.sum(axis=0), 0)
            if has_gold[number]:
                target *= 1 - gold_weight
                target[[starts[row], ends[row]], [0, 1]] += gold_weight
            targets.append(target)
        # These count as the windows with the answer, which --empty_window_rate does not thin.
        held = np.array([1 - targets[row][nulls[row]].mean() for row in rows])
        is_required[rows] = (held > 0.5) | (np.arange(len(held)) == held.argmax())

    pairs = pa.FixedSizeListArray.from_arrays(pa.array(np.concatenate(targets).ravel()), 2)
    by_window = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), pairs)
    return windows.with_column("is_required", is_required).with_column("token_target", by_window)
