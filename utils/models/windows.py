"""Cut examples into overlapping windows of `[CLS] question [SEP] context [SEP]`, label them, and cache them."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value, concatenate_datasets
from filelock import FileLock
from tokenizers import Tokenizer

from ..data.examples import AnswerType, Example, QuestionSet, Span, digest
from ..errors import InputError, check_range
from ..files import cache_folder, file_hash
from ..numerics import Ints
from .tokenizing import definition_for_plain_text, tokenize

CACHE_VERSION = 4  # An edit to this file or to tokenizing.py is noticed without raising it.
LEAST_SPARE_TOKENS = 8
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
class WindowArguments:
    """The flags that set the size of windows."""

    max_seq_length: int = field(
        default=384, metadata={"help": "Tokens in a window, question included. Lower it if memory runs out."}
    )
    doc_stride: int = field(default=128, metadata={"help": "Context tokens that neighbouring windows share."})
    max_query_length: int = field(default=64, metadata={"help": "Tokens kept of a question."})

    def __post_init__(self) -> None:
        check_range(self, "doc_stride", least=0)
        check_range(self, "max_query_length", least=1)


class Windower:
    """Cuts windows for one tokenizer.

    Question and context are tokenised apart and joined by the tokenizer's own pair template. So a context
    is tokenised once for all its questions, and a long question cannot leave a window without room.
    """

    def __init__(self, tokenizer: Any, settings: WindowArguments) -> None:
        self.settings, self._empty_window_rate = settings, 1.0
        self._definition, self._unknown = definition_for_plain_text(tokenizer), tokenizer.unk_token_id
        backend = self._backend()
        probe = backend.encode("a", "b")
        # A run of special tokens, of question tokens (0) or of context tokens (1): (sequence, ids, type ids).
        self._template: list[tuple[int | None, list[int], list[int]]] = []
        for sequence, run in itertools.groupby(range(len(probe)), key=probe.sequence_ids.__getitem__):
            positions = list(run)
            self._template.append((sequence, [probe.ids[i] for i in positions], [probe.type_ids[i] for i in positions]))
        self._null_at_end = probe.ids[-1] == tokenizer.cls_token_id != probe.ids[0]
        if self._null_at_end and tokenizer.padding_side == "left":  # XLNet reads the context first.
            self._template = [(None if part is None else 1 - part, ids, kinds) for part, ids, kinds in self._template]
        specials = probe.sequence_ids.count(None)
        self._room = settings.max_seq_length - specials
        spare = self._room - settings.doc_stride
        if spare < LEAST_SPARE_TOKENS:
            raise InputError(
                f"--doc_stride {settings.doc_stride} is too large for --max_seq_length {settings.max_seq_length}. "
                f"It is the overlap of windows, and can be at most {max(self._room - LEAST_SPARE_TOKENS, 0)} here; "
                f"or raise the length to at least {settings.doc_stride + specials + LEAST_SPARE_TOKENS}."
            )
        # A quarter of what the overlap leaves always goes to new context, so that windows advance.
        self.question_limit = min(settings.max_query_length, spare - spare // 4)
        code = [file_hash(Path(__file__).with_name(name)) for name in ("windows.py", "tokenizing.py")]
        self.fingerprint = digest([CACHE_VERSION, code, backend.to_str(), self._template, asdict(settings)])

    def thinned(self, rate: float) -> "Windower":
        """A copy for training on whole pages, which keeps only this share of the windows without the answer."""
        thinner = copy.copy(self)
        thinner._empty_window_rate, thinner.fingerprint = rate, digest([self.fingerprint, rate])
        return thinner

    def _backend(self) -> Tokenizer:
        backend = Tokenizer.from_str(self._definition)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        return backend

    def cut(self, examples: Sequence[Example], numbers: Sequence[int]) -> dict[str, list[Any]]:
        """The columns of FEATURES for these examples, in order. Unless `thinned`, each gets at least one window."""
        backend = self._backend()
        contexts = tokenize(backend, [example.context for example in examples])
        questions = backend.encode_batch([example.question.strip() for example in examples], add_special_tokens=False)
        columns: dict[str, list[Any]] = {name: [] for name in FEATURES}
        for number, example, question in zip(numbers, examples, questions, strict=True):
            for window in self._windows(example, question.ids, *contexts[example.context]):
                for name, value in {"example": number, **window}.items():
                    columns[name].append(value)
        return columns

    def _windows(
        self, example: Example, question: list[int], context: list[int], offsets: Ints
    ) -> Iterator[dict[str, Any]]:
        kept = question[: self.question_limit]
        size, overlap = self._room - len(kept), self.settings.doc_stride
        answers = dict.fromkeys(tokens for span in example.spans if (tokens := _token_range(offsets, span)))
        unknown_at_edge = any(
            context[token] == self._unknown and not start <= offsets[token, 0] < offsets[token, 1] <= end
            for start, end in example.spans[:1]
            for token in _token_range(offsets, (start, end)) or ()
        )
        cuts = [0, *np.searchsorted(offsets[:, 0], example.pieces).tolist(), len(context)]
        ranges = (
            (first, min(first + size, last))
            for piece, last in itertools.pairwise(cuts)
            for first in range(piece, max(last - overlap, piece + 1), size - overlap)
        )
        for first, stop in ranges:
            input_ids, type_ids, context_start = self._join(kept, context[first:stop])
            null = len(input_ids) - 1 if self._null_at_end else 0
            shift = context_start - first
            inside = [(i + shift, j + shift) for i, j in answers if first <= i and j < stop] or [(null, null)]
            start, end = inside[0]
            kind = AnswerType.LONG if example.answer_type == AnswerType.SHORT and start == null else example.answer_type
            if example.whole_page and start == null:
                kind = AnswerType.NONE
                if int(digest([example.id, first]), 16) >= self._empty_window_rate * 16**32:
                    continue
            yield {
                "input_ids": input_ids,
                "token_type_ids": type_ids,
                "length": len(input_ids),
                "context_start": context_start,
                "offsets": offsets[first:stop].ravel(),
                "null_position": null,
                "start_position": start,
                "end_position": end,
                "targets": list(itertools.chain(*inside)),
                "question_cut": len(kept) < len(question),
                "unknown_at_edge": unknown_at_edge,
                "answerable": bool(example.answers),
                "answer_type": -1 if kind is None else int(kind),
            }

    def _join(self, question: list[int], context: list[int]) -> tuple[list[int], list[int], int]:
        input_ids: list[int] = []
        type_ids: list[int] = []
        context_start = 0
        for sequence, ids, kinds in self._template:
            if sequence == 1:
                context_start = len(input_ids)
            part = ids if sequence is None else (question, context)[sequence]
            input_ids += part
            type_ids += kinds if sequence is None else kinds[:1] * len(part)
        return input_ids, type_ids, context_start


def _token_range(offsets: Ints, span: Span) -> tuple[int, int] | None:
    """The first and the last token that overlap the span."""
    starts, ends = offsets.T
    touching = np.flatnonzero((starts < span[1]) & (ends > span[0]) & (starts < ends))
    return (int(touching[0]), int(touching[-1])) if len(touching) else None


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
    key = digest([questions.fingerprint, windower.fingerprint])
    folder = cache_folder(cache_dir, "windows")
    examples = questions.examples
    longest = max(len(example.context) for example in examples) if isinstance(examples, list) else 0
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
    """Several datasets' windows end to end, as a sampler indexes them; None if there are none."""
    return concatenate_datasets([windows.rows for windows in datasets]) if datasets else None
