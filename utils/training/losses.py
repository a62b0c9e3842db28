"""The losses: a small function for each, and the tables that --loss chooses from.

A loss of your own is that of one window. It gets the window's logits and its columns, such as `start_position`, all
without padding, so it cannot depend on what else is in the batch. The `Trainer` takes the mean over a batch's windows.

A loss that is marked `@batched` gets the whole batch at once, which a GPU needs: each tensor has a row for each window,
logits are -inf at padding, and the result has a loss for each window. A loss that is a class may have weights.

The losses here are also marked `@separable`: no window's loss depends on another window, so a batch may be run in
parts. **If you edit one so that this no longer holds, take that mark off.**
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.examples import AnswerType
from ..errors import InputError
from ..models.batching import Batch, lengths_of, take_windows


class WindowLogits(NamedTuple):
    """What a model gave for one window. For a batch, each tensor has a row for each window."""

    start: Tensor  # (tokens,)
    end: Tensor  # (tokens,)
    answer_type: Tensor | None  # (5,), for a page's candidate
    states: Any = None  # (tokens, hidden size) from the encoder's last layer, in training
    loss: Tensor | None = None  # A term for the whole batch, if the model has returned one


Loss = Callable[[WindowLogits, Batch], Tensor]


BATCHED: set[object] = set()
SEPARABLE: set[object] = set()
Marked = TypeVar("Marked")


def batched(loss: Marked) -> Marked:
    """Mark a loss as one that is right for a padded batch too. Without the mark it is called for each window."""
    BATCHED.add(loss)
    return loss


def separable(loss: Marked) -> Marked:
    """Promise that a loss treats each window on its own, and keeps no state. Only then is a batch run in parts."""
    SEPARABLE.add(loss)
    return loss


def has_mark(loss: object, marks: set[object]) -> bool:
    """Whether a loss, or the class that it was built from, is among the BATCHED or the SEPARABLE ones."""
    return loss in marks or type(loss) in marks


@batched
@separable
def span_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-(log p_start(i) + log p_end(j)) / 2 for the gold span (i, j). Without one, both are the classification token."""
    start = functional.cross_entropy(logits.start, window["start_position"], reduction="none")
    end = functional.cross_entropy(logits.end, window["end_position"], reduction="none")
    return (start + end) / 2


@batched
@separable
def every_occurrence_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-log(sum of p_start(i) * p_end(j) over the window's gold spans (i, j)) / 2. A span of -1 is padding."""
    starts, ends = window["targets"].clamp(min=0).unbind(dim=-1)
    spans = logits.start.log_softmax(dim=-1).gather(-1, starts) + logits.end.log_softmax(dim=-1).gather(-1, ends)
    return -spans.masked_fill(window["targets"][..., 0] < 0, -torch.inf).logsumexp(dim=-1) / 2


@batched
@separable
def distillation_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-sum over tokens t of (q_start(t) log p_start(t) + q_end(t) log p_end(t)) / 2, for the target q.

    q is the teacher's, mixed with any gold answer. A validation window has only its gold answer.
    """
    if "token_target" not in window:
        return span_loss(logits, window)
    log_p, q = torch.stack([logits.start, logits.end], dim=-1).log_softmax(dim=-2), window["token_target"]
    return -(q * log_p.masked_fill(q == 0, 0)).sum(dim=(-2, -1)) / 2


@batched
@separable
def span_and_type_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """QuesBELM's: -log p(type) - log p_start(i) - log p_end(j), the last two only if the window has the short span."""
    has_span = window["answer_type"] == AnswerType.SHORT
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"], reduction="none")
    return type_loss + has_span * 2 * span_loss(logits, window)


@batched
@separable
def whole_page_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """The paper's baseline: all three terms in every window, so one without an answer points at [CLS]."""
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"], reduction="none")
    return type_loss + 2 * span_loss(logits, window)


@batched
@separable
def usual_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """Whichever of the losses above fits the window's columns."""
    if "targets" in window:
        return every_occurrence_loss(logits, window)
    return distillation_loss(logits, window) if logits.answer_type is None else span_and_type_loss(logits, window)


@batched
@separable
class AdversarialLoss(nn.Module):
    """The usual loss, and that of a discriminator which tells a window's dataset from its first token's state.

    The encoder gets the discriminator's gradient reversed, so it learns to hide the domain (Ganin and Lempitsky).
    """

    learning_rate = 1e-3  # Of these weights, which start from nothing.
    strength = 0.1  # Of the reversed gradient.

    def __init__(self, config: Any, datasets: int) -> None:
        super().__init__()
        if datasets < 2:
            raise InputError("--loss adversarial tells datasets apart, so it needs two or more training files.")
        self.discriminator = nn.Sequential(nn.Linear(config.hidden_size, 128), nn.ReLU(), nn.Linear(128, datasets))

    def forward(self, logits: WindowLogits, window: Batch) -> Tensor:
        first = logits.states[..., 0, :]
        reversed_first = first.detach() - self.strength * (first - first.detach())  # It has the value of `first`.
        domain_loss = functional.cross_entropy(self.discriminator(reversed_first), window["dataset"], reduction="none")
        return usual_loss(logits, window) + domain_loss


# The first of each table is the default. A class is built with the model's config and the number of training files.
LossTable = dict[str, Loss | type[nn.Module]]
QUESTION_LOSSES: LossTable = {
    "span": span_loss,
    "every_occurrence": every_occurrence_loss,
    "adversarial": AdversarialLoss,
}
PAGE_LOSSES: LossTable = {"span_and_type": span_and_type_loss, "whole_page": whole_page_loss}
DISTILLATION_LOSSES: LossTable = {"distillation": distillation_loss, "adversarial": AdversarialLoss}


def choose_loss(name: str | None, losses: LossTable, config: Any, datasets: int) -> Loss:
    """The loss that --loss names in a table."""
    if name and name not in losses:
        raise InputError(f"--loss {name} is not a loss for this data. Choose from {', '.join(losses)}.")
    loss = losses[name or next(iter(losses))]
    if not isinstance(loss, type):
        return loss
    return loss(config, datasets) if datasets else usual_loss


def window_losses(loss: Loss, logits: WindowLogits, batch: Batch) -> Tensor:
    """(windows,) losses, from a padded batch and what the model gave for it."""
    if has_mark(loss, BATCHED):
        found = loss(logits, batch)
        if found.shape != logits.start.shape[:1]:
            raise InputError(
                "A loss that is marked @batched must give a loss for each window. Take the mark off yours."
            )
        return found
    losses = []
    for row, length in enumerate(lengths_of(batch)):
        own = WindowLogits(
            logits.start[row, :length],
            logits.end[row, :length],
            None if logits.answer_type is None else logits.answer_type[row],
            None if logits.states is None else logits.states[row, :length],
        )
        losses.append(loss(own, take_windows(batch, row, length)))
    return torch.stack(losses)
