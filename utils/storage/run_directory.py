"""A stage's output directory: who may write it, and `run.json`, which marks it as done."""

import glob
import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..data.examples import digest
from ..data.json_files import read_json
from ..errors import InputError, logger
from ..files import check_format_version, write_json
from .run_files import ADAPTER_FILES, SAVED_MODEL, SUMMARIES, checkpoints_in, matching, recorded_files, remove
from .versions import code_version, library_versions
from .weights import weight_files

DONE = "run.json"
STARTED = "run.started.json"
FORMAT_VERSION = 1
RESULT_FOLDERS = ("eval", "predict", "scores")

# Flags that cannot change a result. Paths are among them, since inputs are compared by their fingerprints.
INCIDENTAL = frozenset(
    """output_dir overwrite_output_dir resume_from_checkpoint model_name_or_path train_file validation_file test_file
    score_file hard_negatives_from candidates_from experts baseline readers compare average_with teacher
    cache_dir overwrite_cache preprocessing_num_workers disable_tqdm report_to run_name
    log_level logging_steps logging_strategy logging_first_step save_total_limit per_device_eval_batch_size
    dataloader_num_workers local_rank keep_freed_memory""".split()  # noqa: SIM905
)
# These may also change while a run is unfinished. They are apart, since stored fingerprints cover them.
MAY_CHANGE_UNFINISHED = frozenset(
    ["max_piece_tokens", "push_to_hub", "hub_model_id", "hub_revision", "hub_private_repo"]
)
# Flags that older runs do not record, with the value that those runs had in effect.
LATER_FLAGS: dict[str, Any] = {
    "language": [],
    "page_input": None,
    "keep_first_paragraph": False,
    "numbers": None,
    "method": "average",
    "lora_rank": None,
    "merge_adapter": False,
    "max_windows": None,
}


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
        raise InputError(f"{path} was not written by qa-experts. Move or rename it.")
    check_format_version(path, record["format_version"], version)
    return record


class RunDirectory:
    """Guards an output directory, so that running a command again is safe.

    A finished run is kept, and an unfinished one goes on. Another run's work is never replaced unasked, and a file
    that no run recorded is never replaced at all.

    `files` are glob patterns of all that the run will write, and `reads` the paths of its inputs. `members` are the
    runs that a summary shows: if they have moved or changed roles, its tables are written again.
    """

    def __init__(
        self,
        path: Path,
        stage: str,
        arguments: Mapping[str, Any],
        inputs: Mapping[str, str],
        files: Sequence[str] | None = None,
        reads: Iterable[Path] = (),
        members: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self._reads = path, [source.resolve() for source in reads]
        record = {"format_version": FORMAT_VERSION, "stage": stage, "arguments": arguments, "inputs": inputs}
        record |= {"files": recorded_files(record) if files is None else files, "code": code_version()}
        record |= {"members": members} if members else {}
        self.record: dict[str, Any] = json.loads(json.dumps(record, default=str))
        self._lock = FileLock(path / ".lock", blocking=False)

    def claim_if_free(self, name: str) -> None:
        """Before `begin`, add a file to those that the run writes, unless a file of the user's has that name."""
        earlier = [read_stored_json(self.path / marker) for marker in (STARTED, DONE) if (self.path / marker).exists()]
        if not (self.path / name).exists() or any(name in recorded_files(record) for record in earlier):
            self.record["files"].append(name)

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
        facts |= {"versions": library_versions(), "hardware": hardware | facts.get("hardware", {})}
        facts["files"] = self._patterns_of(matching(self.path, self.record["files"]))
        write_json(self.path / STARTED, self.record | facts)
        (self.path / STARTED).replace(self.path / DONE)
        self.release()

    def release(self) -> None:
        """Let the directory go, finished or not."""
        self._lock.release()

    def _prepare(self, overwrite: bool, trains: bool) -> bool:
        marker = next((self.path / name for name in (STARTED, DONE) if (self.path / name).exists()), None)
        earlier = read_stored_json(marker) if marker else {}
        finished = marker == self.path / DONE
        owned = matching(self.path, recorded_files(earlier)) if earlier else []
        change = self._first_change(earlier, finished) if earlier else None
        edited = bool(earlier) and earlier.get("code", {}).get("fingerprint") != self.record["code"]["fingerprint"]
        if not trains and (weight_files(self.path) or checkpoints_in(self.path)):
            raise InputError(
                f"{self.path} holds a trained model, which this run would spoil. Use another --output_dir."
            )
        if change and not overwrite and (finished or owned):
            raise InputError(
                f"{self.path} holds another run: {change}. "
                "Choose another --output_dir, or pass --overwrite_output_dir to replace it."
            )
        if edited and not (change or overwrite):
            logger.warning(f"The code has changed since the run in {self.path} began. Its work is kept all the same.")
        if finished and not overwrite and not self._is_stale(earlier):
            return False
        self._check_nothing_is_lost(owned, bool(earlier))
        if overwrite and (finished or change or edited):
            clearing = {"stage": "an unfinished --overwrite_output_dir", "files": self._patterns_of(owned)}
            write_json(self.path / STARTED, self.record | clearing)
            remove(self.path, owned)
        partial = (Path(pattern).with_name(f".{Path(pattern).name}.*.partial") for pattern in self.record["files"])
        remove(self.path, matching(self.path, [*map(Path.as_posix, partial), f".{STARTED}.*.partial"]))
        write_json(self.path / STARTED, self.record)
        (self.path / DONE).unlink(missing_ok=True)
        return True

    def _check_nothing_is_lost(self, owned: Sequence[Path], has_record: bool) -> None:
        """Refuse if a file of the user's has a name that this run writes, or an input is among the earlier run's."""
        foreign = sorted(set(matching(self.path, self.record["files"])) - set(owned))
        if foreign := foreign + ([] if has_record else matching(self.path, RESULT_FOLDERS)):
            raise InputError(
                f"{foreign[0]} is in the way, and is not from a run of these scripts. "
                "Move it, or choose another --output_dir."
            )
        for path in owned:
            if path.resolve() in self._reads:
                raise InputError(f"{path} is an input, and this run would replace it. Choose another --output_dir.")

    def _is_stale(self, earlier: Mapping[str, Any]) -> bool:
        """Whether a finished run shows its members wrongly, or has lost results that can be had without training."""
        if "members" in earlier:
            moved = earlier["members"] != self.record.get("members")
        else:
            roles = ("experts", "readers", "baseline", "compare")
            moved = any(earlier["arguments"].get(role) != self.record["arguments"].get(role) for role in roles)
        lost = [name for name in earlier.get("files", ()) if not any(self.path.glob(name))]
        if "files" not in earlier and "members" in self.record:
            lost = [name for name in SUMMARIES if not (self.path / name).exists()]
        lost = [name for name in lost if not name.startswith("checkpoint-")]
        return moved or (
            bool(lost)
            and not any(fnmatch(name, pattern) for name in lost for pattern in (*SAVED_MODEL, *ADAPTER_FILES))
        )

    def _patterns_of(self, files: Iterable[Path]) -> list[str]:
        return [glob.escape(path.relative_to(self.path).as_posix()) for path in files]

    def _first_change(self, earlier: Mapping[str, Any], finished: bool) -> str | None:
        if earlier["stage"] != self.record["stage"]:
            return f"it is from {earlier['stage']}"
        ignored = INCIDENTAL | ({"max_piece_tokens"} if finished else MAY_CHANGE_UNFINISHED)
        flags = LATER_FLAGS | earlier["arguments"]
        # Any other flag that only one of the two releases knows is no change.
        for name, value in self.record["arguments"].items():
            if name not in ignored and flags.get(name, value) != value:
                return f"--{name} was {flags[name]} and is now {value}"
        for name in {**earlier["inputs"], **self.record["inputs"]}:
            if earlier["inputs"].get(name) != self.record["inputs"].get(name):
                return f"the input {name} has changed"
        return None
