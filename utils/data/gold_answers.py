"""From one question's fields, in any of their spellings, to an example with its answers' spans and its repairs."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError, logger, some_of
from .examples import Example, QuestionSet, StatedAnswer, nearest_span, stated_span
from .fields import Record, as_object, check_lengths, rows_of, text_field, truth_field


@dataclass
class Repairs:
    """The ids of the questions that needed each kind of repair, and the questions set aside as unlabelled."""

    moved: list[str] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)
    unlabelled: list[Example] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)
    blank: list[str] = field(default_factory=list)


def log_repairs(name: str, repairs: Repairs) -> None:
    """Warn of each kind of repair, with its count and some ids."""
    kinds = {
        "{} unlabelled questions are neither trained on nor scored": [example.id for example in repairs.unlabelled],
        "{} questions had a wrong answer offset, now at the nearest occurrence of the text": repairs.moved,
        "the answers of {} questions are not in their contexts. They are scored, but not trained on": repairs.not_found,
        "{} records repeat a question and its id, and their answers are merged": repairs.merged,
        "{} questions are blank. They are scored, but not trained on": repairs.blank,
    }
    for message, ids in kinds.items():
        if ids:
            logger.warning(f"{name}: {message.format(f'{len(ids):,}')}: {some_of(ids)}.")


def check_answers_occur(questions: QuestionSet, location: object) -> None:
    """Refuse a dataset if most of its gold answers are not in their contexts, since a wrong column looks like that."""
    answered = [example for example in questions.examples if example.answers]
    absent = [example for example in answered if not example.spans]
    if 2 * len(absent) > len(answered):
        raise InputError(
            f"{location}: {len(absent):,} of {len(answered):,} gold answers are not in their contexts, such as "
            f"{absent[0].answers[0][:100]!r} for question {absent[0].id}. An answer must be a piece of its context. "
            "Check that it was saved as text, or name the right column with --columns answers=NAME."
        )


def with_verdict(qa: Record, location: str, no_answer_marker: str | None) -> Record:
    """The question with `is_impossible` as True, False or None. It is True if its only answer is the marker."""
    verdict = truth_field(qa, "is_impossible", location)
    if no_answer_marker and not verdict:
        texts = {answer.text.strip() for answer in _stated_answers(qa, location)}
        verdict = True if texts == {no_answer_marker.strip()} else verdict
    return qa | {"is_impossible": verdict}


def states_no_answer(qa: Record) -> bool:
    """Whether a question is said to have no answer, and not merely left blank."""
    if qa.get("is_impossible") is not None:
        return qa["is_impossible"] is True
    answers = qa.get("answers")
    return (answers.get("text") if isinstance(answers, dict) else answers) == []


def parse_example(
    qa: Record, context: str, location: str, repairs: Repairs, spare_id: str, no_answer_marker: str | None = None
) -> Example:
    """Check a question's fields and find its answers' spans, noting in `repairs` what was not as stated."""
    identifier = "" if qa.get("id") is None else text_field(qa, "id", location, numbers=True)
    identifier = identifier if identifier.strip() else spare_id
    question = text_field(qa, "question", location).strip()
    if not question:
        repairs.blank.append(identifier)
    check_lengths(question, context, location)
    stated = [] if qa.get("is_impossible") is True else _stated_answers(qa, location)
    stated = [answer for answer in stated if answer.text.strip() != (no_answer_marker or "").strip()]
    detected = _detected_answers(qa, location) if stated else []
    spans, moved = [], False
    for answer in detected or stated:
        span = stated_span(context, answer)
        if span is None:
            span = nearest_span(context, answer)
            moved |= span is not None and answer.start is not None
        if span is not None:
            spans.append(span)
    if moved:
        repairs.moved.append(identifier)
    if stated and not spans:
        repairs.not_found.append(identifier)
    texts = dict.fromkeys(answer.text for answer in stated)
    return Example(identifier, question, context, tuple(texts), tuple(dict.fromkeys(spans)))


def _stated_answers(qa: Record, location: str) -> list[StatedAnswer]:
    answers = []
    starts = qa.get("answer_start")
    starts = starts if isinstance(starts, list) else [starts]
    for number, row in enumerate(rows_of(qa.get("answers"), "answers", location)):
        row = row if isinstance(row, dict) else {"text": row, "start": starts[number] if number < len(starts) else None}
        if "text" not in row and "spans" in row:
            raise InputError(
                f"{location}: the answers are `spans` as DROP has them, which may be sums, dates or the parts of one "
                "answer. An answer here is one piece of its context: take the subset DROP of mrqa-workshop/mrqa."
            )
        if isinstance(text := row.get("text", ""), float):  # NaN is what pandas writes for a blank.
            row = row | {"text": "" if math.isnan(text) else str(text)}
        if text is not None:  # A null is a blank answer; a missing key is an error.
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


def _offset(value: Any, location: str) -> int | None:
    """None if it is left out. A word in its place gives -1, so that the question counts as repaired."""
    if (word := str(value).strip().casefold()) in ("", "none", "null", "nan", "na", "n/a"):
        return None if word in ("", "none") else -1
    with suppress(ValueError):
        if (number := float(str(value))).is_integer() and abs(number) < 2**53:
            return int(number)
    raise InputError(f"{location}: the answer offset {value!r} is not a whole number. Mend it, or leave it blank.")
