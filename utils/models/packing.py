"""Train on packed rows: several windows end to end, each with its own positions and blind to the others.

    padded   A A A A A A .        packed   A A A A A A .
             B B B . . . .                 B B B C C C C
             C C C C . . .

Only the encoder sees the rows. Its output is laid out as padded windows again, so heads and losses stay as they are.
The layout is planned on the host, from lengths that never were on the device, so nothing waits for that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from ..numerics import Ints
from .batching import on_device_of
from .layers import encoder_of
from .page_model import HEAD

# The tests show that these get the loss and the gradients of padded windows. Other models are not packed.
PACKED_FAMILIES = ("albert", "bert", "distilbert", "modernbert", "roberta")
WIDEST_ROW = 512  # Attention takes time for every pair of tokens in a row, also where the mask hides them.
ALIGNMENT = 8  # Half-precision kernels want a multiple of this.


def can_pack(model: Any) -> bool:
    """Whether the model takes positions and a mask of blocks as they are given here."""
    return model.config.model_type in PACKED_FAMILIES and model.config._attn_implementation == "sdpa"


def plan_rows(lengths: Sequence[int]) -> tuple[Ints, int, int]:
    """(where each window starts in the rows laid end to end, the number of rows, their width).

    For each number of rows, the longest window goes into the emptiest row. The plan with the fewest tokens wins.
    """
    order, widest, plans = np.argsort(lengths, kind="stable")[::-1].tolist(), max(WIDEST_ROW, *lengths), []
    for count in range(math.ceil(sum(lengths) / widest), len(lengths) + 1):
        filled, places = [0] * count, np.zeros((len(lengths), 2), dtype=np.int64)
        for window in order:
            row = filled.index(min(filled))
            places[window] = row, filled[row]
            filled[row] += lengths[window]
        if max(filled) <= widest:
            width = ALIGNMENT * math.ceil(max(filled) / ALIGNMENT)
            plans.append((places[:, 0] * width + places[:, 1], count, width))
        if max(filled) == max(lengths):  # More rows cannot be narrower.
            break
    return min(reversed(plans), key=lambda plan: plan[1] * plan[2])


@contextmanager
def packed(model: Any, lengths: Sequence[int]) -> Iterator[None]:
    """While the block runs, the model's encoder packs the padded windows that it is given, which have these lengths."""
    config, (starts, count, width) = model.config, plan_rows(lengths)
    window = np.repeat(np.arange(len(lengths)), lengths)
    position = np.arange(len(window)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    # For each slot of the rows: its window's number from 1, or 0 if it is spare; and its position in that window.
    slots = np.zeros((2, count * width), dtype=np.int64)
    slots[:, starts[window] + position] = window + 1, position
    padded_width = 0

    def pack(encoder: Any, words: tuple[Tensor, ...], inputs: dict[str, Any]) -> tuple[tuple[()], dict[str, Any]]:
        nonlocal padded_width
        inputs = inputs | dict(zip(["input_ids"], words, strict=False))
        padded_width = inputs["input_ids"].shape[1]
        numbers, positions = on_device_of(inputs["input_ids"], slots).view(2, count, width)
        for name in ("input_ids", "token_type_ids"):
            if inputs.get(name) is not None:
                inputs[name] = inputs[name][(numbers - 1).clamp(min=0), positions]
        mask: Any = (numbers[:, :, None] == numbers[:, None, :])[:, None]
        if config.model_type == "modernbert":  # Most of its layers see only the tokens nearby.
            near = (positions[:, :, None] - positions[:, None, :]).abs() <= config.local_attention // 2
            mask = {"full_attention": mask, "sliding_attention": mask & near[:, None]}
        first = config.pad_token_id + 1 if config.model_type == "roberta" else 0
        return (), inputs | {"attention_mask": mask, "position_ids": positions + first}

    def unpack(encoder: Any, words: Any, output: Any) -> Any:
        index = np.minimum(starts[:, None] + np.arange(padded_width), count * width - 1)  # Padding gets any state.
        taken = on_device_of(output.last_hidden_state, index.ravel())

        def padded(rows: Tensor) -> Tensor:
            return rows.flatten(0, 1).index_select(0, taken).view(*index.shape, -1)

        output.last_hidden_state = padded(output.last_hidden_state)
        if output.hidden_states:  # Our answer-type head reads only the last, and a head of your own may read any.
            lower = () if hasattr(model, HEAD) else map(padded, output.hidden_states[:-1])
            output.hidden_states = (*lower, output.last_hidden_state)
        return output

    encoder = encoder_of(model)  # Any other hook on it sees padded windows, since these two lie nearest.
    with encoder.register_forward_pre_hook(pack, with_kwargs=True), encoder.register_forward_hook(unpack, prepend=True):
        yield
