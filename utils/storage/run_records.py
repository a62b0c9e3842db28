"""Read `run.json` as a plain dictionary. Only this package does so; all other code opens a `SavedRun`."""

from pathlib import Path

from ..data.examples import digest
from ..data.json_files import read_json
from ..errors import InputError
from ..files import check_format_version
from ..replacing import finish_replacing
from .run_files import DONE, STARTED
from .upgrades import Record, upgrade_record

RUN_FORMAT = 4
# Flags that cannot change a result. Paths are among them, since inputs are compared by their fingerprints.
# Stored runs hold hashes of all their other flags, so this set must never change.
INCIDENTAL = frozenset(
    """output_dir overwrite_output_dir resume_from_checkpoint model_name_or_path train_file validation_file test_file
    score_file hard_negatives_from candidates_from experts baseline readers compare average_with teacher
    cache_dir overwrite_cache preprocessing_num_workers disable_tqdm report_to run_name
    log_level logging_steps logging_strategy logging_first_step save_total_limit per_device_eval_batch_size
    dataloader_num_workers local_rank keep_freed_memory""".split()  # noqa: SIM905
)


def read_stored_json(path: Path, version: int) -> Record:
    """A JSON file of a stage, whose `format_version` is at most `version`."""
    record = read_json(path, "utf-8")
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path} was not written by qa-experts. Move or rename it.")
    check_format_version(path, record["format_version"], version)
    return record


def read_record(directory: Path) -> Record:
    """The record of the run in a directory, finished or not, in today's format. It is empty if there is none.

    It gains `is_finished`, and the `fingerprint` of its weights, inputs and flags, by which later stages know it again.
    """
    finish_replacing(directory)
    path = directory / (STARTED if (directory / STARTED).is_file() else DONE)
    if not path.is_file() or b'"format_version"' not in path.read_bytes():  # A model from elsewhere may have one too.
        return {}
    stored = read_stored_json(path, RUN_FORMAT)
    flags = {name: value for name, value in stored.get("arguments", {}).items() if name not in INCIDENTAL}
    flags |= stored.get("own_arguments", {})
    fingerprint = digest([stored.get("weights_fingerprint", ""), stored.get("inputs"), flags])
    return upgrade_record(stored, directory) | {"is_finished": path.name == DONE, "fingerprint": fingerprint}
