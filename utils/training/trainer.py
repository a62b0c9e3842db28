"""The `Trainer` of every stage: our sampler and loss, one objective on every machine, and validation on answers."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import GradScalerKwargs, gather_object
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import TrainingArguments

from ..data.examples import Example
from ..errors import DivergedError, InputError, OutOfMemoryError, counted, logger
from ..models.adapters import has_adapter
from ..models.batching import Batch, Collator, split_batch
from ..models.checkpoints import check_can_be_loaded_again, logits_function, model_logits
from ..models.families import decay_by_layer, encoder_of, last_states
from ..models.hardware import CheapDropout
from ..models.inference import by_question, inference_batches, window_outputs
from ..models.packing import TrainingForward, is_stock, lay_out
from ..models.window_tables import Windows
from ..models.windows import Windower
from ..numerics import Floats, Ints
from ..storage.logits import DatasetLogits
from .augmenting import Augmenter
from .losses import BATCHED, SEPARABLE, Loss, WindowLogits, has_mark, separable, usual_loss, window_losses
from .own_training import OwnStateTrainer
from .sampling import MixtureSampler, Reordered

# fp16 multiplies the loss by a scale, and skips a step whose gradients then overflow. From torch's 65,536, the first
# steps are lost. This one leaves room for gradients of 64, and doubles after every 2,000 steps without an overflow.
FIRST_LOSS_SCALE = 1024.0
# transformers has renamed this flag within the versions that the package allows.
RECOMPUTING_FLAG = (
    "activation_checkpointing" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient_checkpointing"
)


class Parts(NamedTuple):
    """What the flags say about running a batch in parts. That is done only where it changes no gradient."""

    tokens: int = 0  # The most in a part, or 0 for no limit.
    is_asked: bool = False  # Whether the user has set that limit, and not the machine.
    is_shared_out: bool = False  # Whether processes and accumulation steps share one --global_batch_size.


class QuestionAnsweringTrainer(OwnStateTrainer):
    """Trains on windows with `loss`, in the order of `sampler`, which indexes `train_dataset`.

    `eval_dataset` is a list of `Windows`, whose logits `validate` scores. For pages it yields them one after another,
    and so do the logits. Each layer's learning rate is `layer_decay` times that of the layer above.

    A subclass may override `setup`, `order` and `compute_loss`. It finds its `flags`, the names of the training
    `datasets`, the `unlabelled` passages and a generator, `random`, on `self`.

    With the five tested families, a step reads nothing back from the device, so the host can prepare the next one.
    """

    eval_dataset: Any
    data_collator: Any

    def __init__(
        self,
        *,
        args: TrainingArguments,
        sampler: MixtureSampler | None,
        validate: Callable[[Any], dict[str, float]],
        windower: Windower,
        collator: Collator,
        loss: Loss = usual_loss,
        parts: Parts = Parts(),  # noqa: B008
        packing: bool | None = None,
        cheap_dropout: bool = True,
        layer_decay: float = 1.0,
        flags: Any = None,
        datasets: Sequence[str] = (),
        unlabelled: Sequence[str] = (),
        augmenter: Augmenter | None = None,
        **kwargs: Any,
    ) -> None:
        of_subclass = set(vars(self))
        super().__init__(args=args, **{"data_collator": collator} | kwargs)
        self.sampler, self.validate, self.loss, self.layer_decay = sampler, validate, loss, layer_decay
        self.windower, self.collator, self.augmenter = windower, collator, augmenter
        self.flags, self.datasets, self.unlabelled = flags, datasets, unlabelled
        self.random = np.random.default_rng(self.args.seed)
        self.parts, self.packing, self._micro_batch_tokens = parts, packing, 0
        self._compiling = {"backend": args.torch_compile_backend, "mode": args.torch_compile_mode}
        # A layer that is recomputed in the backward pass would draw its mask by torch's own method.
        recomputes = args.gradient_checkpointing or args.torch_compile
        self._dropout = CheapDropout if cheap_dropout and args.use_cpu and not recomputes else nullcontext
        self.loss_is_scaled_for_ga = False
        self._first_bad_step = torch.zeros((), dtype=torch.long, device=args.device)  # 0 while all are finite.
        self._overflows = torch.zeros((), dtype=torch.long, device=args.device)  # Steps that fp16 has skipped.
        self._counted_step = 0
        self.step_starts: list[float] = []
        self._validated: dict[int, list[DatasetLogits]] = {}
        ours = (name for name, value in vars(self).items() if not isinstance(value, nn.Module | nn.Parameter))
        self.our_attributes = frozenset([*ours, "loss"]) - of_subclass

    def setup(self) -> None:
        """Called once before training. A subclass makes its own weights, state and callbacks here."""

    def train(self, *words: Any, **options: Any) -> Any:
        """Train. If the memory runs out, the error names the flags that save some and keep the result."""
        self.setup()
        if not has_adapter(self.model):
            check_can_be_loaded_again(self.model)
        self.plan_steps()
        try:
            return super().train(*words, **options)
        except torch.OutOfMemoryError:
            tokens = self._micro_batch_tokens // 2 or 2048
            in_parts = f"--max_piece_tokens {tokens}, which runs each batch in parts. If even one window does not fit,"
            raise OutOfMemoryError(
                "The device has run out of memory. Start the same command "
                + ("again, and" if self._needs_whole_batch() else f"with {in_parts}")
                + f" add --{RECOMPUTING_FLAG}, or take a smaller model. The flags change no result."
            ) from None

    def plan_steps(self) -> None:
        """Choose how a batch is run: whole or in micro-batches, packed or padded, compiled or not."""
        cause, compiles, device = self._needs_whole_batch(), bool(self._compiling["backend"]), self.args.device.type
        is_all_ours = not cause and has_mark(self.loss, SEPARABLE) and is_stock(self.model)
        self._micro_batch_tokens = self.parts.tokens if self.parts.is_asked or (is_all_ours and not compiles) else 0
        if cause:
            self._refuse_parts(cause)
        if self.packing is None:  # On a CPU, micro-batches have as little padding as packed rows.
            self.packing = device == "cuda" or (device == "cpu" and not self._micro_batch_tokens)
        encoder = encoder_of(self.model)
        compiled = torch.compile(type(encoder).forward, **self._compiling) if compiles else None  # type: ignore[call-overload]
        if "forward" not in vars(encoder) or isinstance(encoder.forward, TrainingForward):
            encoder.forward = TrainingForward(encoder, compiled)

    def _needs_whole_batch(self) -> str:
        """The code that may set one window against another, if there is any."""
        methods = (self.compute_loss, self.read, self.window_losses)
        if own := [method for method in methods if getattr(method, "__func__", None) not in SEPARABLE]:
            return f"your `{own[0].__name__}`"
        has_state = isinstance(self.loss, nn.Module) and any(True for _ in self.loss.buffers())
        if not has_mark(self.loss, SEPARABLE) and (has_mark(self.loss, BATCHED) or has_state):
            return "your loss"
        return ""

    def _refuse_parts(self, cause: str) -> None:
        """Refuse the flags that would give that code only a part of each batch."""
        remedy = f"To save memory with the same result, pass --{RECOMPUTING_FLAG}."
        if self._micro_batch_tokens:
            raise InputError(f"--max_piece_tokens would run each batch in parts, and {cause} needs it whole. {remedy}")
        if self.parts.is_shared_out and self.args.world_size * self.args.gradient_accumulation_steps > 1:
            raise InputError(
                f"Processes or accumulation steps would share --global_batch_size, and {cause} needs the batch whole. "
                f"Use one of each, or say with --per_device_train_batch_size how many windows it is to get. {remedy}"
            )

    def adjust_optimizer(self, optimizer: Any) -> None:
        """Give each layer its rate."""
        if self.layer_decay != 1:
            decay_by_layer(optimizer, self.model, self.layer_decay)

    def release_training_data(self) -> None:
        """Let go of the training windows. Windows removes no file while it is mapped."""
        self.train_dataset = self.callback_handler.train_dataloader = self.augmenter = None
        self.accelerator._dataloaders.clear()

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return self.sampler and Reordered(self.sampler, self.order)

    def order(self, rows: Ints) -> Ints:
        """The rows of `train_dataset` in the order in which this epoch trains on them. A subclass may change that."""
        return rows

    def get_train_dataloader(self) -> Any:
        """The stock loader, with `_collate` around the collator."""
        collator = self.data_collator
        self.data_collator = lambda rows: self._collate(rows, collator)
        try:
            return super().get_train_dataloader()
        finally:
            self.data_collator = collator

    def _collate(self, rows: Sequence[Any], collator: Callable[[Any], Batch]) -> Batch:
        """Augment and pad, on the host."""
        if self.augmenter:
            rows = [self.augmenter(row, self.args.seed, int(self.state.epoch or 0)) for row in rows]
        batch = collator(rows)
        if type(collator) is not Collator:  # A user's own may have changed the mask.
            mask = batch["attention_mask"].numpy()
            batch["lengths"] = mask.shape[1] - (mask[:, ::-1] > 0).argmax(axis=1)
        return batch

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The rest of the epoch in which a run was stopped."""
        # With several processes, the wrapper that skips batches hides the sampler from the later set_epoch.
        dataloader.set_epoch(int(self.state.epoch or 0))
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Iterator[Batch], num_batches: int, device: Any) -> tuple[Any, None]:
        """The batches of the next step, straight from the collator, each with the layout of its packed rows."""
        self.step_starts.append(time.monotonic())
        self.random = np.random.default_rng([self.args.seed, self.state.global_step, self.args.process_index])
        batches = super().get_batch_samples(epoch_iterator, num_batches, device)[0]
        return batches if self._micro_batch_tokens else list(map(self._laid_out, batches)), None

    def _laid_out(self, batch: Batch) -> Batch:
        if self.packing:
            lay_out(batch["attention_mask"], batch["lengths"].tolist(), self.windower.settings.max_seq_length)
        return batch

    def unlabelled_batch(self, size: int) -> Batch:
        """A batch with one window of each of `size` random unlabelled passages. Its questions are empty."""
        rows = []
        for number in self.random.integers(len(self.unlabelled), size=size):
            windows = list(self.windower.windows([Example("", "", self.unlabelled[number])], [0]))
            rows.append(windows[self.random.integers(len(windows))])
        return self._laid_out(self._prepare_inputs(replace(self.collator, widths=())(rows)))

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """The stock step. Or, where the loss is a mean over windows, the sum of its micro-batches' steps."""
        if self._micro_batch_tokens:
            micro_batches, losses = split_batch(inputs, self._micro_batch_tokens), []
            for micro_batch in micro_batches:
                with nullcontext() if micro_batch is micro_batches[-1] else self.accelerator.no_sync(model):
                    losses.append(super().training_step(model, self._laid_out(micro_batch), len(inputs["input_ids"])))
            loss = torch.stack(losses).sum()
        else:
            loss = super().training_step(model, inputs)
        is_first = ~loss.isfinite() & (self._first_bad_step == 0)
        self._first_bad_step += is_first * (self.state.global_step + 1)
        return loss

    # These three are marked like a loss. If you edit one so that a window's loss depends on others, take its mark off.

    @separable
    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean of the windows' losses, and any term that the model returns. An override gets each batch whole.

        For a micro-batch, it is that one's part of the mean over `num_items_in_batch` windows.
        """
        logits = self.read(model, inputs)
        loss = self.window_losses(logits, inputs).sum() / (num_items_in_batch or len(inputs["input_ids"]))
        if logits.loss is not None:
            self._refuse_parts("the `loss` that the model returns")
            loss = loss + logits.loss
        return (loss, logits) if return_outputs else loss

    @separable
    def read(self, model: nn.Module, inputs: Batch) -> WindowLogits:
        """Run the model on a batch. The logits are -inf at padding, and the states 0."""
        # accelerate autocasts only the outermost `forward`, which an adapter's model is called without.
        with self.accelerator.autocast(), self._dropout(), last_states(self.model) as states:
            spans, types, term = model_logits(model, inputs)
        return WindowLogits(spans[..., 0], spans[..., 1], types, states[0] if states else None, term)

    @separable
    def window_losses(self, logits: WindowLogits, inputs: Batch) -> Tensor:
        """(windows,) losses, by the loss that --loss has chosen."""
        return window_losses(self.loss, logits, inputs)

    def _check_losses(self) -> None:
        if step := int(self._first_bad_step):
            raise DivergedError(
                f"The loss is not finite at step {step}, so training stops. "
                "Lower --learning_rate, try --precision fp32, or check a loss that you have changed."
            )

    def _build_accelerator_args(self, **kwargs: Any) -> dict[str, Any]:
        options = super()._build_accelerator_args(**kwargs)
        options["kwargs_handlers"].append(GradScalerKwargs(init_scale=FIRST_LOSS_SCALE))
        return options

    def _note_skipped_steps(self) -> None:
        """Put the count into the log, which checkpoints keep."""
        if count := int(self._overflows):
            logger.warning(f"fp16 has skipped {counted(count, 'steps')} whose gradients overflowed.")
            self.state.log_history.append({"skipped_steps": count, "step": self.state.global_step})
            self._overflows.zero_()

    def _maybe_log_save_evaluate(self, *words: Any, **options: Any) -> None:
        control, grad_norm = self.control, words[1]
        if self.accelerator.scaler and grad_norm is not None and self._counted_step != self.state.global_step:
            self._overflows += ~torch.as_tensor(grad_norm).isfinite()
            self._counted_step = self.state.global_step  # An epoch's last step comes here twice.
        if control.should_log or control.should_save or control.should_evaluate or control.should_training_stop:
            self._check_losses()
            self._note_skipped_steps()
        super()._maybe_log_save_evaluate(*words, **options)

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """Score the validation windows. The best step's logits are kept, so that they need not be computed again."""
        began = time.monotonic()
        losses: list[float] = []
        datasets = eval_dataset or self.eval_dataset
        saved: Iterable[DatasetLogits] = (self.compute_logits(windows, losses) for windows in datasets)
        if isinstance(datasets, list) and eval_dataset is None and self.is_in_train:
            best = self.state.best_global_step
            self._validated = {step: kept for step, kept in self._validated.items() if step == best}
            self._validated[self.state.global_step] = saved = list(saved)
        figures = self.validate(list(saved) if isinstance(datasets, list) else saved)
        figures = ({"eval_loss": sum(losses) / len(losses)} if losses else {}) | figures
        metrics = {metric_key_prefix + key.removeprefix("eval"): value for key, value in figures.items()}
        metrics[f"{metric_key_prefix}_runtime"] = round(time.monotonic() - began, 1)
        self.log({key: value for key, value in metrics.items() if not key.endswith("_samples")})
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def final_logits(self, windows: Windows) -> DatasetLogits:
        """The final model's logits, computed only if a validation in training has not already done so."""
        reloaded = self.args.load_best_model_at_end and self.state.best_model_checkpoint
        step = int(Path(reloaded).name.split("-")[-1]) if reloaded else self.state.global_step
        kept = [logits for logits in self._validated.get(step, ()) if logits.questions is windows.questions]
        return kept[0] if kept else self.compute_logits(windows)

    def compute_logits(self, windows: Windows, losses: list[float] | None = None) -> DatasetLogits:
        """The model's logits for a dataset. Every process reads a share of the batches, and all get the result.

        `losses` gains the loss of each window of a question. Pages are read without their labels, and add none.
        """
        batches = inference_batches(windows, self.args.per_device_eval_batch_size, self.parts.tokens)
        batches = batches[self.args.process_index :: self.args.world_size]
        logits_of, own_losses = logits_function(self.model.eval(), self.args.device), list[float]()
        # A loss that is a class needs the hidden states, and may learn from what it sees. The usual one stands in.
        loss = usual_loss if isinstance(self.loss, nn.Module) else self.loss

        def read(batch: Batch) -> tuple[Floats, Floats | None]:
            spans, types = logits_of(batch)
            if losses is not None and types is None:
                start, end = torch.from_numpy(spans).unbind(dim=-1)
                own_losses.extend(window_losses(loss, WindowLogits(start, end, None), batch).tolist())
            return spans, types

        outputs = window_outputs(read, windows, batches, self.collator.arrays if losses is None else self.collator)
        hidden = self.args.disable_tqdm or not self.is_world_process_zero()
        bar = tqdm(outputs, windows.questions.name, sum(map(len, batches)), unit="window", disable=hidden, leave=False)
        with self.accelerator.autocast():  # One region for the whole loop casts the weights once.
            by_window = dict(gather_object(list(bar)))
        if losses is not None:
            losses += gather_object(own_losses)
        return by_question(windows, by_window)
