"""Reptile: take a few steps on one training file, keep only a part of that move, and turn to the next file.

Nichol, Achiam and Schulman, "On First-Order Meta-Learning Algorithms" (2018), in its serial form.

    python run_multidataset.py --idea recipes/ideas/reptile.py --inner_steps 5 --outer_rate 1 ...
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from qa_experts.training.trainer import QuestionAnsweringTrainer
from transformers import TrainerCallback


@dataclass
class Flags:
    inner_steps: int = field(default=5, metadata={"help": "Steps on one training file."})
    outer_rate: float = field(default=1.0, metadata={"help": "The part of their move that is kept. It falls to 0."})


class OuterStep(TrainerCallback):
    """Its attributes are saved in each checkpoint, and resumed."""

    def __init__(self, flags: Flags, weights: list[torch.nn.Parameter]) -> None:
        self.flags, self.weights, self.anchors = flags, weights, [weight.detach().clone() for weight in weights]

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.steps = 0

    @torch.no_grad()
    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.steps += 1
        if self.steps % self.flags.inner_steps == 0 or state.epoch.is_integer() or state.global_step == state.max_steps:
            rate = self.flags.outer_rate * (1 - max(state.global_step - self.flags.inner_steps, 0) / state.max_steps)
            for weight, anchor in zip(self.weights, self.anchors, strict=True):
                weight.copy_(anchor.lerp_(weight, rate))


class Trainer(QuestionAnsweringTrainer):
    def setup(self) -> None:
        self.add_callback(OuterStep(self.flags, [weight for weight in self.model.parameters() if weight.requires_grad]))

    def order(self, rows: np.ndarray) -> np.ndarray:
        """The epoch holds the files in turn. Sort each round by file, so that one's steps follow each other."""
        size = self.get_total_train_batch_size(self.args) * self.flags.inner_steps * len(self.datasets)
        files = np.array(self.train_dataset["dataset"][:])[rows]
        return rows[np.lexsort([files, np.arange(len(rows)) // size])]
