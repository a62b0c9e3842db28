"""The parts of our `Trainer` that save and reload checkpoints, and look after a user's own weights and state."""

import copy
import inspect
import math
import re
import shutil
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_model
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback, TrainingArguments

from ..errors import InputError
from ..models.adapters import has_adapter, save_adapter
from ..models.batching import Collator
from ..models.checkpoints import check_finite, logits_function, restore_weights
from ..models.inference import check_logits
from ..own_code import IDEA_MODULE, is_from_a_library
from ..storage.run_files import LOSS_WEIGHTS, OWN_STATE, checkpoints_in, remove_checkpoint, weight_files
from .own_state import OwnState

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

# The stock Trainer gains many attributes as it trains. They are those that its source names.
STOCK_ATTRIBUTES = frozenset(re.findall(r"self\.(\w+)", Path(inspect.getfile(Trainer)).read_text("utf-8")))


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


class OwnStateTrainer(SavingTrainer):
    """Optimises, clips, saves and resumes what the loss, the callbacks and a subclass hold.

    A module of theirs that has a `learning_rate` is trained at that rate.
    """

    loss: Any
    our_attributes: frozenset[str] = frozenset()  # All others are the user's.
    _own_weights: tuple[Tensor, ...] = ()
    _resumed_from: Path | None = None

    def _own_state(self) -> OwnState:
        ours = STOCK_ATTRIBUTES | self.our_attributes | vars(OwnStateTrainer).keys()
        callbacks = [each for each in self.callback_handler.callbacks if not is_from_a_library(each)]
        holders = {
            "loss": self.loss,
            "data_collator": self.data_collator,
            "trainer": {name: value for name, value in vars(self).items() if name not in ours},
            "callbacks": [each for each in callbacks if getattr(each, "is_saved", True)],
            "idea": {name: value for name, value in self._idea_globals().items() if not name.startswith("__")},
        }
        shared = {f"the trainer's {name}": value for name, value in vars(self).items() if name in ours - holders.keys()}
        shared = {name: value for name, value in shared.items() if not isinstance(value, tuple)}
        parts = [*self.model.named_modules(), *self.model.named_parameters(), *self.model.named_buffers()]
        return OwnState(holders, shared | {"the trainer": self} | {f"the model's {name}": part for name, part in parts})

    def _idea_globals(self) -> dict[str, Any]:
        is_in_use = IDEA_MODULE in (type(self).__module__, self.loss.__module__)
        return vars(sys.modules[IDEA_MODULE]) if is_in_use else {}

    def create_optimizer(self, *words: Any) -> Any:
        """The stock optimiser, with a group for each rate among the user's weights."""
        if self.optimizer is not None:
            return self.optimizer
        optimizer, state = super().create_optimizer(*words), self._own_state()
        self.adjust_optimizer(optimizer)
        state.check_can_be_saved()
        state.move_to(self.args.device)
        self._own_weights = tuple(state.weights().values())
        modules = [each for each in state.found.values() if isinstance(each, nn.Module)]
        rates: dict[Tensor, Any] = {
            weight: module.learning_rate
            for module in modules
            if hasattr(module, "learning_rate")
            for weight in module.parameters()
        }
        groups: dict[Any, list[Tensor]] = {}
        for weight in self._own_weights:
            groups.setdefault(rates.get(weight, self.args.learning_rate), []).append(weight)
        for rate, weights in groups.items():
            optimizer.add_param_group({"params": weights, "lr": rate, "weight_decay": self.args.weight_decay})
        self.add_callback(_Keeper(self))  # It is the last, so it has the last word when a run is resumed.
        return optimizer

    def adjust_optimizer(self, optimizer: Any) -> None:
        """Change the groups of the model's weights, before the user's are added."""

    def _clip_grad_norm(self, model: nn.Module, limit: float | None = None) -> Any:
        for weight in self._own_weights if self.args.world_size > 1 else ():  # DDP averages only the model's.
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = self.accelerator.reduce(gradient, "mean")
        weights = [*model.parameters(), *self._own_weights]
        return self.accelerator.clip_grad_norm_(weights, limit or self.args.max_grad_norm)

    def _get_grad_norm(self, model: nn.Module, grad_norm: Any = None) -> Any:
        return self._clip_grad_norm(model, math.inf) if grad_norm is None else grad_norm

    def _checked_state(self) -> OwnState:
        """Refuse weights that were made after the optimiser, and so are not trained."""
        state, known = self._own_state(), set(self._own_weights)
        if late := [
            name for name, weight in state.weights().items() if weight.grad is not None and weight not in known
        ]:
            raise InputError(f"The weight {late[0]} was made after training began. Make it in the trainer's `setup`.")
        return state

    def _save_rng_state(self, output_dir: str) -> None:
        """Every process calls this for a checkpoint, which counts as whole only once the generators are saved."""
        Path(output_dir).mkdir(parents=True, exist_ok=True)
        self._checked_state().save(Path(output_dir, OWN_STATE.format(self.args.process_index)))
        super()._save_rng_state(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: Any) -> None:
        """A checkpoint that was moved away from its run.json is checked only here."""
        self._resumed_from, asked = Path(checkpoint), self._rates()
        try:
            super()._load_optimizer_and_scheduler(checkpoint)
            is_alike = self._rates() == asked
        except ValueError:
            is_alike = False
        if not is_alike:
            raise InputError(
                f"{checkpoint} was trained with other rates or other weights, so it cannot go on with these flags. "
                "To start from its weights alone, give it as --model_name_or_path."
            )

    def _rates(self) -> list[float | None]:
        return [group.get("initial_lr") for group in self.optimizer.param_groups]  # type: ignore[union-attr]

    def _restore_own_state(self) -> None:
        if not (folder := self._resumed_from):
            return
        files = [folder / OWN_STATE.format(process) for process in (self.args.process_index, 0)]
        if path := next(filter(Path.exists, files), None):
            saved = self._own_state().load(path, self.args.device)
            vars(self).update(saved["trainer"])
            self._idea_globals().update(saved["idea"])
        elif (folder / LOSS_WEIGHTS).exists():
            load_model(self.loss, folder / LOSS_WEIGHTS)


class _Keeper(TrainerCallback):
    is_saved = False

    def __init__(self, trainer: OwnStateTrainer) -> None:
        self.trainer, self.is_first_step = trainer, True

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.trainer._restore_own_state()

    def on_epoch_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        """Trainer announces an epoch again when it resumes in the middle of one. What that has reset is restored."""
        if not float(state.epoch or 0).is_integer():
            self.trainer._restore_own_state()

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        if self.is_first_step:
            self.trainer._checked_state().check_can_be_saved()
        self.is_first_step = False
        for weight in self.trainer._own_weights:
            weight.grad = None
