"""What a `[NAME=]SOURCE` argument stands for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from .columns import Columns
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
