"""Group DRO: weigh each training file by how badly the model does on it, so that the worst one improves most.

Sagawa and others, "Distributionally Robust Neural Networks for Group Shifts" (2020), Algorithm 1. With one training
file, as for an expert, it is plain training.

    python run_multidataset.py --idea recipes/ideas/group_dro.py --dro_step 0.01 ...
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from qa_experts.training.trainer import QuestionAnsweringTrainer
from torch import Tensor, nn


@dataclass
class Flags:
    dro_step: float = field(default=0.01, metadata={"help": "How fast weight moves to the files with a high loss."})


class Trainer(QuestionAnsweringTrainer):
    def setup(self) -> None:
        """What is kept on `self` is moved to the model's device, saved in each checkpoint, and resumed."""
        self.log_weights = torch.zeros(len(self.datasets))

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], **_: Any) -> Tensor:
        """The weighted sum of each file's mean loss in this batch."""
        losses = self.window_losses(self.read(model, inputs), inputs)  # (windows,)
        files = torch.arange(len(self.datasets), device=losses.device)
        is_from = inputs["dataset"] == files[:, None]  # (files, windows)
        means = (is_from * losses).sum(dim=1) / is_from.sum(dim=1).clamp(min=1)
        self.log_weights += self.flags.dro_step * means.detach()
        return (self.log_weights.softmax(dim=0) * means).sum()
