"""A dataset's windows as an Arrow table, which `Trainer` reads, and the cache of those tables."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value, concatenate_datasets
from filelock import FileLock

from ..data.examples import QuestionSet, digest
from ..files import cache_folder
from ..numerics import Ints
from .windows import Windower

EXAMPLES_A_BATCH = 500
CHARACTERS_A_BATCH = 10_000_000
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

FEATURES = Features(
    example=Value("int32"),  # the index of its question
    input_ids=List(Value("int32")),
    token_type_ids=List(Value("int8")),
    length=Value("int32"),
    context_start=Value("int32"),  # the position of the first context token
    offsets=List(Value("int32")),  # start, end, start, end, ... of the context tokens, in characters
    null_position=Value("int32"),
    start_position=Value("int32"),  # null_position in a window without the answer
    end_position=Value("int32"),
    targets=List(Value("int32")),  # start, end, start, end, ... of all its answers; the first two are those above
    question_cut=Value("bool"),
    unknown_at_edge=Value("bool"),  # an unknown token makes the label reach beyond the answer
    answerable=Value("bool"),
    answer_type=Value("int8"),  # an AnswerType for a page's candidate, else -1
)


@dataclass(frozen=True)
class Windows:
    """A dataset's windows, in the order of its questions, memory-mapped from the cache."""

    questions: QuestionSet
    rows: Dataset

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> np.ndarray:
        """One column of FEATURES, for all windows."""
        return self.rows.data.column(name).to_numpy()

    def with_column(self, name: str, values: Any) -> "Windows":
        """These windows with one more column. One named `token_...` has a list for each window, as long as that is."""
        table = self.rows.data.table.replace_schema_metadata().append_column(name, pa.array(values))
        return Windows(self.questions, Dataset(table, fingerprint=digest([self.questions.fingerprint, name])))

    def take(self, indices: list[int]) -> list[dict[str, Any]]:
        """Some of the windows, each as a dict of FEATURES."""
        return self.rows.__getitems__(indices)

    @cached_property
    def has_answer(self) -> np.ndarray:
        """For each window, whether it holds a gold span."""
        return self.column("start_position") != self.column("null_position")

    def rows_of(self, examples: Ints) -> Ints:
        """The rows of these examples' windows. An example that is given twice has its rows twice."""
        first, end = np.searchsorted(self.column("example"), [examples, examples + 1])
        counts = end - first
        return np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def windows_in_memory(questions: QuestionSet, windower: Windower) -> Windows:
    """The windows of examples that are read once, which the cache would only fill the disk with."""
    columns = windower.cut(questions.examples, range(len(questions)))
    return Windows(questions, Dataset(pa.table(columns, FEATURES.arrow_schema), fingerprint=questions.fingerprint))


def build_windows(
    questions: QuestionSet,
    windower: Windower,
    cache_dir: str | None = None,
    workers: int | None = None,
    rebuild: bool = False,
) -> Windows:
    """The windows of a dataset, cached under a key that covers its content, the tokenizer and the settings."""
    if not len(questions):
        return windows_in_memory(questions, windower)
    folder = cache_folder(cache_dir, "windows")
    examples = questions.examples
    listed = examples if isinstance(examples, list) else []  # A draw of candidates is made only when it is read.
    key = digest([questions.fingerprint, windower.fingerprint, [example.passages for example in listed]])
    longest = max((len(example.context) for example in listed), default=0)
    with FileLock(folder / f"{key}.lock"):
        for path in folder.glob(f"{key}*.arrow"):
            if not _is_whole(path):
                path.unlink()
        rows = Dataset.from_dict({"number": np.arange(len(examples))}).map(
            lambda numbers: windower.cut([examples[number] for number in numbers], numbers),
            input_columns="number",
            remove_columns="number",
            batched=True,
            batch_size=max(1, min(EXAMPLES_A_BATCH, CHARACTERS_A_BATCH // (longest + 1))),
            features=FEATURES,
            num_proc=workers if workers and workers > 1 else None,
            cache_file_name=str(folder / f"{key}.arrow"),
            new_fingerprint=key,
            load_from_cache_file=not rebuild,
            desc=f"Windows of {questions.name}",
        )
    return Windows(questions, rows)


def _is_whole(path: Path) -> bool:
    """Whether an Arrow stream has its end marker."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(END_OF_STREAM), 0))
        return file.read() == END_OF_STREAM


def join_windows(datasets: Sequence[Windows]) -> Dataset | None:
    """Several datasets' windows end to end, as a sampler indexes them. The column `dataset` numbers their datasets."""
    parts = [windows.with_column("dataset", np.full(len(windows), number)) for number, windows in enumerate(datasets)]
    return concatenate_datasets([part.rows for part in parts]) if parts else None


def remove_from_cache(datasets: list[Windows]) -> None:
    """Free the disk of windows that no other stage would read. The list is emptied, which unmaps their files."""
    files = [Path(file["filename"]) for windows in datasets for file in windows.rows.cache_files]
    datasets.clear()
    gc.collect()
    for file in files:
        with suppress(OSError):  # On Windows, another process of the launch may still have it mapped.
            file.unlink()
