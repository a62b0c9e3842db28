"""The losses: a small function for each, and the tables that --loss chooses from.

A loss is that of one window. It gets the window's logits and its columns, such as `start_position`, all without
padding, so a loss cannot depend on what else is in the batch. The `Trainer` takes the mean over a batch's windows.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from ..data.examples import AnswerType
from ..errors import InputError
from ..models.batching import Batch, take_windows


class WindowLogits(NamedTuple):
    """What a model gave for one window."""

    start: Tensor  # (tokens,)
    end: Tensor  # (tokens,)
    answer_type: Tensor | None  # (5,), for a page's candidate


Loss = Callable[[WindowLogits, Batch], Tensor]


def span_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-(log p_start(i) + log p_end(j)) / 2 for the gold span (i, j). Without one, both are the classification token."""
    start = functional.cross_entropy(logits.start, window["start_position"])
    end = functional.cross_entropy(logits.end, window["end_position"])
    return (start + end) / 2


def every_occurrence_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-log(sum of p_start(i) * p_end(j) over the window's gold spans (i, j)) / 2."""
    starts, ends = window["targets"][window["targets"][:, 0] >= 0].T
    return -(logits.start.log_softmax(dim=0)[starts] + logits.end.log_softmax(dim=0)[ends]).logsumexp(dim=0) / 2


def distillation_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-sum over tokens t of (q_start(t) log p_start(t) + q_end(t) log p_end(t)) / 2, for the target q.

    q is the teacher's, mixed with any gold answer. A validation window has only its gold answer.
    """
    if "token_target" not in window:
        return span_loss(logits, window)
    start = functional.cross_entropy(logits.start, window["token_target"][:, 0])
    end = functional.cross_entropy(logits.end, window["token_target"][:, 1])
    return (start + end) / 2


def span_and_type_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """QuesBELM's: -log p(type) - log p_start(i) - log p_end(j), the last two only if the window has the short span."""
    has_span = window["answer_type"] == AnswerType.SHORT
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"])
    return type_loss + has_span * 2 * span_loss(logits, window)


def whole_page_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """The paper's baseline: all three terms in every window, so one without an answer points at [CLS]."""
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"])
    return type_loss + 2 * span_loss(logits, window)


# The first of each table is the default.
QUESTION_LOSSES: dict[str, Loss] = {"span": span_loss, "every_occurrence": every_occurrence_loss}
PAGE_LOSSES: dict[str, Loss] = {"span_and_type": span_and_type_loss, "whole_page": whole_page_loss}
DISTILLATION_LOSSES: dict[str, Loss] = {"distillation": distillation_loss}


def choose_loss(name: str | None, losses: Mapping[str, Loss]) -> Loss:
    """The loss that --loss names in a table."""
    if name and name not in losses:
        raise InputError(f"--loss {name} is not a loss for this data. Choose from {', '.join(losses)}.")
    return losses[name or next(iter(losses))]


def usual_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """Whichever of the losses above fits the window's columns, for a `Trainer` that is given none."""
    if "targets" in window:
        return every_occurrence_loss(logits, window)
    return span_loss(logits, window) if logits.answer_type is None else span_and_type_loss(logits, window)


def window_losses(loss: Loss, spans: Tensor, types: Tensor | None, batch: Batch) -> Tensor:
    """(windows,) losses, from a padded batch and its logits."""
    losses = []
    for row, length in enumerate(batch["attention_mask"].sum(dim=1).tolist()):
        logits = WindowLogits(spans[row, :length, 0], spans[row, :length, 1], None if types is None else types[row])
        losses.append(loss(logits, take_windows(batch, row, length)))
    return torch.stack(losses)
