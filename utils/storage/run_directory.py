"""A stage's output directory: who may write it, and `run.json`, which marks it as done."""

import json
import os
import platform
import shutil
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..data.examples import digest
from ..data.json_files import read_json
from ..errors import InputError, logger
from ..files import check_format_version, write_json
from .weights import WEIGHTS

DONE = "run.json"
STARTED = "run.started.json"
FORMAT_VERSION = 1
LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "evaluate", "accelerate", "numpy", "pyarrow")
RESULT_FOLDERS = ("eval", "predict", "scores")
SUMMARIES = ("ensemble.json", "results.md", "results.csv", "report.html")
RESULTS = (*RESULT_FOLDERS, "eval_results.json", "predict_results.json", *SUMMARIES)
TRAINING = (*WEIGHTS, "model.safetensors.index.json", "checkpoint-[0-9]*", "train_results.json", "trainer_state.json")

# Flags that cannot change a result. Paths are among them, since inputs are compared by their fingerprints.
INCIDENTAL = frozenset(
    """output_dir overwrite_output_dir resume_from_checkpoint model_name_or_path train_file validation_file test_file
    score_file hard_negatives_from candidates_from experts baseline readers compare average_with
    cache_dir overwrite_cache preprocessing_num_workers disable_tqdm report_to run_name
    log_level logging_steps logging_strategy logging_first_step save_total_limit per_device_eval_batch_size
    dataloader_num_workers local_rank keep_freed_memory""".split()  # noqa: SIM905
)


def run_fingerprint(record: Mapping[str, Any]) -> str:
    """A hash of a finished run's weights, inputs and flags, by which a later stage knows it again."""
    arguments = {name: value for name, value in record["arguments"].items() if name not in INCIDENTAL}
    return digest([record["weights_fingerprint"], record["inputs"], arguments])


def read_finished(directory: Path) -> dict[str, Any]:
    """The `run.json` of a stage that ran to its end."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    if (directory / STARTED).exists():
        raise InputError(f"The run in {directory} has not finished. Let it end, or start its command again.")
    if not (directory / DONE).exists():
        raise InputError(f"{directory} has no {DONE}, so it is not the --output_dir of a finished stage.")
    return read_stored_json(directory / DONE)


def read_record_if_any(directory: Path) -> dict[str, Any]:
    """A finished stage's `run.json`. Empty for a model from elsewhere, even one with a file of that name."""
    is_record = (directory / DONE).is_file() and b'"format_version"' in (directory / DONE).read_bytes()
    return read_finished(directory) if is_record else {}


def read_stored_json(path: Path, version: int = FORMAT_VERSION) -> dict[str, Any]:
    """A JSON file of a stage, whose `format_version` is at most `version`."""
    record = read_json(path)
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path} was not written by qa-experts.")
    check_format_version(path, record["format_version"], version)
    return record


class RunDirectory:
    """Guards an output directory, so that running a command again is safe.

    A finished run is kept, and an unfinished one goes on. Another run's work is never replaced unasked.
    """

    def __init__(self, path: Path, stage: str, arguments: Mapping[str, Any], inputs: Mapping[str, str]) -> None:
        self.path = path
        record = {"format_version": FORMAT_VERSION, "stage": stage, "arguments": arguments, "inputs": inputs}
        self.record: dict[str, Any] = json.loads(json.dumps(record, default=str))
        self._lock = FileLock(path / ".lock", blocking=False)

    def begin(self, overwrite: bool, trains: bool = False) -> bool:
        """Take the directory. False if this very run has already finished there."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}. Wait, or choose another --output_dir.") from None
        except OSError as error:
            raise InputError(f"--output_dir {self.path} cannot be written: {error.strerror}.") from None
        try:
            needed = self._prepare(overwrite, trains)
        except BaseException:
            self.release()
            raise
        if not needed:
            logger.info(f"{self.path} already holds this run. Pass --overwrite_output_dir to do it again.")
            self.release()
        return needed

    def finish(self, **facts: Any) -> None:
        """Write `run.json` with these facts, the versions and the hardware, and let the directory go."""
        hardware = {"machine": platform.machine(), "system": platform.system(), "cpus": os.cpu_count()}
        hardware |= facts.pop("hardware", {})
        write_json(self.path / STARTED, {**self.record, **facts, "versions": _versions(), "hardware": hardware})
        (self.path / STARTED).replace(self.path / DONE)
        self.release()

    def release(self) -> None:
        """Let the directory go, finished or not."""
        self._lock.release()

    def _prepare(self, overwrite: bool, trains: bool) -> bool:
        if not trains and self._holding(TRAINING):
            raise InputError(
                f"{self.path} holds a trained model, which this run would spoil. Use another --output_dir."
            )
        earlier = self._holding((STARTED, DONE))
        if not earlier and (foreign := self._holding(RESULT_FOLDERS)):
            raise InputError(f"{foreign[0]} is not from a run of these scripts. Choose another --output_dir.")
        if overwrite:
            write_json(self.path / STARTED, {**self.record, "stage": "an unfinished --overwrite_output_dir"})
            for path in self._holding((DONE, *RESULTS, *TRAINING)):
                remove = shutil.rmtree if path.is_dir() and not path.is_symlink() else Path.unlink
                remove(path)
        elif earlier:
            change = self._first_change(read_stored_json(earlier[0]))
            if change:
                raise InputError(
                    f"{self.path} holds another run: {change}. "
                    "Choose another --output_dir, or pass --overwrite_output_dir to replace it."
                )
            if earlier[0].name == DONE:
                return False
        elif foreign := self._holding((*RESULTS, *TRAINING)):
            raise InputError(
                f"{foreign[0]} is in the way. Choose another --output_dir, or pass --overwrite_output_dir."
            )
        for name in ("", *RESULT_FOLDERS):  # What a killed run was writing.
            for path in (self.path / name).glob("**/.*.partial" if name else ".*.partial"):
                path.unlink()
        write_json(self.path / STARTED, self.record)
        return True

    def _holding(self, patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.path.glob(pattern))]

    def _first_change(self, earlier: dict[str, Any]) -> str | None:
        if earlier["stage"] != self.record["stage"]:
            return f"it is from {earlier['stage']}"
        # A flag that only one of the two releases knows is no change.
        for name, value in self.record["arguments"].items():
            if name not in INCIDENTAL and earlier["arguments"].get(name, value) != value:
                return f"--{name} was {earlier['arguments'][name]} and is now {value}"
        for name in {**earlier["inputs"], **self.record["inputs"]}:
            if earlier["inputs"].get(name) != self.record["inputs"].get(name):
                return f"the input {name} has changed"
        return None


def _versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}
