"""Train on augmented text: each window that the sampler draws is cut anew from its question's augmented example."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.examples import Example, digest
from ..errors import InputError
from ..models.window_tables import Windows
from ..models.windows import Windower

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Augmenter:
    """Applies an idea's `augment` to the training windows of these `datasets`."""

    augment: Callable[[Example, np.random.Generator, Any], Example]
    flags: Any
    datasets: Sequence[Windows]
    windower: Windower

    def __call__(self, row: Row, seed: int, epoch: int) -> Row:
        """The window that takes the place of `row` in this epoch.

        A window with the answer is replaced by one with the answer, and one without by one without. So an epoch keeps
        its length and its mix, however the text grows or shrinks.
        """
        if added := [name for name in row if name.startswith("token_") and name != "token_type_ids"]:
            raise InputError(f"The column {added[0]} is for the tokens of the unchanged text, so `augment` is refused.")
        windows = self.datasets[row["dataset"]]
        example = windows.questions.examples[row["example"]]
        random = np.random.default_rng([seed, epoch, int(digest([windows.questions.name, example.id]), 16)])
        changed = self.augment(example, random, self.flags)
        _check_spans(example, changed)

        cut = list(self.windower.windows([changed], [row["example"]]))
        alike = [new for new in cut if _has_answer(new) == _has_answer(row)]
        if not alike and _has_answer(row) and changed.spans:  # The answer has grown too long for any window.
            return row
        alike = alike or cut
        siblings = windows.take(windows.rows_of(np.array([row["example"]])).tolist())
        starts = [old["offsets"][:1] for old in siblings if _has_answer(old) == _has_answer(row)]
        # If the text has grown, a draw decides which of its windows are trained on in this epoch.
        order = random.permutation(len(alike)) if len(alike) != len(starts) else range(len(alike))
        new = alike[order[starts.index(row["offsets"][:1]) % len(alike)]]
        return {**row, **new}


def _has_answer(row: Row) -> bool:
    return row["start_position"] != row["null_position"]


def _check_spans(before: Example, after: Any) -> None:
    """Refuse an example whose spans no longer point at its answer. It would train on wrong labels."""
    if not isinstance(after, Example):
        raise InputError(f"`augment` must return an Example, and for {before.id} it gave {type(after).__name__}.")
    right = {*after.answers, *(before.context[start:end] for start, end in before.spans)}
    for start, end in after.spans:
        if after.context[start:end] not in right:
            raise InputError(
                f"After `augment`, the span of {before.id} covers {after.context[start:end]!r}, and not its answer. "
                "Change a context with qa_experts.data.examples.edit_context, which moves the spans along."
            )
