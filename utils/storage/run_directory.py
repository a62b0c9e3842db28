"""A stage's output directory: who may write it, and `run.json`, which marks it as done."""

import functools
import glob
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .. import __version__
from ..data.examples import digest
from ..errors import BusyError, InputError, logger, some_of
from ..files import STAGING, discard_replacement, file_hash, remove, replace_files, write_json
from ..own_code import PACKAGE, own_modules
from .run_files import (
    ADAPTER_FILES,
    CUT_SHORT,
    DONE,
    IDEA,
    MODEL_FILES,
    PASSAGES,
    SAVED_MODEL,
    STARTED,
    checkpoints_in,
    matching,
    weight_files,
)
from .saved_run import INCIDENTAL, RUN_FORMAT, SavedRun, read_record
from .upgrades import Record

RESULT_FOLDERS = ("eval", "predict", "scores")

# These change no result either, but the hashes cover them.
MAY_CHANGE = frozenset(["max_piece_tokens", "packing", "keep_checkpoints", "json", "trust_remote_code"])
# These are paths, and what the files hold is among the inputs.
OF_AN_IDEA = frozenset(["idea", "unlabelled_file"])
# These say on which device a run works, or only repeat --precision.
OF_THE_DEVICE = frozenset(["use_cpu", "dataloader_pin_memory", "bf16", "fp16", "tf32", "ddp_backend"])
MAY_CHANGE_UNFINISHED = frozenset(["push_to_hub", "hub_model_id", "hub_revision", "hub_private_repo"])

LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "evaluate", "accelerate", "numpy", "pyarrow")


def refuse_other_stage(directory: Path, stage: str) -> None:
    """Refuse to write a command's few files into another stage's directory, even with --overwrite_output_dir."""
    if (found := SavedRun.open(directory, may_be_unfinished=True).stage) not in ("", stage):
        raise InputError(f"{directory} holds a run of {found}, which this would spoil. Choose another --output_dir.")


class RunDirectory:
    """Guards an output directory, so that running a command again is safe. As a context, it lets go at the end.

    A finished run is kept. Another run's work is never replaced unasked, nor before the new run has finished, and a
    file that no run recorded is never replaced at all. So a run writes its files to `work`, which is not always `path`.

    `files` are glob patterns of all that the run will write, and `reads` the paths of its inputs. A run that `resumes`
    goes on from what a stopped attempt has left. One that `is_restoring` has finished before, and only writes again
    what has been deleted since.
    """

    def __init__(
        self,
        path: Path,
        stage: str,
        arguments: Mapping[str, Any],
        inputs: Mapping[str, str],
        files: Sequence[str],
        reads: Iterable[Path] = (),
        resumes: bool = False,
        own_arguments: Mapping[str, Any] | None = None,
        chosen: Sequence[str] = (),
    ) -> None:
        self.path = self.work = path
        self._reads, self._resumes = [source.resolve() for source in reads], resumes
        record = {"format_version": RUN_FORMAT, "stage": stage, "arguments": arguments, "inputs": inputs}
        record |= {"own_arguments": own_arguments or {}, "chosen": chosen, "files": files, "code": code_version()}
        record["own_modules"] = own_module_hashes()
        self._record: Record = json.loads(json.dumps(record, default=str))
        self._lock = FileLock(path / ".lock", blocking=False)
        self._replaced: list[Path] = []
        self._lost: list[str] = []

    @property
    def is_restoring(self) -> bool:
        """Whether the run has finished before, and now only writes the results that were deleted."""
        return bool(self._lost)

    @property
    def run(self) -> SavedRun:
        """The run so far, as a later stage will see it."""
        return SavedRun.of(str(self.work), self._record)

    def note(self, **facts: Any) -> None:
        """Add facts to run.json before `begin`. They then also hold for the checkpoints of a run that is killed."""
        self._record |= facts

    def __enter__(self) -> "RunDirectory":
        return self

    def __exit__(self, *_: object) -> None:
        can_go_on = self._resumes and not self.is_restoring and self._work_in(self.work)
        if self._lock.is_locked and self.work != self.path and not can_go_on:
            discard_replacement(self.path)
        self._lock.release()

    def claim_if_free(self, name: str) -> None:
        """Before `begin`, add a file to those that the run writes, unless a file of the user's has that name."""
        if not (self.path / name).exists() or name in read_record(self.path).get("files", ()):
            self._record["files"].append(name)

    def begin(self, overwrite: bool, trains: bool = False) -> bool:
        """Take the directory. False if this very run has already finished there, and has lost nothing."""
        self._take_lock()
        earlier = read_record(self.path)
        is_finished, change, is_edited = (
            earlier.get("is_finished"),
            self._first_change(earlier),
            self._is_edited(earlier),
        )
        if not trains and (weight_files(self.path) or checkpoints_in(self.path)):
            raise InputError(
                f"{self.path} holds a trained model, which this run would spoil. Use another --output_dir."
            )
        if change and not overwrite and (is_finished or self._work_in(self.path)):
            raise InputError(
                f"{self.path} holds another run: {change}. "
                "Choose another --output_dir, or pass --overwrite_output_dir to replace it."
            )

        # The run is done. But if its members have moved or changed roles, its tables must say so.
        if is_finished and not overwrite and earlier.get("members") in (None, self._record.get("members")):
            also = " The code has changed since." if is_edited else ""
            logger.warning(f"{self.path} already holds this run.{also} Pass --overwrite_output_dir to do it again.")
            self._begin_restoring(earlier)
            return self.is_restoring

        # Or it replaces what is there, or it works in place: from the start, or from where it was stopped.
        owned = matching(self.path, earlier.get("files", ()))
        self._check_nothing_is_lost(owned, bool(earlier))
        if not self._resumes or (overwrite and (is_finished or change or is_edited)):
            self._begin_replacing(owned)
        elif is_edited and not change:
            logger.warning(f"The code has changed since the run in {self.path} began. Its work is kept all the same.")
        self._mark_as_started(had_run=bool(earlier))
        return True

    def _take_lock(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise BusyError(f"Another run is writing to {self.path}. Wait, or choose another --output_dir.") from None
        except OSError as error:
            raise InputError(f"--output_dir {self.path} cannot be written: {error.strerror}.") from None

    def _begin_restoring(self, earlier: Record) -> None:
        """If results are lost that need no training, run again on a copy. `finish` takes only the lost ones from it."""
        lost = [name for name in earlier["files"] if not (name.startswith("checkpoint-") or any(self.path.glob(name)))]
        if not any(fnmatch(name, pattern) for name in lost for pattern in (*MODEL_FILES, *ADAPTER_FILES)):
            self._lost = [name for name in lost if name not in SAVED_MODEL]
        if not self._lost:
            return
        logger.warning(f"Writing what has been deleted: {some_of(self._lost)}.")
        self.work = self.path / STAGING
        discard_replacement(self.path)
        kept = [name for name in earlier["files"] if not name.startswith("checkpoint-")]
        for path in matching(self.path, kept) if self._resumes else ():  # It reads its own weights and logits.
            (copy := self.work / path.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    def _begin_replacing(self, owned: Sequence[Path]) -> None:
        """Work beside the `owned` files until `finish`. A stopped attempt at the same replacement goes on."""
        self.work, self._replaced = self.path / STAGING, [*owned, self.path / STARTED]
        staged = read_record(self.work)
        if not (self._resumes and staged) or self._first_change(staged) or self._is_edited(staged):
            discard_replacement(self.path)

    def _mark_as_started(self, had_run: bool) -> None:
        """Also remove the half-written files of a killed attempt."""
        partial = (Path(pattern).with_name(f".{Path(pattern).name}*.partial") for pattern in self._record["files"])
        remove(self.work, matching(self.work, [*map(Path.as_posix, partial), *([CUT_SHORT] if had_run else [])]))
        self._note_hardware(read_record(self.work))
        write_json(self.work / STARTED, self._record)
        (self.work / DONE).unlink(missing_ok=True)

    def _note_hardware(self, stopped: Record) -> None:
        """Record this machine, and the others on which earlier attempts have done some of the work."""
        here = {"machine": platform.machine(), "system": platform.system(), "cpus": os.cpu_count()}
        self._record["hardware"] = here | self._record.get("hardware", {})
        before = [*stopped.get("earlier_hardware", ()), stopped.get("hardware")] if self._work_in(self.work) else []
        if others := [each for each in before if each not in (None, self._record["hardware"])]:
            self._record["earlier_hardware"] = others

    def finish(self, **facts: Any) -> None:
        """Write `run.json` with these facts, and the libraries' versions. Only now is an earlier run replaced."""
        if not self.is_restoring:
            self._write_record(facts | {"versions": library_versions()})
        else:
            written = set(filter(Path.is_file, self.work.rglob("*")))
            remove(self.work, written - set(matching(self.work, self._lost)))
        if self.work != self.path:
            replace_files(self.path, self._replaced)
            self.work = self.path

    def _write_record(self, facts: Record) -> None:
        written = matching(self.work, self._record["files"])
        facts["files"] = [glob.escape(path.relative_to(self.work).as_posix()) for path in written]
        marker = self.work / (STARTED if (self.work / STARTED).exists() else DONE)
        write_json(marker, self._record | facts)
        marker.replace(self.work / DONE)

    def _work_in(self, folder: Path) -> bool:
        """Whether the run in a folder has written anything that took time."""
        files = matching(folder, read_record(folder).get("files", ()))
        return any(path.name not in (PASSAGES, IDEA) for path in files)

    def _check_nothing_is_lost(self, owned: Sequence[Path], has_record: bool) -> None:
        """Refuse if a file of the user's has a name that this run writes, or an input is among the earlier run's."""
        foreign = sorted(set(matching(self.path, self._record["files"])) - set(owned))
        if foreign := foreign + ([] if has_record else matching(self.path, [DONE, STARTED, *RESULT_FOLDERS])):
            raise InputError(
                f"{foreign[0]} is in the way, and is not from a run of these scripts. "
                "Move it, or choose another --output_dir."
            )
        for path in owned:
            if path.resolve() in self._reads:
                raise InputError(f"{path} is an input, and this run would replace it. Choose another --output_dir.")

    def _is_edited(self, earlier: Record) -> bool:
        return bool(earlier) and earlier["code"]["fingerprint"] != self._record["code"]["fingerprint"]

    def _first_change(self, earlier: Record) -> str | None:
        if not earlier:
            return None
        if earlier["stage"] != self._record["stage"]:
            return f"it is from {earlier['stage']}"
        then, now = (record["arguments"] | record["own_arguments"] for record in (earlier, self._record))
        ignored = INCIDENTAL | MAY_CHANGE | OF_AN_IDEA | OF_THE_DEVICE
        ignored |= set(earlier["chosen"]) & set(self._record["chosen"])
        if not earlier["is_finished"]:  # Its remaining steps must have the size of those that it has taken.
            ignored = (ignored | MAY_CHANGE_UNFINISHED) - {"global_batch_size"}
        if then.get("global_batch_size") == now.get("global_batch_size"):
            ignored |= {"per_device_train_batch_size"}
        for name, value in now.items():  # A flag that only one of the two knows is no change.
            if name not in ignored and then.get(name, value) != value:
                return f"--{name} was {then[name]} and is now {value}"
        for name in {**earlier["inputs"], **self._record["inputs"]}:
            if earlier["inputs"].get(name) != self._record["inputs"].get(name):
                return f"the input {name} has changed"
        # The order decides each file's share and its place in a batch.
        orders = [" ".join(record.get("datasets", {}).get("train", ())) for record in (earlier, self._record)]
        if all(orders) and orders[0] != orders[1]:
            return f"the order of the training files was {orders[0]} and is now {orders[1]}"
        for name, fingerprint in self._record["own_modules"].items():
            if earlier.get("own_modules", {}).get(name, fingerprint) != fingerprint:
                return f"your module {name} has been edited"
        return None


def library_versions() -> dict[str, str]:
    """The versions of Python and of those LIBRARIES that are installed."""
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}


@functools.cache
def code_version() -> dict[str, str | None]:
    """The project's version, a clone's commit, and a fingerprint of the source, which any edit changes."""
    root, commit = PACKAGE.parent, None
    is_clone = PACKAGE.name == "utils" and (root / "pyproject.toml").exists()
    if is_clone and (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    sources = [*PACKAGE.rglob("*.py"), *(root.glob("run_*.py") if is_clone else ())]
    return {"version": __version__, "commit": commit, "fingerprint": digest(map(file_hash, sorted(sources)))}


def own_module_hashes() -> dict[str, str]:
    """A hash of each module of the user's that this process has imported. Any of them may shape the result."""
    return {name: digest([path.read_text("latin-1")]) for name, path in own_modules()}
