"""Find a user's documents in folders. Whatever is left out is named, with the reason."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..data.examples import digest
from ..errors import InputError, some_of
from ..storage.run_files import DONE, STARTED, matching
from ..storage.saved_run import SavedRun
from ..text.file_kinds import HTML_SUFFIXES, KINDS, SUFFIXES, suffix_of
from .secrets import is_named_like_a_secret

# Folders of version control and of dependencies, besides the hidden ones and any virtual environment.
TOOLS = {"__MACOSX", "CVS", "_darcs", "node_modules", "bower_components", "site-packages", "__pycache__", "venv"}
TO_SEARCH_ONE = "To search one, add its path to --documents."
# Each reason to leave something out, with what the user is told.
REASONS = {
    "secret": f"Left out, as named like a secret: {{}}. {TO_SEARCH_ONE}",
    "link": f"Left out, as links, which may lead anywhere: {{}}. {TO_SEARCH_ONE}",
    "hidden": f"Left out, as hidden or a tool's own: {{}}. {TO_SEARCH_ONE}",
    "result": f"Left out, as the results of a run: {{}}. {TO_SEARCH_ONE}",
    "excluded": "Excluded: {}.",
    "kind": f"Passed over, as no {KINDS} document: {{}}.",
    "closed": "Passed over, since they cannot be opened: {}.",
}


@dataclass
class Found:
    """What a look through the folders has found."""

    stamps: dict[str, str] = field(default_factory=dict)  # For each file to read, a text that changes when it does.
    left_out: dict[str, str] = field(default_factory=dict)  # For each other file or folder, a key of REASONS.
    matched: set[str] = field(default_factory=set)  # The patterns of `exclude` that named something.


class Exclusion:
    """A pattern of --exclude. In any case of letters, it is a name, or a path from a folder, here or the root."""

    def __init__(self, pattern: str) -> None:
        self.pattern, plain = pattern, os.path.normpath(Path(pattern).expanduser()).replace(os.sep, "/")
        forms = {plain.removeprefix("**/"), plain.replace("/**/", "/").removeprefix("**/")}
        globs = [*map(fnmatch.translate, forms), f"{re.escape(plain)}$"]  # A name may have [brackets] of its own.
        self._relative = re.compile("|".join(globs), re.IGNORECASE)
        self._absolute = Path(plain).resolve().as_posix().casefold() if "/" in plain else ""

    def matches(self, forms: Sequence[str], absolute: str) -> bool:
        """Whether it names the file that has these relative `forms` and this resolved path."""
        is_path = self._absolute == absolute.casefold() or fnmatch.fnmatch(absolute.casefold(), self._absolute)
        return is_path or any(map(self._relative.match, forms))


def stamp_of(name: str) -> str:
    """A text that changes whenever the file does, even if its old date is put back. Empty if it is gone."""
    try:
        status = os.stat(name)  # noqa: PTH116  (This runs for every file before every question.)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def find_documents(paths: Sequence[Path], exclude: Sequence[Exclusion] = ()) -> Found:
    """A path that is given itself is read whatever its name is. A file that is reached twice is listed once."""
    found, seen = Found(), set[str]()
    for path in paths:
        for name, absolute, reason in _entries_under(path, exclude, found.matched):
            if reason:
                found.left_out[name] = reason
            elif absolute not in seen:
                seen.add(absolute)
                found.stamps[name] = stamp_of(name)
    if sheets := [stamp_of(name) for name in found.left_out if name.lower().endswith(".css")]:
        mark = digest(sheets)  # A page's text depends on the sheets that it links.
        found.stamps |= {
            name: f"{own} {mark}" for name, own in found.stamps.items() if suffix_of(name) in HTML_SUFFIXES
        }
    for name in [*found.stamps, *(str(path) for path in paths if path.is_dir())]:  # These were named back in.
        if found.left_out.get(name) != "excluded" or name in found.stamps:
            found.left_out.pop(name, None)
    return found


def _entries_under(root: Path, exclude: Sequence[Exclusion], matched: set[str]) -> Iterator[tuple[str, str, str]]:
    """Each file and each folder that is not entered, with its resolved path and any reason to leave it out."""
    prefix, real = os.path.join(root, "").removeprefix(f".{os.sep}"), root.resolve().as_posix()  # noqa: PTH118

    def is_excluded(absolute: str, *forms: str) -> bool:
        forms = tuple(form.replace(os.sep, "/") for form in forms)
        patterns = {each.pattern for each in exclude if each.matches(forms, absolute)}
        matched.update(patterns)
        return bool(patterns)

    is_folder = root.is_dir()
    if is_excluded(real, str(root), *([] if is_folder else [root.name])):
        yield str(root), real, "excluded"
        return
    if not is_folder:
        yield str(root), real, "" if root.is_file() else "closed"
        return
    waiting, results = [""], set[str]()
    while waiting:
        inside = waiting.pop()
        try:
            entries = sorted(os.scandir(root / inside), key=lambda entry: entry.name)
        except OSError:
            yield prefix + inside, real, "closed"
            continue
        names = {entry.name for entry in entries}
        if inside and "pyvenv.cfg" in names:
            yield prefix + inside, real, "hidden"
            continue
        if DONE in names or STARTED in names:  # A report holds the answers that it was scored against.
            with suppress(InputError):
                written = SavedRun.open(root / inside, may_be_unfinished=True).files
                results |= {str(path.relative_to(root)) for path in matching(root / inside, written)}
        folders = []
        for entry in entries:
            own = inside + entry.name
            absolute = f"{real}/{own}".replace(os.sep, "/")
            excluded = exclude and is_excluded(absolute, entry.name, own, prefix + own)
            reason = "excluded" if excluded else "result" if own in results else _reason_to_leave_out(entry)
            if not reason and entry.is_dir():
                folders.append(own + os.sep)
            else:
                yield prefix + own, absolute, reason
        waiting += reversed(folders)


def _reason_to_leave_out(entry: os.DirEntry[str]) -> str:
    if entry.name.startswith((".", "~$")) or entry.name in TOOLS:
        return "hidden"
    if entry.is_symlink():
        return "link"
    if is_named_like_a_secret(entry.name):  # Before its kind, since the server lists the files of other kinds.
        return "secret"
    return "" if entry.is_dir() or (entry.is_file() and suffix_of(entry.name) in SUFFIXES) else "kind"


def describe_left_out(left_out: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A sentence for each reason among these (name, reason) pairs. Many images are counted, and hide no other file."""
    by_reason: dict[str, list[str]] = {reason: [] for reason in REASONS}
    for name, reason in left_out:
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        counts = Counter(map(suffix_of, names) if reason == "kind" else ())
        common = {kind: count for kind, count in counts.items() if count > 3 and kind not in SUFFIXES}
        rare = [name for name in names if suffix_of(name) not in common]
        parts = [some_of(rare, 30), *(f"{count:,} {kind} files" for kind, count in common.items())]
        if names:
            yield REASONS[reason].format(", ".join(filter(None, parts)))
