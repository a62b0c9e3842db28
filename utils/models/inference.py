"""Run a model over windows, longest first, and regroup its logits by question.

The model is any function from a batch to logits, such as `checkpoints.logits_function`, so nothing here needs torch.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DivergedError
from ..numerics import Floats
from ..storage.logits import DatasetLogits, QuestionLogits
from .batching import Batch, plan_micro_batches
from .windows import WindowList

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
