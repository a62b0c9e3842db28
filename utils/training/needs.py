"""What follows from a stage's flags alone: its steps, its validations, and the disk that it cannot do without."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from transformers import TrainingArguments

from ..errors import InputError
from ..files import free_disk, size_text
from ..models.adapters import has_adapter
from ..models.window_tables import Windows
from ..storage.saved_run import SPLITS
from .arguments import StageArguments, global_batch_size
from .sampling import MixtureSampler
from .stage import Run

if TYPE_CHECKING:
    from .pages import PageShards

LEAST_BYTES_A_TOKEN = 6  # Two offsets and two logits, once they are compressed.


def steps_of(training: TrainingArguments, epoch_windows: float) -> tuple[int, int]:
    """The steps of an epoch, and of all the training."""
    size = global_batch_size(training)
    an_epoch = math.ceil(epoch_windows / size)
    if not an_epoch:
        return 0, 0
    return an_epoch, training.max_steps if training.max_steps > 0 else math.ceil(an_epoch * training.num_train_epochs)


def times_in_training(training: TrainingArguments, what: str, epoch_windows: float) -> int:
    """How often training does "eval" or "save"."""
    strategy, interval = getattr(training, f"{what}_strategy"), getattr(training, f"{what}_steps")
    an_epoch, steps = steps_of(training, epoch_windows)
    if strategy == "no" or not steps:
        return 0
    if strategy == "epoch":
        return math.ceil(steps / an_epoch)
    return math.ceil(steps / (interval if interval >= 1 else math.ceil(interval * steps)))


def weight_bytes(model: Any, arguments: StageArguments, epoch_windows: float) -> tuple[int, int]:
    """The disk for the saved model, and for the most checkpoints that are there at once."""
    if not arguments.saves_model:
        return 0, 0
    training, trained = arguments.training, 4 * sum(each.numel() for each in model.parameters() if each.requires_grad)
    saved = trained if has_adapter(model) else 4 * model.num_parameters()
    # A new checkpoint is written before the oldest goes. It also has Adam's two moments of each trained weight.
    count = min(times_in_training(training, "save", epoch_windows), (training.save_total_limit or math.inf) + 1)
    return saved, int(count * (saved + (0 if training.save_only_model else 2 * trained)))


def check_disk(
    run: Run, model: Any, sampler: MixtureSampler | None, read: Mapping[str, "Sequence[Windows] | PageShards"]
) -> None:
    """Refuse to begin the work if the weights, the checkpoints and the logits of what is `read` cannot fit."""
    if not run.writes:
        return
    weights, checkpoints = weight_bytes(model, run.arguments, len(sampler or ()))
    logits = LEAST_BYTES_A_TOKEN * sum(_tokens(read[split]) for split in SPLITS)
    written = sum(path.stat().st_size for path in run.path.rglob("*") if path.is_file())
    needed, free = weights + checkpoints + logits - written, free_disk(run.path)
    if needed > free:
        advice = f" With --save_strategy no, it needs {size_text(checkpoints)} less but cannot be resumed."
        raise InputError(
            f"The stage needs at least {size_text(needed)} more in {run.directory.path}, and that disk has "
            f"{size_text(free)} free. Make room, or choose another --output_dir.{advice if checkpoints else ''}"
        )


def _tokens(datasets: "Sequence[Windows] | PageShards") -> int:
    """Of pages, which are not tokenised yet, the words stand in for them."""
    if isinstance(datasets, Sequence):
        return sum(int(windows.column("length").sum()) for windows in datasets)
    words = 0
    for page in (page for dataset in datasets.datasets for page in dataset):
        chosen = page.candidates[datasets.selection.of(page)]
        words += int((chosen[:, 1] - chosen[:, 0]).sum())
    return words
