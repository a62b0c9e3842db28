"""Where model families differ: how they load, their inputs, their longest window, and which weights make a layer."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from safetensors import safe_open
from torch import Tensor, nn

from ..errors import InputError, first_line, is_out_of_memory
from ..storage.run_files import (
    weight_files,
)
from ..storage.saved_run import SavedRun, run_folder
from ..storage.upgrades import TOKEN_TYPES, upgrade_inputs
from .adapters import has_adapter
from .batching import MODEL_INPUTS

HEAD = "answer_type_head"
RELEVANCE = "relevance_head"

ABOVE_THE_LAYERS = ("final", "ln_f", "pooler")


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


def saved_head(folder: Path, head: str = HEAD) -> dict[str, Tensor]:
    """A head's weights in a checkpoint, which the stock loader drops. Empty if it has none."""
    weights: dict[str, Tensor] = {}
    for path in [path for path in weight_files(folder) if path.suffix == ".safetensors"]:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(f"{head}.")]  # noqa: SIM118
            weights |= {name.removeprefix(f"{head}."): file.get_tensor(name) for name in names}
    return weights


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Hide the library's table of missing and unused weights, and shorten its errors."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # The Hub, safetensors and tokenizers each raise their own.
        if is_out_of_memory(error):
            raise
        cause = (
            "Its directory is not a whole checkpoint"
            if Path(name).is_dir()
            else "There is no such directory, and no model of that name could be fetched from the Hub. "
            "If it is private or gated, log in with `hf auth login`"
        )
        raise InputError(f"The model {name} cannot be loaded. {cause}. ({first_line(error)})") from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def encoder_of(model: Any) -> Any:
    """The model without its head, also inside peft's wrapper."""
    return (model.get_base_model() if has_adapter(model) else model).base_model


def _stacks(model: Any) -> list[nn.ModuleList]:
    return [part for part in encoder_of(model).modules() if isinstance(part, nn.ModuleList)]


def own_layers(model: Any, needed_by: str = "") -> nn.ModuleList:
    """The layers from the lowest up. ALBERT's share one set of weights, so it has none, and some flags refuse it."""
    layers = next((stack for stack in _stacks(model) if len(stack) == model.config.num_hidden_layers), nn.ModuleList())
    if needed_by and not layers:
        raise InputError(
            f"{needed_by} needs layers with their own weights, and {model.config.model_type}'s share them."
        )
    return layers


def _below_the_layers(model: Any) -> list[nn.Parameter]:
    """The embeddings, and whatever else all layers share."""
    in_a_layer = {weight for stack in _stacks(model) for weight in stack.parameters()}
    named = encoder_of(model).named_parameters()
    return [
        weight for name, weight in named if weight not in in_a_layer and not any(w in name for w in ABOVE_THE_LAYERS)
    ]


def freeze_lowest(model: Any, count: int) -> None:
    """Freeze `count` layers and all that lies below them, so that the backward pass stops above."""
    if not 0 <= count <= len(layers := own_layers(model)):
        raise InputError(f"--freeze_layers must be from 0 to {len(layers)}, the layers that have their own weights.")
    for weight in [*_below_the_layers(model), *layers[:count].parameters()]:
        weight.requires_grad_(False)


def reinitialize_top(model: Any, count: int) -> None:
    """Give the top `count` layers the random weights that a new model has (Zhang and others, 2021)."""
    layers = own_layers(model, "--reinit_layers")
    if count > len(layers) or not all(weight.requires_grad for weight in layers[-count:].parameters()):
        raise InputError(
            f"--reinit_layers {count} is more than the layers that are trained. The model has {len(layers)}."
        )
    # A loaded model's own _init_weights would change nothing, since it passes over weights that came from a file.
    layers[-count:].load_state_dict(own_layers(type(model)(model.config))[-count:].state_dict())


def decay_by_layer(optimizer: Any, model: Any, decay: float) -> None:
    """The head keeps the optimiser's rate. Each layer, and last the embeddings, gets `decay` times the one above."""
    from_the_top = [*(layer.parameters() for layer in reversed(own_layers(model))), _below_the_layers(model)]
    depths = {weight: depth for depth, weights in enumerate(from_the_top, 1) for weight in weights}
    groups, optimizer.param_groups = optimizer.param_groups, []
    for depth in range(len(from_the_top) + 1):
        for group in groups:
            if weights := [weight for weight in group["params"] if depths.get(weight, 0) == depth]:
                optimizer.add_param_group(group | {"params": weights, "lr": group["lr"] * decay**depth})


@contextmanager
def last_states(model: Any) -> Iterator[list[Tensor]]:
    """Yield a list, which gets the encoder's (windows, tokens, hidden size) output when the model is run."""
    states: list[Tensor] = []
    with encoder_of(model).register_forward_hook(lambda _, __, output: states.append(output[0].float())):
        yield states
