"""Defaults that suit the machine: precision, attention kernels, threads, the allocator, and a CPU's dropout."""

import ctypes
import os
import platform
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..errors import InputError
from ..limits import usable_cores

LAUNCHERS = ("accelerate", "accelerate-launch", "accelerate.commands.launch", "torchrun", "torch.distributed.run")
# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

LEVELS = 2**16


def on_cpu(use_cpu: bool) -> bool:
    """Whether the CPU is used: because it was asked for, or because there is nothing else."""
    asked = use_cpu or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    return asked or not torch.accelerator.is_available()


def cpu_has(*features: str) -> bool:
    """Whether the CPU has one of these instruction sets."""
    if hasattr(torch.cpu, "get_capabilities"):
        return any(map(torch.cpu.get_capabilities().get, features))
    older = {"avx512_bf16": "_is_avx512_bf16_supported", "avx512_vnni": "_is_vnni_supported"}  # Before torch 2.11.
    return any(getattr(torch.cpu, older[name])() for name in features if name in older)


def check_has_kernels(device: torch.device) -> None:
    """Refuse a GPU that is older than all those which this build of torch was compiled for."""
    if device.type != "cuda":
        return
    built_for = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < min(built_for, default=0):
        raise InputError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, which is too old. "
            "Choose a newer GPU, such as Kaggle's T4, install a build of torch that supports it, or pass --use_cpu."
        )


def native_precision(cpu: bool) -> str:
    """The fastest precision that the hardware does natively. Emulated bf16 is far slower than fp32."""
    if cpu:
        return "bf16" if cpu_has("avx512_bf16", "amx_bf16", "bf16") and torch.backends.mkldnn.is_available() else "fp32"
    if not torch.cuda.is_available():
        return "fp32"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    return "fp16" if torch.cuda.get_device_capability() >= (7, 0) else "fp32"


def choose_precision(flags: Mapping[str, Any], cpu: bool) -> str:
    """--precision, else Trainer's --bf16 or --fp16, else the launcher's --mixed_precision, else the hardware's best."""
    asked = {name for name in ("bf16", "fp16") if flags.get(name) or flags.get(f"{name}_full_eval")}
    asked |= {flags.get("precision", "auto")} - {"auto"}
    if len(asked) > 1:
        raise InputError(f"Both {' and '.join(sorted(asked))} were asked for. Give --precision alone.")
    precision = asked.pop() if asked else _launchers_precision() or native_precision(cpu)
    if cpu and precision == "bf16":  # oneDNN keeps a megabyte for each shape of matrix, by default for 1,024 of them.
        for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(variable, "128")
    if flags.get(precision) is False:
        return "fp32"
    if cpu and precision == "fp16":
        raise InputError("fp16 needs a GPU. On a CPU use --precision auto, fp32 or bf16.")
    if precision == "int8" and flags.get("do_train"):
        raise InputError("int8 is only for inference. Train first, then run the checkpoint with --precision int8.")
    if precision == "int8" and not (cpu and torch.backends.mkldnn.is_available()):
        raise InputError("int8 needs a CPU and a torch with oneDNN. Pass --use_cpu, or use --precision auto.")
    return precision


def _launchers_precision() -> str | None:
    """`accelerate launch` says "no" also if it was told nothing, so that counts only from its command line."""
    given, launcher = os.environ.get("ACCELERATE_MIXED_PRECISION"), _launcher()
    if given == "no" and launcher and "--mixed_precision" in launcher.command:
        return "fp32"
    return given if given in ("bf16", "fp16") else None


_attention_lock = threading.Lock()
_attention_before: list[bool] = []  # An entry for each block that is running, on any thread.


@contextmanager
def attention_for_any_length() -> Iterator[None]:
    """Keep torch from cuDNN's attention, which it prefers on newer GPUs, and which is compiled anew for each length."""
    with _attention_lock:
        _attention_before.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _attention_lock:
            torch.backends.cuda.enable_cudnn_sdp(_attention_before.pop())


def use_every_core() -> None:
    """Undo the one thread that `accelerate launch` and `torchrun` impose. A user's own limit is kept."""
    if os.environ.get("OMP_NUM_THREADS") != "1" or not _launcher_chose_threads():
        return
    torch.set_num_threads(max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))


def _launcher_chose_threads() -> bool:
    launcher = _launcher()
    if launcher is None:
        return False
    return "OMP_NUM_THREADS" not in launcher.environment and "num_cpu_threads_per_process" not in launcher.command


class _Launcher(NamedTuple):
    command: str
    environment: Mapping[str, str]  # As it was when the launcher started.


def _launcher() -> _Launcher | None:
    """The parent process, if it is `accelerate launch` or `torchrun`."""
    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        words = parent.cmdline()
        if any(Path(word).stem in LAUNCHERS or word in LAUNCHERS for word in words[:3]):
            return _Launcher(re.sub(r"(?<=\w)-", "_", " ".join(words)), parent.environ())
    return None


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back, only to fault them in page by page at the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`functional.dropout` with four elements to a random number, so the rate is rounded to 1 / 65,536."""
    dropped = min(round(p * LEVELS), LEVELS - 1)
    if not training or not dropped:
        return input
    count = input.numel()
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)[:count]
    kept = (bits >= dropped - LEVELS // 2).view(torch.uint8).view(input.shape)
    return input * kept.to(input.dtype).mul_(LEVELS / (LEVELS - dropped))


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, dropout_p: float, scale: float | None
) -> Tensor:
    """Attention with the dropout above. On a CPU torch has no fused kernel for attention under dropout."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-1, -2)
    if attn_mask is not None:
        lowest = torch.finfo(scores.dtype).min  # Not -inf, which gives NaN in a row that is all padding.
        scores += torch.where(attn_mask, 0, lowest).to(scores.dtype) if attn_mask.dtype == torch.bool else attn_mask
    return dropout(scores.softmax(dim=-1), dropout_p) @ value


class CheapDropout(TorchFunctionMode):
    """While this is entered, any model's dropout is the one above."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and kwargs.get("dropout_p") and len(args) == 3:
            options = {name: kwargs.get(name) for name in ("attn_mask", "dropout_p", "scale")}
            if not any(value for name, value in kwargs.items() if name not in options):
                return attention(*args, **options)
        return func(*args, **kwargs)
