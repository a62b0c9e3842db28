"""Turn SQuAD, MRQA, Label Studio and flat records into examples. FORMATS is the table of them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..errors import InputError, logger, some_of
from .answer_spans import StatedAnswer, nearest_span, stated_span
from .columns import COLUMNS_HELP, Columns, parse_columns, standard_names
from .examples import Example, QuestionSet
from .fields import Record, as_object, check_lengths, list_field, rows_of, text_field
from .label_studio import is_task, task_question
from .records import read_records
from .sources import Source, resolve_sources

BlankAnswers = Literal["unanswerable", "unlabelled"]
Question = tuple[str, str, Record]
"""A question's location in its file, its context, and its other fields under the standard names."""

ENCODING_HELP = "Of text files, such as cp1251. UTF-8, UTF-16 and Windows-1252 need no flag."


@dataclass(frozen=True, kw_only=True)
class LayoutArguments:
    """The flags that say how data files are to be read."""

    columns: list[str] = field(default_factory=list, metadata={"help": COLUMNS_HELP})
    blank_answers: BlankAnswers | None = field(
        default=None, metadata={"help": "What a blank answer means in a file where other questions have one."}
    )
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})

    def resolve(self, arguments: Iterable[str]) -> list[Source]:
        """The datasets that a flag's arguments name, to be read in this way."""
        return resolve_sources(arguments, parse_columns(self.columns), self.encoding)


@dataclass
class Repairs:
    """Ids of the questions whose answers were not where their file said, and the questions set aside as unlabelled."""

    moved: list[str] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)
    unlabelled: list[Example] = field(default_factory=list)


def read_questions(source: Source, blank_answers: BlankAnswers | None = None) -> tuple[QuestionSet, Repairs]:
    """Read and check one dataset. `blank_answers` says what a missing answer means where others are given."""
    examples: list[Example] = []
    locations: dict[str, str] = {}
    repairs = Repairs()
    unclear: dict[str, Example] = {}
    marked_unanswerable = False
    for record_location, record in read_records(source.location, source.columns, source.encoding):
        for location, context, qa in questions_in(record, record_location, source.columns):
            example = parse_example(qa, context, location, repairs, f"{source.name}-{len(examples) + 1}")
            if example.id in locations:
                raise InputError(
                    f"The id {example.id} is used twice: at {locations[example.id]} and at {location}. "
                    "Ids must be unique within a dataset."
                )
            locations[example.id] = location
            examples.append(example)
            marked_unanswerable |= qa.get("is_impossible") is True
            if not example.answers and not _states_no_answer(qa):
                unclear[example.id] = example
    if not examples:
        raise InputError(f"{source.location} holds no questions.")
    labelled = marked_unanswerable or any(example.answers for example in examples)
    if labelled and unclear and not blank_answers:
        raise InputError(
            f"{locations[next(iter(unclear))]}: the answer is missing or blank ({len(unclear):,} of {len(examples):,} "
            "questions). Say what that means: --blank_answers unlabelled, or --blank_answers unanswerable "
            "(which --version_2_with_negative implies)."
        )
    if labelled and blank_answers == "unlabelled":
        repairs.unlabelled = list(unclear.values())
        examples = [example for example in examples if example.id not in unclear]
    may_abstain = labelled and not all(example.answers for example in examples)
    return QuestionSet(source.name, examples, labelled, may_abstain), repairs


def log_repairs(name: str, repairs: Repairs) -> None:
    """Warn of each kind of repair, with its count and some ids."""
    if repairs.unlabelled:
        ids = [example.id for example in repairs.unlabelled]
        logger.warning(f"{name}: {len(ids):,} unlabelled questions are neither trained on nor scored: {some_of(ids)}.")
    if repairs.moved:
        logger.warning(
            f"{name}: {len(repairs.moved):,} questions had a wrong or missing answer offset, now at the nearest "
            f"occurrence of the text: {some_of(repairs.moved)}."
        )
    if repairs.not_found:
        logger.warning(
            f"{name}: the answers of {len(repairs.not_found):,} questions are not in their contexts. "
            f"They are scored, but not trained on: {some_of(repairs.not_found)}."
        )


def _read_task(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """Label Studio: {"data": {"question", "text"}, "annotations": [{"result": [...]}]}"""
    yield from _read_flat(task_question(record, _renamed(record["data"], columns, location), location), location, ())


def _read_paragraph(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """A paragraph of SQuAD, or a line of MRQA: {"context", "qas": [{"question", "answers"}]}"""
    context = text_field(record, "context", location)
    for number, qa in enumerate(list_field(record, "qas", location), 1):
        here = f"{location}, question {number}"
        yield here, context, _renamed(as_object(qa, here), columns, here)


def _read_collection(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """SQuAD's outer levels, whose items are records in turn: {"data": [...]} or {"paragraphs": [...]}"""
    key, label = ("paragraphs", "paragraph") if "paragraphs" in record else ("data", "entry")
    for number, part in enumerate(list_field(record, key, location), 1):
        yield from questions_in(part, f"{location}, {label} {number}", columns)


def _read_flat(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """One question: {"question", "context", "answers"}"""
    for name in ("question", "context"):
        if name not in record:
            raise InputError(f"{location}: `{name}` is missing. If it has another name, pass --columns {name}=NAME.")
    yield location, text_field(record, "context", location), record


class DataFormat(NamedTuple):
    """A layout of records. `read` takes a record that it `matches`, the record's location, and --columns."""

    matches: Callable[[Record], bool]
    read: Callable[[Record, str, Columns], Iterable[Question]]


# A record is read by the first format that matches it.
FORMATS = {
    "Label Studio": DataFormat(is_task, _read_task),
    "paragraph": DataFormat(lambda record: "qas" in record, _read_paragraph),
    "collection": DataFormat(
        lambda record: "question" not in record and ("paragraphs" in record or "data" in record), _read_collection
    ),
    "flat": DataFormat(lambda record: "question" in record or "context" in record, _read_flat),
    "MRQA's header": DataFormat(lambda record: "header" in record, lambda record, location, columns: []),
}


def questions_in(record: Any, location: str, columns: Columns = ()) -> Iterator[Question]:
    """Each question of a record in any of the FORMATS."""
    if is_page(record):
        raise InputError(
            f"{location}: a Natural Questions page. Pages go to run_expert.py, and not mixed with questions."
        )
    record = _renamed(as_object(record, location), columns, location)
    for data_format in FORMATS.values():
        if data_format.matches(record):
            return iter(data_format.read(record, location, columns))
    raise InputError(
        f"{location}: not SQuAD, MRQA or a flat record with a question and a context. Its fields are: "
        f"{some_of(list(record), 8) or 'none'}. Name yours with --columns question=NAME context=NAME."
    )


def _renamed(record: Record, columns: Columns, location: str) -> Record:
    names = standard_names(tuple(record), columns, location)
    return record | {name: record[column] for column, name in names.items()}


def parse_example(qa: Record, context: str, location: str, repairs: Repairs, spare_id: str) -> Example:
    """Check a question's fields and find its answers' spans, noting in `repairs` what was not as stated."""
    identifier = "" if qa.get("id") is None else text_field(qa, "id", location, numbers=True)
    identifier = identifier if identifier.strip() else spare_id
    question = text_field(qa, "question", location).strip()
    if not question:
        raise InputError(f"{location}: `question` is blank.")
    check_lengths(question, context, location)
    stated = [] if qa.get("is_impossible") is True else _stated_answers(qa, location)
    detected = _detected_answers(qa, location) if stated else []
    spans, moved = [], False
    for answer in detected or stated:
        span = stated_span(context, answer)
        if span is None:
            span = nearest_span(context, answer)
            moved |= span is not None
        if span is not None:
            spans.append(span)
    if moved:
        repairs.moved.append(identifier)
    if stated and not spans:
        repairs.not_found.append(identifier)
    texts = dict.fromkeys(answer.text for answer in stated)
    return Example(identifier, question, context, tuple(texts), tuple(dict.fromkeys(spans)))


def _states_no_answer(qa: Record) -> bool:
    if qa.get("is_impossible") is not None:
        return qa["is_impossible"] is True
    answers = qa.get("answers")
    return (answers.get("text") if isinstance(answers, dict) else answers) == []


def _stated_answers(qa: Record, location: str) -> list[StatedAnswer]:
    answers = []
    starts = qa.get("answer_start")
    starts = starts if isinstance(starts, list) else [starts]
    given = qa.get("answers")
    for number, row in enumerate(rows_of(None if _is_nan(given) else given, "answers", location)):
        row = row if isinstance(row, dict) else {"text": row, "start": starts[number] if number < len(starts) else None}
        if row.get("text", "") is not None:  # A null is a blank answer; a missing key is an error.
            start = _offset(row.get("answer_start", row.get("start")), location)
            answers.append(StatedAnswer(text_field(row, "text", location, numbers=True), start))
    return [answer for answer in answers if answer.text.strip()]


def _detected_answers(qa: Record, location: str) -> list[StatedAnswer]:
    """MRQA's occurrences, whose ends are inclusive. The Hub has {start: [], end: []} where files have pairs."""
    answers = []
    for row in rows_of(qa.get("detected_answers"), "detected_answers", location):
        text = text_field(as_object(row, location), "text", location, numbers=True)
        for span in rows_of(row.get("char_spans"), "char_spans", location):
            pair = [span.get("start"), span.get("end")] if isinstance(span, dict) else span
            if not isinstance(pair, list) or len(pair) != 2:
                raise InputError(f"{location}: `char_spans` must hold [start, end] pairs.")
            start, end = (_offset(value, location) for value in pair)
            answers.append(StatedAnswer(text, start, None if end is None else end + 1))
    return [answer for answer in answers if answer.text.strip()]


def _is_nan(value: Any) -> bool:
    """What pandas writes for a blank."""
    return isinstance(value, float) and math.isnan(value)


def _offset(value: Any, location: str) -> int | None:
    if str(value).strip().casefold() in ("", "none", "null", "nan", "na", "n/a"):
        return None
    with suppress(ValueError):
        if (number := float(str(value))).is_integer() and abs(number) < 2**53:
            return int(number)
    raise InputError(f"{location}: the answer offset {value!r} is not a whole number. Mend it, or leave it blank.")


def is_page(record: Any) -> bool:
    """Whether a record is a Natural Questions page."""
    return isinstance(record, dict) and any(
        key in record for key in ("long_answer_candidates", "document_text", "document_tokens")
    )
