"""An encoder's layers: freeze the lowest, start the top ones afresh, give each its own rate, and watch the last."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from .adapters import has_adapter

ABOVE_THE_LAYERS = ("final", "ln_f", "pooler")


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
