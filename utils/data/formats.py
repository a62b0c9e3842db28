"""Turn SQuAD, MRQA, Label Studio and flat records into examples. FORMATS is the table of them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ..errors import InputError, some_of
from .examples import Example, QuestionSet, from_utf16
from .fields import (
    ABOUT_DOCUMENTS,
    COLUMNS_HELP,
    Columns,
    Record,
    StandardRecord,
    as_object,
    list_field,
    match_columns,
    parse_columns,
    standard_names,
    text_field,
)
from .gold_answers import Repairs, check_answers_occur, log_repairs, parse_example, states_no_answer, with_verdict
from .languages import LanguageArguments
from .records import read_records
from .sources import Source, resolve_sources

LINK = re.compile(r"((https?|s3|gs|azure-blob)://|/data/)\S+")

BlankAnswers = Literal["unanswerable", "unlabelled"]
Question = tuple[str, str, Record]
"""A question's location in its file, its context, and its other fields under the standard names."""

ENCODING_HELP = "Of text files, such as cp874. Unicode and the common code pages need no flag."
FROM_PANDAS = 'From pandas, save it with to_json(orient="records").'


def is_task(record: Record) -> bool:
    """Whether a record is a Label Studio task, and not SQuAD's `data` or a flat record that has such a key."""
    if not isinstance(record.get("data"), dict) or {"question", "context"} <= record.keys():
        return False
    return not {"paragraphs", "qas"} & record["data"].keys()


def labelled_spans(record: Record, context: str) -> list[Record]:
    """The answers of a flat record that has them as labelled ranges, under any name.

    Label Studio's JSON-MIN export has {"start", "end", "labels"}, and doccano has [start, end, label].
    """
    spans = []
    for item in (item for value in record.values() if isinstance(value, list) for item in value):
        if isinstance(item, dict) and {"start", "labels"} <= item.keys():
            spans.append(item)
        elif isinstance(item, dict) and {"start_offset", "end_offset", "label"} <= item.keys():
            spans.append({"start": item["start_offset"], "end": item["end_offset"]})
        elif isinstance(item, list) and list(map(type, item)) == [int, int, str]:
            spans.append({"start": item[0], "end": item[1]})
    return [_answer(span, context) for span in spans]


def task_question(task: Record, data: Record, location: str) -> Record:
    """The task as a flat record, given its `data` under the standard names. `predictions` are not gold."""
    context = data.get("context")
    if isinstance(context, str) and LINK.fullmatch(context):
        raise InputError(
            f"{location}: the context is only a link. Import the text itself into Label Studio, not its URL."
        )
    key = "completions" if "completions" in task else "annotations"
    answers = []
    for annotation in list_field(task, key, location) if task.get(key) else ():
        if not (as_object(annotation, location).get("was_cancelled") or annotation.get("skipped")):
            results = list_field(annotation, "result", location) if annotation.get("result") else ()
            values = (as_object(as_object(result, location).get("value", {}), location) for result in results)
            answers += [_answer(value, str(context)) for value in values if "start" in value]
    # An annotation without a span may mean "no answer" or "not done", so it counts as blank.
    return {"id": task.get("id"), **data, "answers": answers or None}


def _answer(value: Record, context: str) -> dict[str, Any]:
    start, end, text = value["start"], value.get("end"), value.get("text")
    if type(start) is int and type(end) is int:
        # Offsets count characters, or in old exports UTF-16 units. The text may be left out, or have its
        # line breaks escaped, dropped or turned into spaces.
        for first, last in ((start, end), (from_utf16(context, start), from_utf16(context, end))):
            if text is None or _without_spaces(str(text)) == _without_spaces(context[first:last]):
                return {"text": context[first:last], "answer_start": first}
    return {"text": text, "answer_start": start}


def _without_spaces(text: str) -> str:
    return re.sub(r"\s|\\[nr]", "", text)


@dataclass(frozen=True, kw_only=True)
class LayoutArguments(LanguageArguments):
    """The flags that say how data files are to be read."""

    columns: list[str] = field(default_factory=list, metadata={"main": True, "help": COLUMNS_HELP})
    blank_answers: BlankAnswers | None = field(
        default=None, metadata={"help": "What a blank answer means in a file where other questions have one."}
    )
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})
    no_answer_marker: str | None = field(
        default=None, metadata={"help": "An answer that stands for 'unanswerable', such as ANSWERNOTFOUND."}
    )

    def resolve(self, arguments: Iterable[str], cache_dir: str | None = None) -> list[Source]:
        """The datasets that a flag's arguments name, to be read in this way."""
        return resolve_sources(arguments, parse_columns(self.columns), self.encoding, cache_dir)

    def read(self, source: Source, blank_answers: BlankAnswers | None = None) -> tuple[QuestionSet, Repairs]:
        """Read a dataset as every script does: report its repairs, and refuse it if its answers seem misread."""
        questions, repairs = read_questions(source, self.blank_answers or blank_answers, self.no_answer_marker)
        check_answers_occur(questions, source.location)
        log_repairs(source.name, repairs)
        return replace(questions, language=self.language_of(source.name)), repairs


def read_questions(
    source: Source, blank_answers: BlankAnswers | None = None, no_answer_marker: str | None = None
) -> tuple[QuestionSet, Repairs]:
    """Read and check one dataset. `blank_answers` says what a missing answer means where others are given."""
    records = read_records(source.location, source.columns, source.encoding)
    found = (question for location, record in records for question in questions_in(record, location, source.columns))
    return collect_questions(source, found, blank_answers, no_answer_marker)


def collect_questions(
    source: Source, found: Iterable[Question], blank_answers: BlankAnswers | None, no_answer_marker: str | None
) -> tuple[QuestionSet, Repairs]:
    """The dataset of the questions that were `found` in a source."""
    by_id: dict[str, Example] = {}
    locations: dict[str, str] = {}
    repairs, marked_unanswerable, stated_empty = Repairs(), False, set[str]()
    for location, context, qa in found:
        qa = with_verdict(qa, location, no_answer_marker)
        example = parse_example(qa, context, location, repairs, f"{source.name}-{len(by_id) + 1}", no_answer_marker)
        if example.id in by_id:
            example = _merged(by_id[example.id], example, f"at {locations[example.id]} and at {location}")
            repairs.merged.append(example.id)
        by_id[example.id] = example
        locations.setdefault(example.id, location)
        marked_unanswerable |= qa["is_impossible"] is True
        if states_no_answer(qa):
            stated_empty.add(example.id)
    examples = list(by_id.values())
    if not examples:
        raise InputError(f"{source.location} holds no questions.")
    if 2 * len(repairs.blank) > len(examples):
        raise InputError(f"{locations[repairs.blank[0]]}: `question` is blank, as in most of the file.")
    unclear = {example.id: example for example in examples if not example.answers and example.id not in stated_empty}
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


def _merged(first: Example, repeat: Example, places: str) -> Example:
    """One question from two records, as where a file has a row for each answer."""
    if (first.question, first.context) != (repeat.question, repeat.context):
        raise InputError(f"The id {first.id} is used twice: {places}. Different questions need different ids.")
    answers, spans = dict.fromkeys(first.answers + repeat.answers), dict.fromkeys(first.spans + repeat.spans)
    return replace(first, answers=tuple(answers), spans=tuple(spans))


def _read_task(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """Label Studio: {"data": {"question", "text"}, "annotations": [{"result": [...]}]}"""
    yield from _read_flat(task_question(record, _renamed(record["data"], columns, location), location), location, ())


def _read_paragraph(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """A paragraph of SQuAD, or a line of MRQA: {"context", "qas": [{"question", "answers"}]}"""
    context = text_field(_having("context", record, location), "context", location)
    for number, qa in enumerate(list_field(record, "qas", location), 1):
        here = f"{location}, question {number}"
        yield here, context, _having("question", _renamed(as_object(qa, here), columns, here), here)


def _read_collection(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """SQuAD's outer levels, whose items are records in turn: {"data": [...]} or {"paragraphs": [...]}"""
    key, label = ("paragraphs", "paragraph") if "paragraphs" in record else ("data", "entry")
    for number, part in enumerate(list_field(record, key, location), 1):
        yield from questions_in(part, f"{location}, {label} {number}", columns)


def _read_flat(record: Record, location: str, columns: Columns) -> Iterator[Question]:
    """One question: {"question", "context", "answers"}"""
    if ABOUT_DOCUMENTS[0] in columns:
        record = record | {"context": ""}
    record = _having("context", _having("question", record, location), location)
    if isinstance(record["question"], dict):
        raise InputError(f"{location}: `question` holds a whole column. {FROM_PANDAS}")
    context = text_field(record, "context", location)
    if spans := labelled_spans({"answers": record["answers"]} if "answers" in record else record, context):
        record = record | {"answers": spans}
    yield location, context, record


def _having(name: str, record: Record, location: str) -> Record:
    if name not in record:
        raise InputError(
            f"{location}: `{name}` is missing. If it has another name, pass --columns {name}=NAME. "
            f"The fields are: {some_of(list(record), 8) or 'none'}."
        )
    return record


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
    if is_page(record, columns):
        raise InputError(
            f"{location}: a Natural Questions page. Pages go to run_expert.py, and not mixed with questions."
        )
    record = _renamed(as_object(record, location), columns, location)
    if {"columns", "data"} <= record.keys() or isinstance(record.get("0"), dict):
        raise InputError(f"{location}: this is a table by columns or by index, not a list of records. {FROM_PANDAS}")
    for data_format in FORMATS.values():
        if data_format.matches(record):
            return iter(data_format.read(record, location, columns))
    raise InputError(
        f"{location}: not SQuAD, MRQA or a flat record with a question and a context. Its fields are: "
        f"{some_of(list(record), 8) or 'none'}. Name yours with --columns question=NAME context=NAME."
    )


def _renamed(record: Record, columns: Columns, location: str) -> Record:
    if isinstance(record, StandardRecord):
        return record
    names = standard_names(tuple(record), columns, location)
    others = {key: value for key, value in record.items() if key not in names}
    return others | {name: record[column] for column, name in names.items()}


def is_page(record: Any, columns: Columns = ()) -> bool:
    """Whether a record is a Natural Questions page, and not a flat record with one of its keys."""
    if isinstance(record, dict) and isinstance(record.get("document"), dict) and "tokens" in record["document"]:
        return True
    if (
        not isinstance(record, dict)
        or not {"long_answer_candidates", "document_text", "document_tokens"} & record.keys()
    ):
        return False
    return "long_answer_candidates" in record or "context" not in match_columns(tuple(record), columns)
