"""Replace a folder's files so that, whenever the process dies, either all the old ones load or all the new ones.

1. The new files are written to FOLDER/.replacement, and checked there. The old ones are not touched.
2. One rename, to FOLDER/.replacing, decides for the new ones.
3. They are moved into place. That needs no room on the disk, and whoever opens the folder next completes it.

Runs, bundles and indexes are all replaced so. The folder itself stays, with any other files that it has.
"""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .files import STAGING, flush_to_disk, remove, write_json

DECIDED = ".replacing"
JOURNAL = ".journal.json"


def discard_replacement(folder: Path) -> None:
    """Remove a replacement that has not been decided for."""
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def replace_files(folder: Path, old: Iterable[Path]) -> None:
    """Steps 2 and 3: put the files of `folder / STAGING` in the place of the `old` ones."""
    staging = folder / STAGING
    new = [path for path in staging.rglob("*") if path.is_file() and path.name != JOURNAL]
    for path in new:
        flush_to_disk(path)
    moved = {path.relative_to(staging).as_posix() for path in new}
    removed = {path.relative_to(folder).as_posix() for path in old} - moved
    write_json(staging / JOURNAL, {"moved": sorted(moved), "removed": sorted(removed)})
    staging.rename(folder / DECIDED)
    finish_replacing(folder)


def finish_replacing(folder: Path) -> None:
    """Step 3, if it is due. Each part of it may be done twice, or by two processes at once."""
    decided = folder / DECIDED
    if not decided.is_dir():
        return
    with suppress(FileNotFoundError):
        journal = json.loads((decided / JOURNAL).read_bytes())
        remove(folder, [folder / name for name in journal["removed"]])
        for name in journal["moved"]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.move(decided / name, folder / name)
    shutil.rmtree(decided, ignore_errors=True)
