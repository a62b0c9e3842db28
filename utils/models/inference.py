"""Run a model over windows, longest first, and regroup its logits by question. `Reader` does so by a `RunningModel`.

The model is any function from a batch to logits, such as `checkpoints.logits_function`, so nothing here needs torch.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.examples import AnswerType, Example, PageInput, QuestionSet
from ..errors import DivergedError, InputError
from ..numerics import Floats
from ..storage.logits import DatasetLogits, QuestionLogits, answer_log_odds
from .batching import Batch, Collator, plan_micro_batches
from .model_flags import WindowArguments
from .windows import PlainTokenizer, Windower, WindowList

if TYPE_CHECKING:
    from .window_tables import Windows

LogitsFunction = Callable[[Batch], tuple[Floats, Floats | None]]
"""From a batch to (windows, tokens, 2) start and end logits, and for pages (windows, 5) type logits."""
WindowOutput = tuple[Floats, Any]
"""A window's (length, 2) span logits, and its (5,) type logits or None."""


def inference_batches(windows: "Windows | WindowList", size: int, max_piece_tokens: int) -> list[list[int]]:
    """The windows' indices in batches of like length, cut into micro-batches if there is a limit."""
    lengths = windows.column("length")
    order = np.argsort(-lengths, kind="stable")
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    if not max_piece_tokens:
        return [batch.tolist() for batch in batches]
    return [
        batch[rows].tolist()
        for batch in batches
        for rows in plan_micro_batches(lengths[batch].tolist(), max_piece_tokens)
    ]


def window_outputs(
    logits_of: LogitsFunction,
    windows: "Windows | WindowList",
    batches: Iterable[list[int]],
    collate: Callable[[Any], Batch],
) -> Iterator[tuple[int, WindowOutput]]:
    """Each window's index and output, without its padding."""
    for indices in batches:
        rows = windows.take(indices)
        spans, types = logits_of(collate(rows))
        for number, row in enumerate(rows):
            yield indices[number], (spans[number, : row["length"]], None if types is None else types[number])


def check_logits(windows: Sequence[Floats]) -> None:
    """Refuse logits that are NaN or infinite."""
    if not all(np.isfinite(window).all() for window in windows):
        raise DivergedError(
            "The model gave logits that are not finite. Try --precision fp32, or train at a lower rate."
        )


def by_question(windows: "Windows | WindowList", outputs: dict[int, WindowOutput]) -> DatasetLogits:
    """The outputs as saved logits: those of the context tokens, and each window's null logits and normalisers."""
    logits, types = ([outputs[index][part] for index in range(len(windows))] for part in (0, 1))
    check_logits(logits)
    offsets = [flat.reshape(-1, 2) for flat in windows.column("offsets")]
    starts, nulls = windows.column("context_start"), windows.column("null_position")
    cuts = np.searchsorted(windows.column("example"), np.arange(len(windows.questions) + 1))
    rows = [
        QuestionLogits(
            sizes=np.array([len(offsets[i]) for i in indices], dtype=np.int32),
            offsets=np.concatenate([offsets[i] for i in indices]),
            logits=np.concatenate([logits[i][starts[i] : starts[i] + len(offsets[i])] for i in indices]),
            null_logits=np.stack([logits[i][nulls[i]] for i in indices]),
            log_normalizers=np.stack([np.logaddexp.reduce(logits[i]) for i in indices]),
            type_logits=None if types[0] is None else np.stack([types[i] for i in indices]),
        )
        for indices in map(range, cuts[:-1], cuts[1:])
    ]
    return DatasetLogits(windows.questions, rows)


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
