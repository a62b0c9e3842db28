"""R-Drop: read each batch twice, with other dropout masks, and pull the two predictions towards each other.

Liang and others, "R-Drop: Regularized Dropout for Neural Networks" (2021). With --dropout 0 it changes nothing.

    python run_multidataset.py --idea recipes/ideas/r_drop.py --r_drop_weight 1 ...
"""

from dataclasses import dataclass, field
from typing import Any

from qa_experts.training.trainer import QuestionAnsweringTrainer
from torch import Tensor, nn


@dataclass
class Flags:
    r_drop_weight: float = field(default=1.0, metadata={"help": "The weight of the two passes' divergence."})


def divergence(first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    """(KL(p, q) + KL(q, p)) / 2 over each window's tokens, as a mean over the windows."""
    # At padding the logits are -inf, whose difference would be NaN.
    log_p, log_q = (logits.log_softmax(dim=-1).masked_fill(mask == 0, 0) for logits in (first, second))
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(dim=-1).mean() / 2


class Trainer(QuestionAnsweringTrainer):
    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], **_: Any) -> Tensor:
        """The two passes' losses and their divergence, halved so that the loss keeps its usual size."""
        first_loss, first = super().compute_loss(model, inputs, return_outputs=True)
        second_loss, second = super().compute_loss(model, inputs, return_outputs=True)
        mask = inputs["attention_mask"]
        apart = (divergence(first.start, second.start, mask) + divergence(first.end, second.end, mask)) / 2
        return (first_loss + second_loss + self.flags.r_drop_weight * apart) / 2
