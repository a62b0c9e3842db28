"""Stand-ins for the machines that students have: a GPU, one that needs fp16, no network, and Windows' files."""

import os
import socket
import sys
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import accelerate
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import TrainingArguments


class OneDevice(TorchDispatchMode):
    """Refuses an operation on tensors of two devices, as CUDA does. It allows copies, and scalars from the host."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()]
        assert len({tensor.device for tensor in tensors}) < 2 or "copy" in str(func), f"{func} mixes devices"
        return func(*args, **kwargs or {})


def use_device_without_numbers(monkeypatch):
    """torch's `meta` device has only shapes, so a read from it is an error. Returns the list of copies to the host."""
    copies, to_host = [], torch.Tensor.cpu

    def cpu(tensor):
        if not tensor.is_meta:
            return to_host(tensor)
        copies.append(tensor.shape)
        return torch.zeros(tensor.shape, dtype=tensor.dtype)

    device = TrainingArguments.device.fget
    monkeypatch.setattr(TrainingArguments, "device", property(lambda self: device(self) and torch.device("meta")))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.Tensor, "cpu", cpu)
    return copies


def use_precision(monkeypatch, precision):
    """Let the machine choose this precision. accelerate allows fp16 only on a GPU, though a CPU can compute it."""
    monkeypatch.setattr("utils.models.hardware.native_precision", lambda cpu: precision)
    accelerate.state.AcceleratorState._reset_state()
    if precision != "fp16":
        return
    monkeypatch.setattr("utils.training.arguments.choose_precision", lambda flags, cpu: "fp16")
    build = accelerate.Accelerator.__init__

    def with_scaler(self, *words, **options):
        build(self, *words, **options)
        settings = self.scaler_handler.to_kwargs() if self.scaler_handler else {}
        self.native_amp, self.scaler = True, torch.amp.GradScaler("cpu", **settings)

    monkeypatch.setattr(accelerate.Accelerator, "__init__", with_scaler)


@contextmanager
def linear_outputs():
    """Yields the set of (in training, type) of all that the encoders' linear layers compute."""
    seen = set()

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear) and layer.out_features > 5:  # The heads for pages keep to fp32.
            seen.add((layer.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


def cut_the_network(monkeypatch):
    """Returns the list of the hosts that were asked for."""
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        raise socket.gaierror("The network is off.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket, "create_connection", refuse)
    return asked


_audits = []


def _held_files():
    held = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.add(str(descriptor.readlink()))
    return held


def _audit(event, words):
    if not _audits or event not in ("os.rename", "os.remove", "os.truncate", "shutil.rmtree"):
        return
    for path in words[: 2 if event == "os.rename" else 1]:
        if isinstance(path, str | os.PathLike) and not str(path).endswith(".lock"):  # filelock knows Windows itself.
            name = os.path.realpath(path)
            _audits[-1] += [(event, held) for held in _held_files() if held == name or held.startswith(f"{name}/")]


sys.addaudithook(_audit)


@contextmanager
def files_as_on_windows():
    """Fails if a file is renamed, replaced, emptied or removed while this process has it open or mapped."""
    _audits.append(faults := [])
    try:
        yield
    finally:
        _audits.pop()
    assert not faults, faults
