"""The part of our `Trainer` that saves and reloads checkpoints."""

import copy
import shutil
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from transformers import Trainer, TrainingArguments

from ..models.adapters import has_adapter, save_adapter
from ..models.batching import Collator
from ..models.checkpoints import check_finite, logits_function, restore_weights
from ..models.inference import check_logits
from ..storage.run_files import checkpoints_in, remove_checkpoint, weight_files

# What the stock Trainer is not left to do.
TAKEN_OVER = {
    "save_total_limit": None,  # It would delete any folder named checkpoint-*.
    "push_to_hub": False,  # It would upload the whole directory, whose saved logits hold the data's text.
    "logging_nan_inf_filter": False,  # It would wait for the device in every step, only to hide a loss of NaN.
    "hub_token": None,  # It would be saved in training_args.bin.
    "bf16_full_eval": False,  # These two would leave the model on the CPU. --precision stands in for them.
    "fp16_full_eval": False,
    "dataloader_num_workers": 0,  # A worker that dies of SIGTERM would break the checkpoint being saved.
    "dataloader_persistent_workers": False,
    "dataloader_prefetch_factor": None,
    "torch_compile": False,  # Only the encoder is compiled, whose packed rows have few shapes.
    "torch_compile_backend": None,
    "torch_compile_mode": None,
}


class SavingTrainer(Trainer):
    """Saves only finite weights, reloads all of them or fails, and removes only its own checkpoints."""

    model: Any
    collator: Collator  # For windows that are scored. A user may wrap `data_collator`, which only training uses.

    def __init__(self, *, args: TrainingArguments, **kwargs: Any) -> None:
        self._checkpoints_kept, args = args.save_total_limit, copy.copy(args)
        vars(args).update(TAKEN_OVER)
        if args.device.type == "cuda" and args.dataloader_pin_memory:  # The host need not wait for a batch's copy.
            args.accelerator_config = replace(cast(Any, args.accelerator_config), non_blocking=True)
        super().__init__(args=args, **kwargs)

    def save_final_model(self) -> None:
        """Save the model to the output directory, unless its weights have grown so large that it gives no logits."""
        if self.train_dataset is not None:
            window = self.collator.arrays([self.train_dataset[0]])
            spans, _ = logits_function(self.model.eval(), self.args.device)(window)
            check_logits([spans[window["attention_mask"] > 0]])
        self.save_model(_internal_call=True)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log to standard error. Standard output is for results."""
        with redirect_stdout(sys.stderr):
            super().log(logs, start_time)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if not self.args.should_save:
            return
        folder = Path(output_dir or str(self.args.output_dir))
        check_finite(self.model, f"step {self.state.global_step}")
        if has_adapter(self.model):  # Its tokenizer is the base's.
            save_adapter(self.model, folder)
        else:
            self.model.save_pretrained(folder, state_dict=state_dict, save_original_format=False)
            if self.processing_class is not None:
                self.processing_class.save_pretrained(folder)
        torch.save(self.args, folder / "training_args.bin")
        for weights in weight_files(folder):  # safetensors would keep them from other users, whatever the umask.
            shutil.copymode(folder / "training_args.bin", weights)

    def _save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        super()._save_checkpoint(*arguments, **options)
        self._remove_old_checkpoints(keep_newest=True)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        restore_weights(self.model, Path(resume_from_checkpoint))

    def _load_scaler(self, checkpoint: str | None) -> None:
        if self.accelerator.scaler:  # The checkpoint may be from a device that used fp16, where this one does not.
            super()._load_scaler(checkpoint)

    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        restore_weights(self.model, Path(str(self.state.best_model_checkpoint)))
        self._remove_old_checkpoints(keep_newest=self._checkpoints_kept != 1)

    def _remove_old_checkpoints(self, keep_newest: bool) -> None:
        """Keep the best, and then the newest, up to --save_total_limit."""
        if not self.args.should_save or (self._checkpoints_kept or 0) < 1:
            return
        best = Path(self.state.best_model_checkpoint or "").name
        newest_first = checkpoints_in(Path(str(self.args.output_dir)))[::-1]
        folders = sorted(newest_first, key=lambda path: path.name != best)
        for folder in folders[max(self._checkpoints_kept or 0, keep_newest + bool(best)) :]:
            remove_checkpoint(folder)
