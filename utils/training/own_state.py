"""Find the weights and the state that a user's trainer, loss and callbacks hold, and keep them in a checkpoint.

They are no part of the model. The file is safetensors: its tensors, and in its metadata a JSON tree that says where
each belongs. Opening it runs no code.
"""

import json
import random
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..errors import InputError
from ..files import check_format_version
from ..own_code import is_from_a_library

FORMAT_VERSION = 1
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, deque)}


def _attributes(value: Any) -> dict[str, Any] | None:
    """What a module, or an object of the user's own class, holds. None for anything else."""
    if isinstance(value, nn.Module):
        hidden = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
        return {name: part for name, part in vars(value).items() if name not in hidden}
    is_code = isinstance(value, type | FunctionType | MethodType | ModuleType)
    return None if is_code or is_from_a_library(value) else getattr(value, "__dict__", None)


class OwnState:
    """All that the `holders` have now. What is `shared` with the product, such as the model, is only referred to."""

    def __init__(self, holders: Mapping[str, Any], shared: Mapping[str, object]) -> None:
        self.holders, self.shared = dict(holders), dict(shared)
        self.found = dict(self._walk(self.holders, "", set(map(id, shared.values()))))
        self.parameters = {name: each for name, each in self.found.items() if isinstance(each, nn.Parameter)}

    def _walk(self, value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
        """Each object under `value` once, with a name such as `trainer.head.weight`."""
        if id(value) in seen or isinstance(value, str | int | float):
            return
        seen.add(id(value))
        yield name.replace("._parameters.", ".").replace("._modules.", "."), value
        if isinstance(value, list | tuple | deque):
            parts: dict[Any, Any] = dict(enumerate(value))
        else:
            parts = value if isinstance(value, dict) else _attributes(value) or {}
        for number, (key, part) in enumerate(parts.items()):
            yield from self._walk(part, f"{name}.{key if isinstance(key, str) else number}".lstrip("."), seen)

    def weights(self) -> dict[str, Tensor]:
        """The user's weights that are to be trained, but for those that have an optimiser of their own."""
        optimizers = [each for each in self.found.values() if isinstance(each, torch.optim.Optimizer)]
        taken = {weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"]}
        return {name: each for name, each in self.parameters.items() if each.requires_grad and each not in taken}

    def move_to(self, device: torch.device) -> None:
        """Put the user's tensors where the model is, so that code which runs on a CPU also runs on a GPU."""
        for value in self.found.values():
            if isinstance(value, Tensor) and value.device != device:
                value.data = value.data.to(device)

    def check_can_be_saved(self) -> None:
        """Refuse state that would start afresh when the run is resumed."""
        for name, value in self.found.items():
            if isinstance(value, Iterator):
                raise InputError(
                    f"{name} is an iterator, whose place cannot be saved, so a stopped run could not go on. "
                    "Draw with the trainer's `self.random`, or index by `self.state.global_step`."
                )

    def save(self, path: Path) -> None:
        """Write the state of all holders."""
        self.check_can_be_saved()
        # A weight must stay the same object, since an optimiser or a dictionary may hold it too. So it is saved apart.
        tensors: dict[str, Tensor] = dict(self.parameters)
        names = {id(value): name for name, value in (self.shared | self.parameters).items()}
        met: set[int] = set()

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray | np.generic):
                return {"array": encode(value.tolist()), "type": value.dtype.str}
            if value is None or isinstance(value, str | int | float):
                return value
            if id(value) in names:
                return {"same": names[id(value)]}
            if isinstance(value, Tensor):
                tensors[key := str(len(tensors))] = value
                return {"tensor": key}
            if isinstance(value, dict):
                return {"dict": [[encode(key), encode(part)] for key, part in value.items()]}
            for name, kind in COLLECTIONS.items():
                if isinstance(value, kind):
                    return {"items": list(map(encode, value)), "kind": name}
            if id(value) in met:
                return {}  # As for what has no state: it stays as it is.
            met.add(id(value))
            if (attributes := _attributes(value)) is not None:
                return {"attributes": encode(attributes)}
            return {} if (state := _state_of(value)) is None else {"state": encode(state)}

        metadata = {"format_version": str(FORMAT_VERSION), "tree": json.dumps(encode(self.holders))}
        save_file(
            {key: each.detach().to("cpu", copy=True).contiguous() for key, each in tensors.items()}, path, metadata
        )

    def load(self, path: Path, device: torch.device) -> dict[str, Any]:
        """Fill the user's objects with their saved state, and return the holders as they were then."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        check_format_version(path, int(metadata["format_version"]), FORMAT_VERSION)
        tensors, known = load_file(path), self.shared | self.parameters
        for name in self.parameters.keys() & tensors.keys():
            self.parameters[name].data.copy_(tensors[name])

        def decode(tree: Any, now: Any = None) -> Any:
            """The saved value. `now` is what stands in its place, which is kept and filled if it is an object."""
            if not isinstance(tree, dict):
                return tree
            if "array" in tree:
                return np.array(decode(tree["array"]), tree["type"])[()]
            if "tensor" in tree:
                return tensors[tree["tensor"]].to(device, copy=True)
            if tree.get("same") in known:
                return known[tree["same"]]
            if "dict" in tree:
                mapping = now if isinstance(now, dict) else {}
                pairs = [(decode(key), part) for key, part in tree["dict"]]
                saved = {key: decode(part, mapping.get(key)) for key, part in pairs if part != {} or key in mapping}
                mapping.clear()
                mapping.update(saved)
                return mapping
            if "items" in tree:
                before = dict(enumerate(now)) if isinstance(now, list | tuple | deque) else {}
                items = [decode(part, before.get(number)) for number, part in enumerate(tree["items"])]
                if isinstance(now, deque):
                    return deque(items, now.maxlen)
                return getattr(now, "_make", COLLECTIONS[tree["kind"]])(items)  # A named tuple has a `_make`.
            if now is None and tree:
                raise InputError(
                    f"{path} is of an idea that makes an object only once it trains, so that cannot be filled again. "
                    "Make it in the trainer's `setup`."
                )
            if "attributes" in tree:
                vars(now).update(decode(tree["attributes"], dict(_attributes(now) or {})))
            elif "state" in tree:
                _set_state(now, decode(tree["state"]))
            return now

        return decode(json.loads(metadata["tree"]), self.holders)


def _state_of(value: Any) -> Any:
    """The state of a library's object: a generator of random numbers, an optimiser or a scheduler. Else None."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state()
    return value.state_dict() if hasattr(type(value), "load_state_dict") else None


def _set_state(value: Any, state: Any) -> None:
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, random.Random):
        value.setstate(state)
    elif isinstance(value, torch.Generator):
        value.set_state(state.cpu())
    elif isinstance(value, np.random.RandomState):
        value.set_state(state)
    else:
        value.load_state_dict(state)
