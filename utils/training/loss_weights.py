"""Train the weights of a loss beside the model's. They are no part of the model, which stays a plain checkpoint."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model, save_model
from torch import nn
from transformers import TrainerCallback

from ..storage.run_files import LOSS_WEIGHTS


class LossWeights(TrainerCallback):
    """Does for a loss's weights what `Trainer` does for the model's. Their gradient is not clipped."""

    def __init__(self, loss: nn.Module, accelerator: Any) -> None:
        self.loss, self.accelerator = loss.to(accelerator.device), accelerator
        self.weights = [weight for weight in loss.parameters() if weight.requires_grad]

    def add_to(self, optimizer: Any) -> None:
        """Let the optimiser train them, at the loss's own `learning_rate` if it has one."""
        if self.weights:
            rate = getattr(self.loss, "learning_rate", optimizer.defaults["lr"])
            optimizer.add_param_group({"params": self.weights, "lr": rate})

    def on_pre_optimizer_step(self, args: Any, *_: Any, **__: Any) -> None:
        """Average their gradients over the processes."""
        for weight in self.weights if args.world_size > 1 else ():
            weight.grad = self.accelerator.reduce(
                torch.zeros_like(weight) if weight.grad is None else weight.grad, "mean"
            )

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.loss.zero_grad()

    def save(self, checkpoint: Path) -> None:
        save_model(self.loss, str(checkpoint / LOSS_WEIGHTS))

    def load(self, checkpoint: Path) -> None:
        load_model(self.loss, checkpoint / LOSS_WEIGHTS)
