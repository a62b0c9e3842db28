"""Load a split of a data set from the Hub. One that was loaded once also loads without a network."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, first_line, logger, some_of
from ..files import cache_folder, write_json
from .examples import digest
from .fields import Located
from .sources import HubSplit


def load_hub_split(hub: HubSplit) -> Any:
    """The split as a `datasets.Dataset`.

    Offline, `datasets` finds its own cache only for a data set that was fetched with all its splits. So a note says
    where this one is.
    """
    import datasets  # Takes a second, which the evaluation-only scripts need not pay.

    if Path(hub.repository).is_dir():  # A folder's own files are private.
        return _load(hub, str(cache_folder(hub.cache_dir, "datasets")))
    note = cache_folder(hub.cache_dir, "sources") / f"{digest([hub.repository, hub.config, hub.split])}.json"
    if datasets.config.HF_HUB_OFFLINE and (rows := _as_noted(note, hub)) is not None:
        return rows
    try:
        rows = _load(hub, hub.cache_dir)
    except InputError as error:
        if (rows := _as_noted(note, hub)) is None:
            raise
        logger.warning(f"{error} The copy from an earlier run is used.")
        return rows
    if rows.cache_files:
        with suppress(OSError):  # Another process may be writing the same.
            write_json(note, {"folder": str(Path(rows.cache_files[0]["filename"]).parent), "id": rows._fingerprint})
    return rows


def _as_noted(note: Path, hub: HubSplit) -> Any:
    """None if there is no note, or its files are gone."""
    from datasets import Dataset, DatasetInfo
    from datasets.arrow_reader import ArrowReader

    with suppress(OSError, ValueError):
        noted = json.loads(note.read_bytes())
        info = DatasetInfo.from_directory(noted["folder"])
        splits = "+".join(info.splits) if hub.split == "all" else hub.split
        parts = ArrowReader(noted["folder"], info).read(info.dataset_name, splits, info.splits.values())
        return Dataset(**parts, fingerprint=noted["id"])
    return None


def _load(hub: HubSplit, cache: str | None) -> Any:
    import datasets

    try:
        # Given only `split`, the loader would fetch and convert all the others too.
        files = datasets.load_dataset_builder(hub.repository, hub.config, cache_dir=cache).config.data_files
        wanted = {name: list(files[name]) for name in re.findall(r"\w+", hub.split) if name in (files or ())}
        options = {"data_files": wanted, "verification_mode": "no_checks"} if wanted else {}
        if files and not wanted and hub.split != "all":
            raise ValueError(f"Its splits are {', '.join(files)}.")
        return datasets.load_dataset(hub.repository, hub.config, split=hub.split, cache_dir=cache, **options)
    except Exception as error:  # The loader raises a dozen unrelated types.
        raise InputError(
            f"{hub} could not be loaded: {first_line(error)} Check the id, the split and your connection. "
            "If it is private or gated, log in with `hf auth login`."
        ) from None


def hub_rows(hub: HubSplit) -> Iterator[Located]:
    """The split's rows, or those of its subset."""
    rows = load_hub_split(hub)
    if hub.subset:
        if "subset" not in rows.column_names:
            raise InputError(f"{hub}: this data set has no `subset` column. Leave out :{hub.subset}.")
        present = rows.unique("subset")
        wanted = {name for name in present if name.casefold() == hub.subset.casefold()}
        if not wanted:
            raise InputError(f"{hub}: no such subset. This split has {some_of(sorted(present), 20)}.")
        rows = rows.select([index for index, name in enumerate(rows["subset"][:]) if name in wanted])
    # MRQA's token lists are most of its bytes, and nothing here reads them.
    rows = rows.remove_columns([name for name in ("context_tokens", "question_tokens") if name in rows.column_names])
    for number, row in enumerate(rows, 1):
        yield f"{hub}, row {number}", row
