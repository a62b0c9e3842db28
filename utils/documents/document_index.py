"""A BM25 index over the passages of many documents, which follows their files and is kept in the cache."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from ..errors import InputError, first_line, logger, some_of
from ..text.bm25 import BM25, TermCounts, index_terms
from ..text.file_kinds import KINDS, check_documents_exist
from ..text.passages import PassageSize
from .document import Document
from .document_files import document_of, read_document
from .folders import TO_SEARCH_ONE, Exclusion, describe_left_out, find_documents
from .index_cache import Entry, IndexCache
from .secrets import PRIVATE_KEY
from .sections import Passage, cut_sections

PathLike = str | os.PathLike[str]
Documents = PathLike | Iterable[PathLike] | Mapping[str, str]
"""Files and folders, or a mapping of names to texts."""

DEFAULT_SIZE = PassageSize.for_window(384, 128)
MOST_COPIES = 50  # For each passage that is asked for, this many more are looked through for ones that are no copies.


class DocumentIndex:
    """Documents, cut into passages and indexed once. Before each question, files that have changed are read again.

    `exclude` has the names, paths or glob patterns of files and folders to leave out.
    """

    def __init__(
        self,
        documents: Documents,
        size: PassageSize = DEFAULT_SIZE,
        encoding: str | None = None,
        cache_dir: str | None = None,
        exclude: Iterable[str] = (),
    ) -> None:
        self._exclude = [Exclusion(pattern) for pattern in ([exclude] if isinstance(exclude, str) else exclude)]
        self._size, self._encoding, self.lock = size, encoding, threading.RLock()
        self._paths: list[Path] = []
        self._failed: dict[str, Entry] = {}  # The files that could not be read, which are not tried again.
        self._left_out: dict[str, str] = {}
        self._short: dict[str, str] = {}  # The `relative_name` of each file, which is slow to make for thousands.
        self._cache: IndexCache | None = None
        self._use({})
        if isinstance(documents, Mapping):
            if not all(isinstance(text, str) for text in documents.values()):
                raise InputError("A mapping of documents must have texts as its values.")
            self._use({name: self._entry(document_of(name, text)) for name, text in documents.items()})
            return
        self._paths = as_paths(documents)
        check_documents_exist(self._paths)
        try:
            self._cache = IndexCache(cache_dir, self._paths, [size, encoding])
            self._keep(self._cache.load())
        except (InputError, OSError) as error:
            logger.warning(f"The index is not kept. {error}")
        self.refresh(is_first=True)
        if not self._entries:
            where = some_of([str(path) for path in self._paths]) or "the empty list"
            raise InputError(f"There is no {KINDS} document that can be read in {where}.")

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> Document:
        return self._entries[name].document

    def relative_name(self, name: str) -> str:
        """A document's name without the path to its folder. Of several folders and files, each keeps its own name."""
        for path, own in self._own_names.items():
            if Path(name).is_relative_to(path):
                inside = Path(name).relative_to(path)
                return (inside if inside.parts and len(self._paths) == 1 else own / inside).as_posix()
        return name

    @cached_property
    def _own_names(self) -> dict[Path, str]:
        """The last part of each path, with a number where several have the same."""
        names = [path.resolve().name for path in self._paths]
        numbered = (
            f"{name} ({names[:at].count(name) + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
        )
        return dict(zip(self._paths, numbered, strict=True))

    def best(self, question: str, count: int) -> list[Passage]:
        """The passages that match best, without copies. Unless there are few, each shares a word with the question."""
        with self.lock:
            self.refresh()
            if self.missing and not self._entries:
                raise InputError(f"The documents are gone: {some_of(self.missing)} was moved, renamed or deleted.")
            numbers, scores = self._ranker.best(question, MOST_COPIES * count)
            found = [
                self._passages[number]._replace(score=score)
                for number, score in zip(numbers.tolist(), scores.tolist(), strict=True)
                if score > 0 or len(self._passages) <= count
            ]
        return list(itertools.islice(_without_copies(found), count))

    def has_word(self, word: str) -> bool:
        """Whether any document has this word, in any of its forms."""
        return any(map(self._ranker.has, index_terms(word)))

    @property
    def missing(self) -> list[str]:
        """The last part of each of its paths that is no longer there."""
        return [path.resolve().name for path in self._paths if not path.exists()]

    def current(self) -> tuple[dict[str, Document], dict[str, str]]:
        """The documents as they are now, and why others were passed over, both by their `relative_name`.

        What is left out on purpose is not among those, since its very name may be private.
        """
        with self.lock:
            self.refresh()
            causes = {
                name: "It is of a kind that cannot be read." for name, why in self._left_out.items() if why == "kind"
            }
            failed = {name: entry.document.warning for name, entry in self._failed.items()}
            causes |= {name: cause for name, cause in failed.items() if "private key" not in cause}
            short = self._short = {
                name: self._short.get(name) or self.relative_name(name) for name in self._entries | causes
            }
            documents = {short[name]: entry.document for name, entry in self._entries.items()}
        return documents, {short[name]: cause.replace(name, short[name]) for name, cause in causes.items()}

    def passages_of(self, name: str) -> list[Passage]:
        """A document's passages, in order."""
        return self._entries[name].passages

    def refresh(self, is_first: bool = False) -> None:
        """Read the files that are new or have changed, and forget those that are gone. What is new is said once."""
        if not self._paths:
            return
        found = find_documents(self._paths, self._exclude)
        for sentence in describe_left_out(sorted(found.left_out.items() - self._left_out.items())):
            logger.warning(sentence)
        self._left_out = found.left_out
        if is_first and (idle := [each.pattern for each in self._exclude if each.pattern not in found.matched]):
            logger.warning(f"--exclude {some_of(idle)} matches nothing among the documents.")
        progress = tqdm(found.stamps.items(), "Reading the documents", unit="file", delay=2, mininterval=1, leave=False)
        known = self._entries | self._failed
        entries = {name: self._current(name, stamp, known.get(name)) for name, stamp in progress}
        changed = [name for name in entries | known if entries.get(name) is not known.get(name)]
        for document in (entries[name].document for name in (entries if is_first else changed) if name in entries):
            if document.warning:
                logger.warning(
                    f"{document.name} {document.warning}" if document.text else f"Passed over: {document.warning}"
                )
        if changed or is_first:
            self._keep(entries)
            self._use(self._entries)
        if changed and self._cache:
            self._cache.save(entries, changed)

    def _keep(self, entries: Mapping[str, Entry]) -> None:
        self._entries = {name: entry for name, entry in entries.items() if entry.document.text}
        self._failed = {name: entry for name, entry in entries.items() if not entry.document.text}

    def _current(self, name: str, stamp: str, known: Entry | None) -> Entry:
        if known and known.stamp == stamp:
            return known
        try:
            return self._entry(self._read(Path(name)), stamp)
        except Exception as error:  # A parser may fail in any way, and one file must not spoil the search.
            cause = str(error) if isinstance(error, InputError) else f"{name} cannot be read ({first_line(error)})."
            may_pass = isinstance(error.__context__ or error, OSError | MemoryError)  # The next search tries again.
            return self._entry(Document(name, "", warning=cause), stamp)._replace(is_kept=not may_pass)

    def _read(self, path: Path) -> Document:
        document = read_document(path, self._encoding)
        if key := PRIVATE_KEY.search(document.text):
            if not key.start():
                raise InputError(f"{path} is a private key.")
            if path not in self._paths:
                raise InputError(f"{path} holds a private key. {TO_SEARCH_ONE}")
        return document

    def _entry(self, document: Document, stamp: str = "") -> Entry:
        passages = cut_sections(document, self._size)
        terms = TermCounts.of(" ".join([each.file_words, *each.headings, each.text]) for each in passages)
        return Entry(document, passages, terms, stamp)

    def _use(self, entries: dict[str, Entry]) -> None:
        self._entries, self._ranker = entries, BM25([entry.terms for entry in entries.values()])
        self._passages = [passage for entry in entries.values() for passage in entry.passages]


def as_paths(documents: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    given = [documents] if isinstance(documents, str | os.PathLike) else list(documents)
    if not all(isinstance(path, str | os.PathLike) and path != "" for path in given):
        raise InputError("Give the documents as paths of files and folders, or as a mapping of names to texts.")
    return [Path(path).expanduser() for path in given]


def _without_copies(passages: Iterable[Passage]) -> Iterator[Passage]:
    """A copy has the same headings and the same text, to the sign and the digit. Only its spacing may differ."""
    seen: set[tuple[object, ...]] = set()
    for passage in passages:
        if (key := (passage.headings, *passage.text.split())) not in seen:
            seen.add(key)
            yield passage
