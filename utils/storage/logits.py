"""Saved logits, the hand-off between stages: one Parquet file a dataset, one row a question or candidate."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.examples import AnswerType, Example, QuestionSet
from ..errors import InputError
from ..files import ParquetFormat, Rows
from ..numerics import Floats, Ints

LOGITS_FILE = "logits.parquet"


@dataclass(frozen=True, slots=True)
class QuestionLogits:
    """One model's output for one question. The context tokens of its W windows lie end to end, T in all.

    Pairs are (start, end). A token of white space has an empty range, and neither starts nor ends an answer.
    """

    sizes: Ints  # (W,) context tokens in each window
    offsets: Ints  # (T, 2) each token's characters
    logits: Floats  # (T, 2)
    null_logits: Floats  # (W, 2) at the classification token, which stands for "no answer here"
    log_normalizers: Floats  # (W, 2) logsumexp over the whole window, question included
    type_logits: Floats | None = None  # (W, 5), for a page's candidate


def same_windows(one: QuestionLogits, other: QuestionLogits) -> bool:
    """Whether two models cut a context into the same tokens and windows."""
    pairs = ((one.sizes, other.sizes), (one.offsets, other.offsets))
    return all(first is second or np.array_equal(first, second) for first, second in pairs)


@dataclass(frozen=True)
class DatasetLogits:
    """One model's output for a dataset, with the questions themselves."""

    questions: QuestionSet
    rows: Sequence[QuestionLogits]
    weights_fingerprint: str = ""


SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "question": pa.string(),
        "context": pa.large_string(),
        "answers": pa.list_(pa.string()),
        "spans": pa.list_(pa.list_(pa.int32(), 2)),
        "sizes": pa.list_(pa.int32()),
        "offsets": pa.list_(pa.int32()),
        "logits": pa.list_(pa.float32()),
        "null_logits": pa.list_(pa.float32()),
        "log_normalizers": pa.list_(pa.float32()),
        "type_logits": pa.list_(pa.float32()),
    }
)
EXAMPLE_COLUMNS = SCHEMA.names[:5]
ARRAY_COLUMNS = [field.name for field in fields(QuestionLogits)]
FORMAT = ParquetFormat("saved logits", version=1, schema=SCHEMA)


def write_logits(path: Path, saved: DatasetLogits) -> None:
    """Save a dataset's questions and logits."""
    FORMAT.write(path, logits_rows(saved), logits_metadata(saved))


def logits_metadata(saved: DatasetLogits) -> dict[str, Any]:
    """What the file says of the dataset."""
    questions = saved.questions
    return {
        "name": questions.name,
        "labelled": questions.labelled,
        "may_abstain": questions.may_abstain,
        "language": questions.language,
        "questions_fingerprint": questions.fingerprint,
        "weights_fingerprint": saved.weights_fingerprint,
    }


def logits_rows(saved: DatasetLogits) -> Rows:
    """A row of the file for each question."""
    return (
        {name: getattr(example, name) for name in EXAMPLE_COLUMNS}
        | {name: array.ravel() for name in ARRAY_COLUMNS if (array := getattr(row, name)) is not None}
        for example, row in zip(saved.questions.examples, saved.rows, strict=True)
    )


def read_logits(path: Path, like: DatasetLogits | None = None) -> DatasetLogits:
    """Read saved logits. What equals its twin in `like` is shared, so another expert costs only its logits."""
    twins = zip(like.questions.examples, like.rows, strict=True) if like else iter(())
    examples: list[Example] = []
    rows: list[QuestionLogits] = []
    with FORMAT.read(path) as (metadata, batches):
        for batch in batches:
            for example, row in zip(_examples(batch), _rows(batch), strict=True):
                twin_example, twin = next(twins, (example, row))
                shares = twin is not row and same_windows(row, twin)
                examples.append(twin_example if twin_example == example else example)
                rows.append(replace(row, sizes=twin.sizes, offsets=twin.offsets) if shares else row)
    questions = QuestionSet(
        metadata["name"], examples, metadata["labelled"], metadata["may_abstain"], metadata.get("language", "")
    )
    if questions.fingerprint != metadata["questions_fingerprint"]:
        raise InputError(f"The questions in {path} were changed after it was written. Save the logits again.")
    return DatasetLogits(questions, rows, metadata["weights_fingerprint"])


@contextmanager
def stream_logits(path: Path, rows: int) -> Iterator[tuple[dict[str, Any], Iterator[tuple[Example, QuestionLogits]]]]:
    """Yield the file's metadata, and its questions with their logits, of which only `rows` are held at a time."""
    with FORMAT.read(path, rows) as (metadata, batches):
        yield metadata, (pair for batch in batches for pair in zip(_examples(batch), _rows(batch), strict=True))


def _examples(batch: pa.RecordBatch) -> Iterator[Example]:
    contexts: dict[str, str] = {}  # Questions on one passage share one string.
    for row in batch.select(EXAMPLE_COLUMNS).to_pylist():
        context = contexts.setdefault(row["context"], row["context"])
        yield Example(row["id"], row["question"], context, tuple(row["answers"]), tuple(map(tuple, row["spans"])))


def _rows(batch: pa.RecordBatch) -> Iterator[QuestionLogits]:
    columns = []
    for name in ARRAY_COLUMNS:
        if name not in batch.schema.names or batch[name].null_count:  # Only candidates have type logits.
            continue
        # A copy, since Arrow's own buffers lie among its scratch space and would keep that from being freed.
        values, cuts = batch[name].values.to_numpy().copy(), batch[name].offsets.to_pylist()
        shape = {"sizes": (-1,), "type_logits": (-1, len(AnswerType))}.get(name, (-1, 2))
        columns.append([values[start:end].reshape(shape) for start, end in itertools.pairwise(cuts)])
    return map(QuestionLogits, *columns)


def answer_log_odds(row: QuestionLogits) -> float:
    """log((1 - P(none)) / P(none)) of a candidate's best window. For an untrained cross-encoder, its own score."""
    logits = np.asarray(row.type_logits, dtype=np.float64)
    return float((np.logaddexp.reduce(logits[:, : AnswerType.NONE], axis=1) - logits[:, AnswerType.NONE]).max())
