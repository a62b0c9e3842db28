"""A teacher for run_distill.py: a run, an ensemble or a Hub model, whose logits are computed once and kept."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from filelock import FileLock

from ..data.examples import Example, QuestionSet, digest
from ..errors import InputError, logger
from ..files import cache_folder
from ..models.loaded_runs import LoadedRun, Runtime
from ..postprocess.ensemble import Ensemble
from ..postprocess.soft_labels import SoftLabel, soft_label
from ..storage.definitions import kind_of
from ..storage.logits import LOGITS_FILE, QuestionLogits, read_logits, write_logits
from ..storage.saved_run import SPLITS, SavedRun

QUESTIONS_A_SHARD = 500  # A stopped run loses at most this many.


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
