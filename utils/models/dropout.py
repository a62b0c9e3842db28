"""Dropout for CPUs, where torch spends a 64-bit random number on each element, all on one thread."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

LEVELS = 2**16


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`functional.dropout` with four elements to a random number, so the rate is rounded to 1 / 65,536."""
    dropped = min(round(p * LEVELS), LEVELS - 1)
    if not training or not dropped:
        return input
    count = input.numel()
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)[:count]
    kept = (bits >= dropped - LEVELS // 2).view(torch.uint8).view(input.shape)
    return input * kept.to(input.dtype).mul_(LEVELS / (LEVELS - dropped))


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, dropout_p: float, scale: float | None
) -> Tensor:
    """Attention with the dropout above. On a CPU torch has no fused kernel for attention under dropout."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-1, -2)
    if attn_mask is not None:
        lowest = torch.finfo(scores.dtype).min  # Not -inf, which gives NaN in a row that is all padding.
        scores += torch.where(attn_mask, 0, lowest).to(scores.dtype) if attn_mask.dtype == torch.bool else attn_mask
    return dropout(scores.softmax(dim=-1), dropout_p) @ value


class CheapDropout(TorchFunctionMode):
    """While this is entered, any model's dropout is the one above."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and kwargs.get("dropout_p") and len(args) == 3:
            options = {name: kwargs.get(name) for name in ("attn_mask", "dropout_p", "scale")}
            if not any(value for name, value in kwargs.items() if name not in options):
                return attention(*args, **options)
        return func(*args, **kwargs)
