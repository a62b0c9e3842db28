"""Where model families differ: their inputs, their longest window, and which weights lie below a layer."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ..errors import InputError
from ..storage.lineage import run_folder
from ..storage.saved_run import SavedRun
from ..storage.upgrades import TOKEN_TYPES, upgrade_inputs
from .adapters import has_adapter
from .batching import MODEL_INPUTS


def from_pretrained(kind: Any, name: Any, **options: Any) -> Any:
    """Every model is loaded through here. Left alone, transformers would download native code on any CUDA device."""
    if options.get("local_files_only"):  # The Auto classes do not pass this on when they look for an adapter.
        options["adapter_kwargs"] = {"local_files_only": True}
    return kind.from_pretrained(name, **{"use_kernels": False} | options)


def accepts_token_types(model: Any, tokenizer: Any) -> bool:
    """Whether the model has embeddings for token types, and the tokenizer's pair template gives it two."""
    kind = type(model.get_base_model() if has_adapter(model) else model)
    forwards = [vars(each)["forward"] for each in kind.__mro__ if "forward" in vars(each)]  # A subclass may pass it on.
    accepted = any("token_type_ids" in inspect.signature(forward).parameters for forward in forwards)
    two_types = len(set(tokenizer.backend_tokenizer.encode("a", "b").type_ids)) > 1
    return accepted and two_types and getattr(model.config, "type_vocab_size", 2) > 1


def call_model(model: Any, batch: Mapping[str, Any], **options: Any) -> Any:
    """Every model is called through here. peft's wrapper is passed by, since some of its kinds drop the token types."""
    inner = model.get_base_model() if has_adapter(model) else model
    return inner(**{name: batch[name] for name in MODEL_INPUTS if name in batch}, **options)


def encode_pairs(model: Any, tokenizer: Any, pairs: Sequence[tuple[str, str]]) -> Any:
    """Pairs of a question and a short text as a batch. Left to themselves, some tokenizers leave out the types."""
    options = {"padding": True, "truncation": True, "max_length": longest_window(model.config) or 512}
    return tokenizer(
        list(pairs), return_token_type_ids=takes_token_types(model, tokenizer), return_tensors="pt", **options
    )


def takes_token_types(model: Any, tokenizer: Any) -> bool:
    """Whether the model is told which tokens are the question's and which the context's."""
    noted = getattr(model.config, TOKEN_TYPES, None)
    return accepts_token_types(model, tokenizer) if noted is None else noted


def choose_inputs(model: Any, tokenizer: Any, folder: Path) -> None:
    """Note in the config whether the model gets token types. One that these scripts trained is read as it was then."""
    if hasattr(model.config, TOKEN_TYPES):
        return
    setattr(model.config, TOKEN_TYPES, accepts_token_types(model, tokenizer))
    if SavedRun.open(run_folder(folder), may_be_unfinished=True).stage:
        upgrade_inputs(model.config, tokenizer)


def longest_window(config: Any) -> int | None:
    """The most tokens that a model can read at once; None if its positions are only relative."""
    positions = getattr(config, "max_position_embeddings", -1)
    if "roberta" in config.model_type or config.model_type in ("camembert", "mpnet", "longformer"):
        positions -= 2  # Their positions start after the padding index.
    return positions if positions > 0 and getattr(config, "position_biased_input", True) else None


def check_length(config: Any, max_seq_length: int) -> None:
    """Refuse windows that are longer than the model can read."""
    if max_seq_length > (longest := longest_window(config) or max_seq_length):
        raise InputError(
            f"--max_seq_length {max_seq_length} is more than {config.name_or_path} can read: at most {longest}."
        )


def fuse_gelu(model: nn.Module) -> None:
    """ALBERT's `gelu_new` is a chain of eight small operations. torch has the same function as one."""
    for name, part in list(model.named_modules()):
        if type(part).__name__ == "NewGELUActivation":
            model.set_submodule(name, nn.GELU(approximate="tanh"))
