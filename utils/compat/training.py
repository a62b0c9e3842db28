"""Functions of version 0.1 that run or train a model, and whose code has gone or changed its shape."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..models import inference
from ..models.batching import Batch
from ..models.checkpoints import logits_function
from ..models.window_tables import Windows
from ..storage.weights import weights_fingerprint
from ..training.losses import usual_loss, window_losses
from ..training.resuming import StopOnSigterm, find_progress, save_trained
from ..training.trainer import QuestionAnsweringTrainer


def summed_loss(spans: Tensor, types: Tensor | None, batch: Batch) -> Tensor:
    """The sum of the windows' losses. Padding has the logit -inf."""
    whole = {"attention_mask": torch.ones(spans.shape[:2], dtype=torch.long)}
    return window_losses(usual_loss, spans, types, whole | batch).sum()


def window_outputs(
    model: nn.Module, windows: Windows, batches: Sequence[list[int]], collate: Callable[[Any], Batch]
) -> Iterator[tuple[int, inference.WindowOutput]]:
    """Each window's index and output. `collate` puts a batch on the model's device."""
    return inference.window_outputs(logits_function(model, None), windows, batches, collate)


def train(trainer: QuestionAnsweringTrainer, directory: Path) -> str:
    """Train, or go on from where an earlier attempt stopped. Returns the fingerprint of the weights saved."""
    progress = find_progress(trainer.model, trainer.args, directory)
    if progress.is_saved:
        return weights_fingerprint(directory) if trainer.is_world_process_zero() else ""
    with StopOnSigterm(trainer).listening():
        if progress.final_state:
            trainer.state = progress.final_state
        else:
            trainer.train(resume_from_checkpoint=progress.last_checkpoint)
        return save_trained(trainer, directory)
