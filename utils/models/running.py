"""What `Reader` needs of a model, whether torch runs it (loaded_runs.py) or ONNX Runtime (bundles.py)."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.examples import AnswerType, Example, QuestionSet
from ..errors import InputError
from ..numerics import Floats
from ..pages.candidates import PageInput
from ..pages.probabilities import answer_log_odds
from ..storage.logits import DatasetLogits
from .batching import Collator
from .inference import LogitsFunction, by_question, window_outputs
from .model_flags import WindowArguments
from .tokenizing import PlainTokenizer
from .windows import Windower, WindowList


class AbandonedError(Exception):
    """Nobody waits for the answer any more."""


ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Once this event is set, a model that is at work in this context stops after its current batch."""


def _while_wanted(batches: Iterable[list[int]]) -> Iterator[list[int]]:
    for batch in batches:
        if (abandoned := ABANDONED.get()) and abandoned.is_set():
            raise AbandonedError
        yield batch


class RunningModel(ABC):
    """A model with its tokenizer, and the flags of the stage that it comes from."""

    path: Path
    fingerprint: str  # Of its weights.
    flags: dict[str, Any]
    window_settings: WindowArguments
    longest_window: int | None
    tokenizer: PlainTokenizer
    collator: Collator
    reads_pages: bool
    page_input: PageInput

    @abstractmethod
    def running(self) -> AbstractContextManager[LogitsFunction]:
        """The function from a batch to its logits, for as long as the block runs."""

    @abstractmethod
    def batches(self, windows: WindowList) -> list[list[int]]:
        """The windows' indices, in the batches that suit the hardware."""

    @abstractmethod
    def ranker(self, loaded: "dict[Path, RunningModel]") -> "RunningModel | None":
        """The model that chooses this one's candidates, if any. It is taken from `loaded`, or added there."""

    def windower(self, changes: Mapping[str, int] | None = None) -> Windower:
        """What cuts the model's windows. `changes` replace the run's window settings."""
        settings = replace(self.window_settings, **changes or {})
        if settings.max_seq_length > (self.longest_window or settings.max_seq_length):
            raise InputError(
                f"--max_seq_length {settings.max_seq_length} is more than the model can read: "
                f"at most {self.longest_window}."
            )
        return Windower(self.tokenizer, settings)

    def logits(self, examples: Sequence[Example], changes: Mapping[str, int] | None = None) -> DatasetLogits:
        """The model's logits for new questions."""
        rows = self.windower(changes).windows(examples, range(len(examples)))
        windows = WindowList(QuestionSet("questions", examples, labelled=False), list(rows))
        with self.running() as logits_of:
            outputs = window_outputs(logits_of, windows, _while_wanted(self.batches(windows)), self.collator.arrays)
            return by_question(windows, dict(outputs))

    def relevance(self, question: str, texts: Sequence[str]) -> Floats:
        """For a ranker: the log-odds that each text answers the question."""
        candidates = [Example("", question, text, answer_type=AnswerType.NONE) for text in texts]
        return np.array([answer_log_odds(row) for row in self.logits(candidates).rows])
