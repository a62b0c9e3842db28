"""The losses: a small function for each, and the tables that --loss chooses from.

A loss of your own is that of one window. It gets the window's logits and its columns, such as `start_position`, all
without padding, so it cannot depend on what else is in the batch. The `Trainer` takes the mean over a batch's windows.

The losses here are also marked `@batched`. They then get a whole batch at once, which a GPU needs: each tensor has a
row for each window, logits are -inf at padding, and the result has a loss for each window.

A loss that is a class, as `AdversarialLoss` is, also gets the hidden states, and may have weights of its own.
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
    """What a model gave for one window."""

    start: Tensor  # (tokens,)
    end: Tensor  # (tokens,)
    answer_type: Tensor | None  # (5,), for a page's candidate
    states: Any = None  # (tokens, hidden size) from the encoder's last layer, for a loss that is a class


Loss = Callable[[WindowLogits, Batch], Tensor]


BATCHED: set[object] = set()
Marked = TypeVar("Marked")


def batched(loss: Marked) -> Marked:
    """Mark a loss as one that is right for a padded batch too. Without the mark it is called for each window."""
    BATCHED.add(loss)
    return loss


@batched
def span_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-(log p_start(i) + log p_end(j)) / 2 for the gold span (i, j). Without one, both are the classification token."""
    start = functional.cross_entropy(logits.start, window["start_position"], reduction="none")
    end = functional.cross_entropy(logits.end, window["end_position"], reduction="none")
    return (start + end) / 2


@batched
def every_occurrence_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-log(sum of p_start(i) * p_end(j) over the window's gold spans (i, j)) / 2. A span of -1 is padding."""
    starts, ends = window["targets"].clamp(min=0).unbind(dim=-1)
    spans = logits.start.log_softmax(dim=-1).gather(-1, starts) + logits.end.log_softmax(dim=-1).gather(-1, ends)
    return -spans.masked_fill(window["targets"][..., 0] < 0, -torch.inf).logsumexp(dim=-1) / 2


@batched
def distillation_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """-sum over tokens t of (q_start(t) log p_start(t) + q_end(t) log p_end(t)) / 2, for the target q.

    q is the teacher's, mixed with any gold answer. A validation window has only its gold answer.
    """
    if "token_target" not in window:
        return span_loss(logits, window)
    log_p, q = torch.stack([logits.start, logits.end], dim=-1).log_softmax(dim=-2), window["token_target"]
    return -(q * log_p.masked_fill(q == 0, 0)).sum(dim=(-2, -1)) / 2


@batched
def span_and_type_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """QuesBELM's: -log p(type) - log p_start(i) - log p_end(j), the last two only if the window has the short span."""
    has_span = window["answer_type"] == AnswerType.SHORT
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"], reduction="none")
    return type_loss + has_span * 2 * span_loss(logits, window)


@batched
def whole_page_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """The paper's baseline: all three terms in every window, so one without an answer points at [CLS]."""
    type_loss = functional.cross_entropy(cast(Tensor, logits.answer_type), window["answer_type"], reduction="none")
    return type_loss + 2 * span_loss(logits, window)


@batched
def usual_loss(logits: WindowLogits, window: Batch) -> Tensor:
    """Whichever of the losses above fits the window's columns."""
    if "targets" in window:
        return every_occurrence_loss(logits, window)
    return distillation_loss(logits, window) if logits.answer_type is None else span_and_type_loss(logits, window)


@batched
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


def window_losses(
    loss: Loss, spans: Tensor, types: Tensor | None, batch: Batch, states: Tensor | None = None
) -> Tensor:
    """(windows,) losses, from a padded batch and what the model gave for it."""
    if loss in BATCHED or type(loss) in BATCHED:
        found = loss(WindowLogits(spans[..., 0], spans[..., 1], types, states), batch)
        if found.shape != spans.shape[:1]:
            raise InputError(
                "A loss that is marked @batched must give a loss for each window. Take the mark off yours."
            )
        return found
    losses = []
    for row, length in enumerate(lengths_of(batch)):
        own = None if types is None else types[row], None if states is None else states[row, :length]
        losses.append(
            loss(WindowLogits(spans[row, :length, 0], spans[row, :length, 1], *own), take_windows(batch, row, length))
        )
    return torch.stack(losses)
