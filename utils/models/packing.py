"""Train on packed rows: several windows end to end, each with its own positions and blind to the others.

    padded   A A A A A A .        packed   A A A A A A .
             B B B . . . .                 B B B C C C C
             C C C C . . .

Only the inside of the encoder sees the rows. It takes padded windows and gives padded states, which are 0 at padding
either way, so no head or loss can tell whether a batch was packed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..numerics import Ints
from .batching import on_device_of

# The tests show that these get the loss and the gradients of padded windows. Other models are not packed.
PACKED_FAMILIES = ("albert", "bert", "distilbert", "modernbert", "roberta")
ALIGNMENT = 8  # Half-precision kernels want a multiple of this.
TOKEN_INPUTS = ("input_ids", "inputs_embeds", "token_type_ids")
STOCK_PACKAGES = ("torch", "transformers", "peft", __name__.partition(".")[0])


class Layout(NamedTuple):
    """Where a padded batch's tokens lie in packed rows, and the way back."""

    window: Tensor  # (rows, width): whose token a slot holds, or -1 if it is spare.
    position: Tensor  # (rows, width): which token of that window.
    slot: Tensor  # (windows, tokens): each token's slot in the rows laid end to end.
    mask_version: int  # torch counts a tensor's changes, so a mask that was edited since is noticed.


def plan_rows(lengths: Sequence[int], width: int) -> tuple[Ints, int]:
    """(where each window starts in the rows laid end to end, the number of rows).

    The longest window goes first, and each into the first row that has room.
    """
    starts, filled = np.zeros(len(lengths), dtype=np.int64), [0] * len(lengths)
    for window in np.argsort(lengths, kind="stable")[::-1]:
        row = next(row for row, used in enumerate(filled) if used + lengths[window] <= width)
        starts[window] = row * width + filled[row]
        filled[row] += lengths[window]
    return starts, sum(map(bool, filled))


def lay_out(mask: Tensor, lengths: Sequence[int], width: int) -> None:
    """Plan the rows for the batch that has this attention mask. The lengths are on the host, so nothing waits.

    The layout is kept on the mask itself. A batch that is made anew, say by joining two, has none and stays padded.
    """
    width = ALIGNMENT * math.ceil(max(width, *lengths) / ALIGNMENT)
    starts, count = plan_rows(lengths, width)
    is_token = np.arange(mask.shape[1]) < np.array(lengths)[:, None]
    slot = (starts[:, None] + np.arange(mask.shape[1])) * is_token
    window, position = np.full(count * width, -1), np.zeros(count * width, dtype=np.int64)
    window[slot[is_token]], position[slot[is_token]] = np.nonzero(is_token)
    rows = on_device_of(mask, np.stack([window, position])).view(2, count, width)
    vars(mask)["rows"] = Layout(rows[0], rows[1], on_device_of(mask, slot), mask._version)


def is_stock(part: nn.Module) -> bool:
    """Whether a model, or a part of one, runs no code of the user's: no class, hook or replaced `forward`."""
    for module in part.modules():
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        for code in [module.forward, *hooks]:
            if str(getattr(code, "__module__", "")).partition(".")[0] not in STOCK_PACKAGES:
                return False
    return True


class TrainingForward:
    """Stands in for an encoder's `forward`. In training it packs a batch that has a layout, and runs `compiled`."""

    def __init__(self, encoder: Any, compiled: Callable[..., Any] | None = None) -> None:
        self.encoder, self.run = encoder, compiled or type(encoder).forward

    def __call__(self, *words: Any, **inputs: Any) -> Any:
        if len(words) > 2 or not self.encoder.training:
            return type(self.encoder).forward(self.encoder, *words, **inputs)
        inputs |= dict(zip(["input_ids", "attention_mask"], words, strict=False))
        mask = inputs.get("attention_mask")
        if not isinstance(mask, Tensor) or mask.dim() != 2 or inputs.get("return_dict") is False:
            return self.run(self.encoder, **inputs)
        layout = vars(mask).get("rows")
        if not self._takes_blocks(inputs):
            layout = None
        elif layout is not None and layout.mask_version == mask._version:
            inputs |= self._packed(inputs, layout)
        else:  # Given only `mask`, transformers would ask the device whether any token is padding.
            layout, positions = None, torch.arange(mask.shape[1], device=mask.device)[None]
            inputs["attention_mask"] = self._attention(mask[:, None, :].bool().expand(-1, mask.shape[1], -1), positions)
        output = self.run(self.encoder, **inputs)

        def padded(states: Tensor) -> Tensor:
            if layout is not None:
                states = states.flatten(0, 1).index_select(0, layout.slot.flatten()).view(*mask.shape, -1)
            return states.masked_fill(mask[..., None] == 0, 0) if states.shape[:2] == mask.shape else states

        output.last_hidden_state = padded(output.last_hidden_state)
        if output.get("hidden_states"):
            output.hidden_states = tuple(map(padded, output.hidden_states))
        return output

    def _takes_blocks(self, inputs: dict[str, Any]) -> bool:
        """Whether the encoder takes positions and a mask as they are given here, and nobody looks inside it."""
        encoder, config = self.encoder, self.encoder.config
        return (
            config.model_type in PACKED_FAMILIES
            and config._attn_implementation == "sdpa"
            and type(encoder).__module__.startswith("transformers.")
            and getattr(encoder, "pooler", None) is None  # It would read each row's first token.
            and inputs.get("position_ids") is None
            and all(map(is_stock, encoder.children()))
        )

    def _packed(self, inputs: dict[str, Any], layout: Layout) -> dict[str, Any]:
        config, tokens = self.encoder.config, (layout.window.clamp(min=0), layout.position)
        rows = {name: inputs[name][tokens] for name in TOKEN_INPUTS if inputs.get(name) is not None}
        # A token that the mask hides is treated as a spare slot.
        window = layout.window.masked_fill(inputs["attention_mask"][tokens] == 0, -1)
        rows["attention_mask"] = self._attention(window[:, :, None] == window[:, None, :], layout.position)
        rows["position_ids"] = layout.position
        if config.model_type == "roberta":  # It counts only the tokens that are not <pad>, from after that one's id.
            ids = inputs.get("input_ids")
            counts = torch.ones_like(layout.slot) if ids is None else ids != config.pad_token_id
            rows["position_ids"] = (counts.cumsum(dim=1) * counts)[tokens] + config.pad_token_id
        return rows

    def _attention(self, sees: Tensor, positions: Tensor) -> Any:
        """The encoder's mask, from whether each token sees each other one: (rows, tokens, tokens)."""
        config = self.encoder.config
        if config.model_type != "modernbert":
            return sees[:, None]
        near = (positions[:, :, None] - positions[:, None, :]).abs() <= config.local_attention // 2
        return {"full_attention": sees[:, None], "sliding_attention": (sees & near)[:, None]}
