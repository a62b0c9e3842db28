"""Label Studio's JSON export: tasks with their text under `data`, and spans under `annotations`."""

import re
from typing import Any

from ..errors import InputError
from .answer_spans import from_utf16
from .fields import Record, as_object, list_field

LINK = re.compile(r"((https?|s3|gs|azure-blob)://|/data/)\S+")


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
