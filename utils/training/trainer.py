"""The `Trainer` of every stage: our sampler and loss, micro-batches, and validation on decoded answers."""

import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import GradScalerKwargs, gather_object
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..errors import DivergedError, OutOfMemoryError, counted, logger
from ..models.batching import Batch, lengths_of, split_batch
from ..models.checkpoints import logits_function, model_logits
from ..models.dropout import CheapDropout
from ..models.inference import by_question, inference_batches, window_outputs
from ..models.layers import decay_by_layer, last_states
from ..models.packing import can_pack, packed
from ..models.window_tables import Windows
from ..storage.logits import DatasetLogits
from .arguments import RECOMPUTING_FLAG
from .loss_weights import LossWeights
from .losses import Loss, usual_loss, window_losses
from .sampling import MixtureSampler
from .saving import SavingTrainer

# fp16 multiplies the loss by a scale, and skips a step whose gradients then overflow. From torch's 65,536, the first
# steps are lost. This one leaves room for gradients of 64, and doubles after every 2,000 steps without an overflow.
FIRST_LOSS_SCALE = 1024.0


class QuestionAnsweringTrainer(SavingTrainer):
    """Trains on windows with `loss`, in the order of `sampler`, which indexes `train_dataset`.

    `eval_dataset` is a list of `Windows`, whose logits `validate` scores. For pages it yields them one after another,
    and so do the logits. A batch is run as micro-batches of at most `max_piece_tokens`, or whole if that is 0. With
    `packing`, the encoder reads them as packed rows, if it can. Each layer's learning rate is `layer_decay` times
    that of the layer above.

    A step reads nothing back from the device, so that the host can prepare the next one meanwhile.
    """

    eval_dataset: Any
    data_collator: Any

    def __init__(
        self,
        *,
        sampler: MixtureSampler | None,
        validate: Callable[[Any], dict[str, float]],
        max_piece_tokens: int,
        loss: Loss = usual_loss,
        cheap_dropout: bool = True,
        packing: bool = False,
        layer_decay: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sampler, self.validate, self.max_piece_tokens, self.loss = sampler, validate, max_piece_tokens, loss
        # A layer that is recomputed in the backward pass would draw its mask by torch's own method.
        recomputes = self.args.gradient_checkpointing or self.args.torch_compile
        self._dropout = CheapDropout if cheap_dropout and self.args.use_cpu and not recomputes else nullcontext
        self.packing = packing and not self.args.torch_compile and can_pack(self.model)
        self.loss_is_scaled_for_ga = False
        self._first_bad_step = torch.zeros((), dtype=torch.long, device=self.args.device)  # 0 while all are finite.
        self._overflows = torch.zeros((), dtype=torch.long, device=self.args.device)  # Steps that fp16 has skipped.
        self._counted_step = 0
        self._validated: dict[int, list[DatasetLogits]] = {}
        self.layer_decay = layer_decay
        if isinstance(loss, nn.Module):
            self.loss_weights = LossWeights(loss, self.accelerator)
            self.add_callback(self.loss_weights)

    def create_optimizer(self, *words: Any) -> Any:
        """The stock optimiser, with a rate for each layer, and with any weights of the loss."""
        if self.optimizer is None:
            optimizer = super().create_optimizer(*words)
            if self.layer_decay != 1:
                decay_by_layer(optimizer, self.model, self.layer_decay)
            if self.loss_weights:
                self.loss_weights.add_to(optimizer)
        return self.optimizer

    def train(self, *words: Any, **options: Any) -> Any:
        """Train. If the memory runs out, the error names the flags that save some and keep the batch's size."""
        try:
            return super().train(*words, **options)
        except torch.OutOfMemoryError:
            tokens = self.max_piece_tokens // 2 or 2048
            raise OutOfMemoryError(
                f"The device has run out of memory. Start the same command with --max_piece_tokens {tokens}, which "
                "runs each batch in parts and changes no result. If even one window does not fit, add "
                f"--{RECOMPUTING_FLAG}, or take a smaller model."
            ) from None

    def release_training_data(self) -> None:
        """Let go of the training windows. Windows removes no file while it is mapped."""
        self.train_dataset = self.callback_handler.train_dataloader = None
        self.accelerator._dataloaders.clear()

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return self.sampler

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The rest of the epoch in which a run was stopped."""
        # With several processes, the wrapper that skips batches hides the sampler from the later set_epoch.
        dataloader.set_epoch(int(self.state.epoch or 0))
        return super().get_resumed_dataloader(dataloader, num_batches)

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """Accumulate the batch's gradient over its micro-batches. It equals that of the whole padded batch."""
        micro_batches = split_batch(inputs, self.max_piece_tokens)
        losses = []
        for micro_batch in micro_batches:
            with nullcontext() if micro_batch is micro_batches[-1] else self.accelerator.no_sync(model):
                losses.append(super().training_step(model, micro_batch, len(inputs["input_ids"])))
        loss = torch.stack(losses).sum()
        is_first = ~loss.isfinite() & (self._first_bad_step == 0)
        self._first_bad_step += is_first * (self.state.global_step + 1)
        return loss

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

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """A micro-batch's part of the mean loss over the `num_items_in_batch` windows of its batch."""
        packing = packed(self.model, lengths_of(inputs)) if self.packing else nullcontext()
        # accelerate autocasts only the outermost `forward`, which an adapter's model is called without.
        watching = last_states(self.model) if self.loss_weights else nullcontext(list[Tensor]())
        with self.accelerator.autocast(), self._dropout(), packing, watching as states:
            logits = model_logits(model, inputs)
        loss = window_losses(self.loss, *logits, inputs, *states[:1]).sum() / (
            num_items_in_batch or len(inputs["input_ids"])
        )
        return (loss, logits) if return_outputs else loss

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

        `losses` gains the loss of each window of a question. Pages are read without their labels, and add none. The
        usual loss stands in for one that needs the hidden states.
        """
        batches = inference_batches(windows, self.args.per_device_eval_batch_size, self.max_piece_tokens)
        batches = batches[self.args.process_index :: self.args.world_size]
        outputs = window_outputs(
            logits_function(self.model.eval(), self.args.device), windows, batches, self.data_collator
        )
        hidden = self.args.disable_tqdm or not self.is_world_process_zero()
        bar = tqdm(outputs, windows.questions.name, sum(map(len, batches)), unit="window", disable=hidden, leave=False)
        with self.accelerator.autocast():  # One region for the whole loop casts the weights once.
            by_window = dict(gather_object(list(bar)))
        if losses is not None and (windows.column("answer_type") < 0).all():
            for index, row in enumerate(windows.rows):
                spans = torch.from_numpy(by_window[index][0])[None]
                losses += window_losses(
                    usual_loss if self.loss_weights else self.loss, spans, None, self.data_collator([row])
                ).tolist()
        return by_question(windows, by_window)
