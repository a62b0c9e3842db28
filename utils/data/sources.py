"""What a `[NAME=]SOURCE` argument stands for: files, or a split on the Hub, which loads offline once it is cached."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, first_line, logger, some_of
from ..files import cache_folder, write_json
from .examples import digest
from .fields import Columns, Located
from .text_files import STANDARD_INPUT

KNOWN_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|xlsx|parquet|gz))+$", re.IGNORECASE)
HUB_SOURCE = re.compile(r"hf:(?P<repository>[^:]+):(?P<split>[^:\[]+(?:\[.*\])?)(?::(?P<subset>[^:]+))?")


@dataclass(frozen=True)
class HubSplit:
    """A split of a data set on the Hub, or only its rows with one value in the `subset` column."""

    repository: str
    config: str | None
    split: str
    subset: str | None = None
    cache_dir: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        path = "/".join(filter(None, [self.repository, self.config]))
        return ":".join(filter(None, ["hf", path, self.split, self.subset]))

    @property
    def default_name(self) -> str:
        """The dataset's name if the user gives none."""
        return self.subset or "-".join(filter(None, [Path(self.repository).name, self.config]))


@dataclass(frozen=True)
class Source:
    """One named dataset: where it is, and how its columns and text are to be read."""

    name: str
    location: Path | HubSplit
    columns: Columns = ()
    encoding: str | None = None

    def __post_init__(self) -> None:
        # The name becomes a folder of the output directory, and part of metric keys.
        if not self.name.strip(". ") or re.search(r"[/\\\x00-\x1f]", self.name) or len(self.name.encode()) > 200:
            raise InputError(f"{self.name!r} cannot name a dataset or its folder. Use NAME={self.location}.")
        if self.name.casefold() in ("macro", "best", "long", "short", "submission.csv", "questions.csv"):
            raise InputError(
                f"The name {self.name} would clash with a key or file of the output. Use NAME={self.location}."
            )


def resolve_sources(
    arguments: Iterable[str], columns: Columns = (), encoding: str | None = None, cache_dir: str | None = None
) -> list[Source]:
    """The datasets that one flag's arguments name, in order."""
    sources: dict[str, Source] = {}
    for argument in arguments:
        for source in _expand(argument, cache_dir):
            # Some file systems do not tell `Squad` from `squad`.
            first = sources.setdefault(source.name.casefold(), source)
            if first is not source:
                raise InputError(
                    f"Two datasets are named {source.name}: {first.location} and {source.location}. "
                    "Give one another name with NAME=SOURCE."
                )
    return [replace(source, columns=columns, encoding=encoding) for source in sources.values()]


def _expand(argument: str, cache_dir: str | None) -> list[Source]:
    name, location = None, argument
    if "=" in argument and not argument.startswith("hf:") and not Path(argument).exists():
        name, location = argument.split("=", 1)
    if location.startswith("hf:"):
        split = replace(_hub_split(location), cache_dir=cache_dir)
        return [Source(split.default_name if name is None else name, split)]
    path = Path(location).expanduser()
    if path == STANDARD_INPUT:
        return [Source("stdin" if name is None else name, path)]
    if not location or not path.exists():
        raise InputError(f"{location or argument}: no such file or directory. For data on the Hub, write hf:ID:SPLIT.")
    if not path.is_dir():
        return [Source(_default_name(path) if name is None else name, path)]
    if (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow"))):
        raise InputError(
            f"{path} was written by save_to_disk. Load it, and save each split with to_parquet or to_json."
        )
    files = sorted(file for file in path.iterdir() if file.is_file() and not _is_clutter(file))
    if not files:
        raise InputError(f"{path} holds no data files. Its subdirectories are not searched.")
    prefix = "" if name is None else f"{name}-"
    return [Source(prefix + _default_name(file), file) for file in files]


def _default_name(path: Path) -> str:
    return KNOWN_SUFFIXES.sub("", path.name)


def _is_clutter(path: Path) -> bool:
    """Hidden files, notes, what Excel, Windows and Spark leave in a folder, and the caches of the course's code."""
    name = path.name.lower()
    is_marker = name in ("desktop.ini", "thumbs.db") or (name.startswith("_") and not path.suffix)
    return is_marker or name.startswith((".", "~$", "readme", "license")) or name.endswith("_encodings.pt")


def _hub_split(location: str) -> HubSplit:
    match = HUB_SOURCE.fullmatch(location)
    if not match:
        raise InputError(f"{location}: write a Hub data set as hf:ID[/CONFIG]:SPLIT[:SUBSET].")
    repository, config = match["repository"], None
    if not Path(repository).is_dir() and repository.count("/") >= 2:
        repository, config = repository.rsplit("/", 1)
    return HubSplit(repository, config, match["split"], match["subset"])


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
