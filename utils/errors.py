"""Mistakes that a user can mend, and how a script reports them."""

import errno
import io
import json
import logging
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A user's text or file name, without the characters that would steer a terminal."""
    return CONTROL.sub(" ", text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg = printable(str(record.msg))
    return True


logger = logging.getLogger("qa_experts")
logger.addFilter(_make_printable)

ERROR_FILE = "QA_EXPERTS_ERROR_FILE"  # A variable. A program that starts a stage finds its error there, as JSON.
# Each launcher's variable for a process's rank, and for the number of processes.
RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
# safetensors, tokenizers and Arrow put the system's words into errors of their own. The last three are torch.save's.
NO_ROOM = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    "file write failed",
    "] . unexpected pos ",
    "iostream error",
)
NO_MEMORY = (
    os.strerror(errno.ENOMEM),
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    "Failed to allocate memory",
)
SAVING_MEMORY = (
    "If a model was running, start the same command with a lower --max_piece_tokens, such as 512, or a lower "
    "--per_device_eval_batch_size; neither changes a result. If the data is large, read less of it with "
    "--max_train_samples, --max_eval_samples, --max_predict_samples or --max_windows. To combine runs, name fewer, or "
    "lower --n_best_size."
)


class InputError(ValueError):
    """A wrong flag, file or directory. The message names it, and the remedy where there is one."""


class DivergedError(InputError):
    """Training has led to a loss, weights or logits that are not finite."""


class OutOfMemoryError(InputError):
    """The machine's or the device's memory has run out."""


class BusyError(InputError):
    """Another process holds the output directory."""


def first_line(error: BaseException) -> str:
    """A library's error, cut to a length that fits in one of ours."""
    if reason := getattr(error, "server_message", None):  # The Hub's, whose first line may be only a request's id.
        return f"{getattr(error, 'response').status_code}: {' '.join(reason.split())}"[:300]  # noqa: B009
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("(Request ID")]
    return lines[0].strip()[:300] if lines else type(error).__name__


def some_of(names: Sequence[str], limit: int = 5) -> str:
    """The first `limit` names, and how many more there are, for a message."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(number: float, plural: str) -> str:
    """Such as "1 context" or "2,000 contexts"."""
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def check_range(flags: object, *names: str, least: float, most: float = math.inf) -> None:
    """Refuse a flag, given as an attribute of `flags`, whose number is out of range. One that is None passes."""
    for name in names:
        if (value := getattr(flags, name)) is not None and not least <= value <= most:
            allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise InputError(f"--{name} must be {allowed}, not {value}.")


def import_extra(module: str, extra: str) -> Any:
    """A module that is installed only with one of the package's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {error.name}, which is not installed. In a clone of qa-experts: pip install ".[{extra}]"'
        ) from None


def is_out_of_room(error: BaseException | None) -> bool:
    """Whether the error, or one that led to it, says that the disk is full."""
    return error is not None and (any(words in str(error) for words in NO_ROOM) or is_out_of_room(error.__context__))


def is_out_of_memory(error: BaseException) -> bool:
    """torch, Arrow and ONNX Runtime each have their own way to say so."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in NO_MEMORY)


def is_main_process() -> bool:
    """Whether this is the first process of a launch, told without importing torch. A rank alone shows no launch."""
    for rank_variable, size_variable in RANK_VARIABLES.items():
        rank, size = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            return int(rank) == 0
    return True


def leaves_work_to_first_process() -> bool:
    """For a script that only one process of a launch runs: whether this is another one, which then says so."""
    if not is_main_process():
        print("This is not the first process of its launch, so it leaves the work to that one.", file=sys.stderr)
    return not is_main_process()


def close_standard_output() -> None:
    """Drop all further output, once its reader has gone, as under `| head`."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _refuse(error: InputError) -> NoReturn:
    print(printable(f"error: {error}"), file=sys.stderr)
    if path := os.environ.get(ERROR_FILE):
        Path(path).write_text(json.dumps({"kind": type(error).__name__, "message": str(error)}))
    sys.exit(2)


def run_script(main: Callable[[], object]) -> None:
    """Run a script's `main` with the log on standard error, and no traceback for a user's mistake."""
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A dataset's name must not end a run in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except InputError as error:
        _refuse(error)
    except PermissionError as error:
        print(printable(f"error: {error.filename or first_line(error)}: permission denied."), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        close_standard_output()
        sys.exit(141)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if is_out_of_memory(error):
            error.__traceback__ = None  # It holds on to all that filled the memory.
            _refuse(OutOfMemoryError(f"the memory has run out ({first_line(error)}). {SAVING_MEMORY}"))
        if not is_out_of_room(error):
            raise
        print(
            f"error: the disk is full ({first_line(error)}). Make room, then start the same command again.",
            file=sys.stderr,
        )
        sys.exit(1)
