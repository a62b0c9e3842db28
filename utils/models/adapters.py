"""LoRA adapters, with peft: an expert that is a few small matrices and an answer head on top of a base model.

Its folder has peft's two files, and `adapter_base.json`, which finds the base after a move and notices if it changes.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import nn

from ..errors import InputError
from ..files import relative_path, write_json
from ..storage.run_files import ADAPTER_BASE, ADAPTER_WEIGHTS
from ..storage.saved_run import ADAPTER_VERSION

_SWITCH = threading.RLock()  # A shared model has one active adapter at a time.


def has_adapter(model: Any) -> bool:
    """Whether a loaded model is peft's wrapper around a base."""
    return hasattr(model, "get_base_model")


def add_adapter(model: Any, rank: int, base: str, revision: str, fingerprint: str) -> Any:
    """The model with a new adapter on each linear layer that is not frozen. Only that and the answer head train."""
    from peft import LoraConfig, get_peft_model  # Takes a second, which other runs need not pay.

    encoder = set(model.base_model.modules())
    layers = [
        name
        for name, layer in model.named_modules()
        if layer in encoder and isinstance(layer, nn.Linear) and layer.weight.requires_grad
    ]
    if not layers:
        raise InputError("--lora_rank finds no layer to adapt. Lower --freeze_layers.")
    heads = [name for name, part in _outer_parts(model) if part not in encoder and list(part.parameters())]
    # With the task type QUESTION_ANS, peft would not pass the token types on to the model.
    adapted: Any = get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers, modules_to_save=heads)
    )
    name = str(Path(base).resolve()) if Path(base).is_dir() else base
    adapted.peft_config["default"].base_model_name_or_path = name
    adapted.adapter_base = {"name": name, "revision": revision, "weights_fingerprint": fingerprint}
    return adapted


def _outer_parts(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """A module's children. peft cannot wrap a list of modules, so its members stand in for it."""
    for name, part in module.named_children():
        if isinstance(part, nn.ModuleList | nn.ModuleDict):
            yield from ((f"{name}.{inner}", member) for inner, member in _outer_parts(part))
        else:
            yield name, part


def save_adapter(model: Any, folder: Path) -> None:
    """Save the adapter and the head. peft's own method would also write over README.md."""
    from peft import get_peft_model_state_dict

    model.peft_config["default"].save_pretrained(folder)
    save_file(get_peft_model_state_dict(model, save_embedding_layers=False), folder / ADAPTER_WEIGHTS, {"format": "pt"})
    base = Path(model.adapter_base["name"])
    link = relative_path(base, folder) if base.is_absolute() else None
    write_json(folder / ADAPTER_BASE, {"format_version": ADAPTER_VERSION, **model.adapter_base, "path": link})


def restore_adapter(model: Any, folder: Path) -> None:
    """Give a model's adapter and head the weights that were saved in `folder`."""
    from peft import set_peft_model_state_dict

    set_peft_model_state_dict(model, load_file(folder / ADAPTER_WEIGHTS))


def load_adapter(model: Any, folder: Path) -> tuple[Any, str]:
    """Add a saved adapter to a base model, which may have others. Returns the wrapper, and the adapter's name in it."""
    from peft import PeftModel

    if not has_adapter(model):
        return PeftModel.from_pretrained(model, folder, torch_device="cpu"), "default"
    name = f"adapter_{len(model.peft_config)}"
    model.load_adapter(str(folder), name, torch_device="cpu")
    return model, name


@contextmanager
def using_adapter(model: Any, name: str | None) -> Iterator[None]:
    """Answer with this one of a shared model's adapters while the block runs. Without a name it does nothing."""
    if name is None:
        yield
        return
    from peft.helpers import disable_input_dtype_casting

    # Under autocast, peft would copy each layer's input to fp32, only for that to be cast back.
    with _SWITCH, disable_input_dtype_casting(model):
        if model.active_adapter != name:
            model.set_adapter(name)
        yield
