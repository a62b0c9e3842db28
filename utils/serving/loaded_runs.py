"""A checkpoint, a Hub model or a finished stage, loaded to read new questions as that stage read its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..command_line import build
from ..data.examples import Example, QuestionSet
from ..errors import InputError
from ..models.adapters import using_adapter
from ..models.batching import CPU_MICRO_BATCH_TOKENS, INFERENCE_BATCH_SIZE
from ..models.checkpoints import Checkpoint, ModelArguments, load_checkpoint, logits_function
from ..models.families import longest_window
from ..models.hardware import attention_for_any_length, choose_precision, on_cpu
from ..models.inference import by_question, inference_batches, window_outputs
from ..models.windows import WindowArguments, Windower, windows_in_memory
from ..storage.logits import DatasetLogits
from ..storage.run_directory import read_finished, read_record_if_any
from ..storage.weights import has_weights, weights_fingerprint

FLOAT_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    """Where and how a model is run."""

    device: torch.device
    precision: str
    trust_remote_code: bool = False
    cache_dir: str | None = None

    @classmethod
    def choose(cls, device: str | int | None, precision: str, **options: Any) -> "Runtime":
        """Check the device and precision. `device` may be a number, as the old pipeline took it: -1 for the CPU."""
        if precision not in ("auto", "fp32", "int8", *FLOAT_TYPES):
            raise InputError(f"The precision must be auto, fp32, bf16, fp16 or int8, not {precision!r}.")
        if device is None:
            device = "cpu" if precision == "int8" or on_cpu(False) else str(torch.accelerator.current_accelerator())
        try:
            chosen = torch.empty(0, device="cpu" if device == -1 else device).device
        except (RuntimeError, AssertionError, TypeError):
            raise InputError(f"This machine has no device {device!r}.") from None
        return cls(chosen, choose_precision({"precision": precision}, chosen.type == "cpu"), **options)


class LoadedRun:
    """A model with its stage's settings. `record` is the stage's run.json, and empty for a model from elsewhere.

    Adapters that are given the same `bases` share one copy of their base model.
    """

    def __init__(
        self,
        name: str,
        runtime: Runtime,
        expected_weights: str | None = None,
        bases: dict[str, Checkpoint] | None = None,
    ) -> None:
        self.path, self.runtime, is_member = Path(name), runtime, expected_weights is not None
        self.record = read_record_if_any(self.path) if expected_weights is None else read_finished(self.path)
        self.flags: dict[str, Any] = self.record.get("arguments", {})
        self.reads_pages = self.record.get("kind") == "pages"
        self.window_settings = build(WindowArguments, self.flags)
        if self.record and not weights_fingerprint(self.path):  # It saved logits for a model that is elsewhere.
            if any(self.flags.get(flag) for flag in ("do_train", "average_with", "merge_adapter")):
                raise InputError(f"The weights in {self.path} are gone. Its logits cannot answer new questions.")
            name = self.linked("model_name_or_path")
            expected_weights = expected_weights or self.record["weights_fingerprint"]
        model = ModelArguments(
            name, self.flags.get("model_revision", "main"), runtime.trust_remote_code, runtime.cache_dir
        )
        self.checkpoint = load_checkpoint(
            model, 0, False, self.reads_pages, self.flags.get("page_input") or "candidates", bases
        )
        if expected_weights not in (None, self.checkpoint.fingerprint) and not has_weights(
            self.checkpoint.folder, str(expected_weights)
        ):
            since = "the ensemble was fitted" if is_member else "their logits were saved"
            raise InputError(
                f"The weights of {name} have changed since {since}. Restore them, or run the later stages again."
            )
        if (longest := longest_window(self.checkpoint.model.config) or math.inf) < self.window_settings.max_seq_length:
            self.window_settings = WindowArguments(int(longest), int(longest) // 3)
        self.checkpoint.model.eval()
        if runtime.precision == "int8":
            self.checkpoint.to_int8()
        self.checkpoint.model.to(runtime.device)
        self._windowers: dict[WindowArguments, Windower] = {}

    def linked(self, flag: str) -> str:
        """What a flag of the stage named, also after the folder of runs was moved.

        A folder that was moved away from its model still finds it at the path that was given.
        """
        link = self.record.get("links", {}).get(flag)
        beside = (self.path.resolve() / link).resolve() if link else None
        return str(beside) if beside and (beside.is_dir() or not Path(self.flags[flag]).is_dir()) else self.flags[flag]

    def logits(self, examples: Sequence[Example], changes: Mapping[str, int] | None = None) -> DatasetLogits:
        """The model's logits for new questions. `changes` replace the run's window settings."""
        settings, device = replace(self.window_settings, **changes or {}), self.runtime.device
        if settings not in self._windowers:
            self.checkpoint.check_length(settings.max_seq_length)
            self._windowers[settings] = Windower(self.checkpoint.tokenizer, settings)
        windows = windows_in_memory(QuestionSet("questions", examples, labelled=False), self._windowers[settings])
        batches = inference_batches(
            windows, INFERENCE_BATCH_SIZE, CPU_MICRO_BATCH_TOKENS if device.type == "cpu" else 0
        )
        logits_of, dtype = logits_function(self.checkpoint.model, device), FLOAT_TYPES.get(self.runtime.precision)
        with (
            using_adapter(self.checkpoint.model, self.checkpoint.adapter),
            attention_for_any_length(),
            torch.autocast(device.type, dtype, enabled=dtype is not None),
        ):
            return by_question(windows, dict(window_outputs(logits_of, windows, batches, self.checkpoint.collator())))
