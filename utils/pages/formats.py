"""Natural Questions records in and out: Google's two formats, Kaggle's, the Hub's, and official predictions."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits
from ..data.fields import Record, as_object, check_lengths, list_field, rows_of, text_field, whole_characters
from ..data.formats import is_page
from ..data.records import read_records
from ..data.sources import Source
from ..data.text_files import read_json
from ..errors import InputError, first_line
from .page import Annotations, Answer, Page, Place

YES_NO = {"NONE": "NONE", "YES": "YES", "NO": "NO", "-1": "NONE", "0": "NO", "1": "YES"}  # The Hub has numbers.


def holds_pages(source: Source) -> bool:
    """Whether a source's first record is a page."""
    return is_page(
        next(read_records(source.location, source.columns, source.encoding), (None, None))[1], source.columns
    )


@contextmanager
def _reading(location: str) -> Iterator[None]:
    """Turn a missing or mistyped field into an error. Checking each would be slow at 40 million candidates."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{location}: the field {error} is missing.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{location}: not a Natural Questions record ({first_line(error)}).") from None


def parse_page(record: Any, location: str) -> Page:
    """Check a record in any of the formats, and make a page of it."""
    record = as_object(record, location)
    if not is_page(record):
        raise InputError(f"{location}: not a Natural Questions page. One run takes either pages or plain questions.")
    if "long_answer_candidates" not in record:
        raise InputError(
            f"{location}: a Natural Questions page without `long_answer_candidates`, as older copies on the Hub have "
            "them. Take Google's files, or google-research-datasets/natural_questions."
        )
    with _reading(location):
        text, token_bytes = _document(record, location)
        rows = rows_of(record["long_answer_candidates"], "long_answer_candidates", location)
        if len(rows) > limits.CANDIDATES:
            raise InputError(f"{location}: {len(rows):,} candidates, and a page may have {limits.CANDIDATES:,}.")
        places = [
            (row["start_token"], row["end_token"], row.get("start_byte", -1), row.get("end_byte", -1)) for row in rows
        ]
        asked = (record, "question_text") if "question" not in record else (record["question"], "text")
        page = Page(
            id=_page_id(record, location),
            question=text_field(*asked, location).strip(),
            text=text,
            candidates=np.array(places, dtype=np.int32).reshape(-1, 4),
            top_level=np.array([row.get("top_level", True) for row in rows], dtype=bool),
            token_bytes=np.array(token_bytes, dtype=np.int32).reshape(-1, 2),
            annotations=_annotations(record, location),
        )
    if not page.question:
        raise InputError(f"{location}: the question is blank.")
    check_lengths(page.question, page.text, location)
    _check_ranges(page, location)
    return page


def _page_id(record: Record, location: str) -> str:
    return text_field(record, "id" if "id" in record and "example_id" not in record else "example_id", location, True)


def _document(record: Record, location: str) -> tuple[str, list[tuple[int, int]]]:
    if "document_tokens" not in record and "document" not in record:
        return text_field(record, "document_text", location), []
    tokens = rows_of(
        record["document"]["tokens"] if "document" in record else record["document_tokens"], "tokens", location
    )
    # As in the simplified format, a space inside a token, such as <Td colspan="2">, becomes an underscore.
    text = " ".join(token["token"].replace(" ", "_") for token in tokens)
    return whole_characters(text), [(token.get("start_byte", -1), token.get("end_byte", -1)) for token in tokens]


def _check_ranges(page: Page, location: str) -> None:
    size = page.text.count(" ") + 1
    starts, ends = page.candidates[:, 0], page.candidates[:, 1]
    outside = (starts < 0) | (starts >= ends) | (ends > size)
    if outside.any():
        number = outside.argmax()
        raise InputError(
            f"{location}: candidate {number} has the tokens {starts[number]}:{ends[number]}, "
            f"and the page has {size:,}. Offsets count the words of the text between single spaces."
        )
    for answer in page.annotations:
        for span in (answer.long, *answer.shorts):
            if span.exists and not 0 <= span.start_token < span.end_token <= size:
                raise InputError(
                    f"{location}: an annotation has the tokens {span[0]}:{span[1]}, and the page has {size:,}."
                )


def _annotations(record: Record, location: str) -> Annotations:
    return tuple(_answer(row, location) for row in rows_of(record.get("annotations"), "annotations", location))


def _answer(row: Record, location: str) -> Answer:
    yes_no = YES_NO.get(str(row.get("yes_no_answer", "NONE")).upper())
    if yes_no is None:
        raise InputError(f"{location}: `yes_no_answer` must be YES, NO or NONE, not {row['yes_no_answer']!r}.")
    shorts = (_place(span, location) for span in rows_of(row.get("short_answers"), "short_answers", location))
    return Answer(_place(row.get("long_answer") or {}, location), tuple(span for span in shorts if span.exists), yes_no)


def _place(span: Record, location: str) -> Place:
    if span and not {"start_token", "start_byte"} & span.keys():
        raise KeyError("start_token")
    found = Place(*(int(span.get(name, -1)) for name in Place._fields))
    for start, end in (found[:2], found[2:]):
        if not (0 <= start < end or (start < 0 and end < 0)):
            raise InputError(f"{location}: {start}:{end} is no span. Its end must follow its start, or both be -1.")
    return found


def parse_annotations(record: Any, location: str) -> tuple[str, Annotations]:
    """A page's id and annotations. The record need not hold the page itself."""
    with _reading(location):
        page_id, annotations = _page_id(as_object(record, location), location), _annotations(record, location)
    if not annotations:
        raise InputError(f"{location}: there are no annotations to score against.")
    return page_id, annotations


def read_gold(source: Source) -> dict[str, Annotations]:
    """Each page's annotations, by its id."""
    gold = {}
    for location, record in read_records(source.location, encoding=source.encoding):
        page_id, annotations = parse_annotations(record, location)
        if page_id in gold:
            raise InputError(f"{location}: the id {page_id} is used twice.")
        gold[page_id] = annotations
    return gold


def parse_prediction(row: Any, location: str) -> tuple[str, Answer]:
    """A page's id and answer, from a prediction in the official form."""
    with _reading(location):
        answer = _answer(as_object(row, location), location)._replace(
            long_score=float(row["long_answer_score"]), short_score=float(row["short_answers_score"])
        )
    if answer.shorts and answer.yes_no != "NONE":
        raise InputError(f"{location}: a prediction cannot have both short spans and {answer.yes_no}.")
    if math.isnan(answer.long_score) or math.isnan(answer.short_score):
        raise InputError(f"{location}: a score is NaN.")
    return _page_id(row, location), answer


def read_predictions(path: Path) -> dict[str, Answer]:
    """Each page's answer, by its id, from a file of official predictions."""
    answers: dict[str, Answer] = {}
    for number, row in enumerate(list_field(as_object(read_json(path), str(path)), "predictions", str(path)), 1):
        page_id, answer = parse_prediction(row, f"{path}, prediction {number}")
        if answers.setdefault(page_id, answer) is not answer:
            raise InputError(f"{path}, prediction {number}: the id {page_id} is used twice.")
    return answers


def official_prediction(page_id: str, answer: Answer) -> Record:
    """An answer in the official form, where ids are integers. An id that does not spell one stays text."""
    return {
        "example_id": int(page_id) if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", page_id) else page_id,
        "long_answer": answer.long._asdict(),
        "long_answer_score": answer.long_score,
        "short_answers": [span._asdict() for span in answer.shorts],
        "short_answers_score": answer.short_score,
        "yes_no_answer": answer.yes_no,
    }
