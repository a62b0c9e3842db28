"""A checkpoint, a Hub model or a finished stage, loaded to read new questions as that stage read its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..command_line import build
from ..errors import InputError
from ..storage.run_files import weight_files
from ..storage.saved_run import SavedRun
from ..storage.upgrades import has_weights, page_input_of
from .adapters import using_adapter
from .batching import CPU_MICRO_BATCH_TOKENS, INFERENCE_BATCH_SIZE
from .checkpoints import Checkpoint, load_checkpoint, logits_function
from .families import longest_window
from .hardware import attention_for_any_length, check_has_kernels, choose_precision, on_cpu
from .inference import LogitsFunction, RunningModel, inference_batches
from .model_flags import DEFAULT_RANKER, ModelArguments, WindowArguments
from .windows import PlainTokenizer, WindowList

FLOAT_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    """Where and how a model is run."""

    device: torch.device
    precision: str
    trust_remote_code: bool = False
    cache_dir: str | None = None
    revision: str | None = None  # Of a Hub model that no stage has read.
    token: str | bool | None = field(default=None, repr=False)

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
        check_has_kernels(chosen)
        return cls(chosen, choose_precision({"precision": precision}, chosen.type == "cpu"), **options)


class LoadedRun(RunningModel):
    """A model with its stage's settings. Adapters that are given the same `bases` share one copy of their base."""

    def __init__(
        self,
        run: SavedRun,
        runtime: Runtime,
        bases: dict[str, Checkpoint] | None = None,
        is_member: bool = True,
        ranks: bool = False,
    ) -> None:
        self.run, self.path, self.flags, self.runtime = run, run.path, dict(run.flags), runtime
        name, expected = run.name, run.weights_fingerprint if is_member else ""
        self.reads_pages = ranks or run.kind == "pages"
        self.window_settings = build(WindowArguments, self.flags)
        if run.stage and not weight_files(self.path):  # It saved logits for a model that is elsewhere.
            if any(self.flags.get(flag) for flag in ("do_train", "average_with", "merge_adapter")):
                raise InputError(f"The weights in {self.path} are gone. Its logits cannot answer new questions.")
            name, expected = run.linked("model_name_or_path"), run.weights_fingerprint
        revision = self.flags.get("model_revision", runtime.revision or "main")
        model = ModelArguments(name, revision, runtime.trust_remote_code, runtime.cache_dir)
        page_input: Any = (self.flags.get("page_input") or "candidates") if self.reads_pages else None
        self.checkpoint = load_checkpoint(model, 0, False, page_input, bases, runtime.token)
        if expected not in ("", self.checkpoint.fingerprint) and not has_weights(self.checkpoint.folder, expected):
            raise InputError(
                f"The weights of {name} have changed since {run.name} was scored. Restore them, or run it again."
            )
        self.fingerprint = self.checkpoint.fingerprint
        self.longest_window = longest_window(self.checkpoint.model.config)
        if self.longest_window and self.longest_window < self.window_settings.max_seq_length:
            self.window_settings = WindowArguments(self.longest_window, self.longest_window // 3)
        self.tokenizer = PlainTokenizer.of(self.checkpoint.tokenizer)
        self.collator = self.checkpoint.collator(device=runtime.device)
        self.page_input = page_input_of(self.checkpoint.model)
        self.checkpoint.model.eval()
        if runtime.precision == "int8":
            self.checkpoint.to_int8()
        self.checkpoint.model.to(runtime.device)

    @contextmanager
    def running(self) -> Iterator[LogitsFunction]:
        """The model, with this run's adapter and precision."""
        device, dtype = self.runtime.device, FLOAT_TYPES.get(self.runtime.precision)
        with (
            using_adapter(self.checkpoint.model, self.checkpoint.adapter),
            attention_for_any_length(),
            torch.autocast(device.type, dtype, enabled=dtype is not None),
        ):
            yield logits_function(self.checkpoint.model, device)

    def batches(self, windows: WindowList) -> list[list[int]]:
        """Windows of like length, as in the stages."""
        on_cpu = self.runtime.device.type == "cpu"
        return inference_batches(windows, INFERENCE_BATCH_SIZE, CPU_MICRO_BATCH_TOKENS if on_cpu else 0)

    def ranker(self, loaded: dict[Path, RunningModel]) -> RunningModel | None:
        """The run of --candidates_from, which must be as it was when it chose."""
        if not self.flags.get("candidates_from"):
            return None
        ranker = SavedRun.open(Path(self.run.linked("candidates_from")).resolve(), must_be_run=True)
        if ranker.fingerprint != self.run.inputs["--candidates_from"]:
            raise InputError(
                f"{ranker.path} has changed since it chose the candidates of {self.path}. Run that stage again."
            )
        if ranker.path not in loaded:
            loaded[ranker.path] = LoadedRun(ranker, self.runtime)
        return loaded[ranker.path]


def load_runs(members: Sequence[SavedRun], runtime: Runtime, are_members: bool) -> list[LoadedRun]:
    """Load an ensemble's members. Adapters share their base, unless there is one alone or int8 must merge it."""
    bases: dict[str, Checkpoint] | None = {} if len(members) > 1 and runtime.precision != "int8" else None
    return [LoadedRun(member, runtime, bases, are_members) for member in members]


def load_ranker(name: str, device: str | int | None, precision: str, hub: Mapping[str, Any]) -> LoadedRun:
    """A cross-encoder, or a ranker that run_expert.py has trained, loaded as the first model of a cascade."""
    runtime = Runtime.choose("cpu", "auto", **hub) if precision == "int8" else Runtime.choose(device, precision, **hub)
    advice = f"Name one, such as {DEFAULT_RANKER}, or search by BM25 alone with --reranker none."
    try:
        ranker = LoadedRun(SavedRun.open(name), runtime, is_member=False, ranks=True)
    except InputError as error:
        raise InputError(f"The ranker is no cross-encoder that can be loaded. {error} {advice}") from None
    is_cross_encoder = getattr(ranker.checkpoint.model.config, "answer_evidence", None) == "relevance"
    if not is_cross_encoder and ranker.run.kind != "pages":
        raise InputError(f"{name} is no cross-encoder. {advice}")
    return ranker
