"""Put a teacher's soft labels on the student's windows, as the column `token_target` that the loss reads."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ..models.window_tables import Windows
from ..numerics import Floats
from ..postprocess.soft_labels import SoftLabel, on_window
from .sampling import trainable_questions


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
