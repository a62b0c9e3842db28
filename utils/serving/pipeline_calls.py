"""The forms in which the question-answering pipeline of transformers 4.57 was called, and its errors for the rest."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any, cast

from torch.utils.data import Dataset

Pair = tuple[str, str]
"""A question and its context."""

WINDOW_OPTIONS = ("max_seq_len", "doc_stride")
ANSWER_OPTIONS = ("top_k", "max_answer_len", "handle_impossible_answer", "align_to_words")


def call_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the keywords that change the result. Others are ignored, as `max_question_len` and `padding` were."""
    options = {name: keywords[name] for name in (*WINDOW_OPTIONS, *ANSWER_OPTIONS) if keywords.get(name) is not None}
    if keywords.get("topk") is not None and "top_k" not in options:
        warnings.warn("Write top_k in place of topk.", UserWarning, stacklevel=3)
        options["top_k"] = keywords["topk"]
    for name in ("top_k", "max_answer_len"):
        if options.get(name, 1) < 1:
            raise ValueError(f"{name} must be at least 1, not {options[name]}.")
    return options


def call_inputs(values: Sequence[Any], keywords: Mapping[str, Any]) -> Pair | list[Pair] | Iterator[Pair]:
    """One pair or a list of them. For a generator or a torch `Dataset`, an iterator that reads it on demand."""
    if len(values) == 2 and all(isinstance(value, str) for value in values):
        given: Any = {"question": values[0], "context": values[1]}
    elif values:
        given = values[0] if len(values) == 1 else values
    elif "X" in keywords or "data" in keywords:
        given = keywords["X" if "X" in keywords else "data"]
    elif "question" in keywords and "context" in keywords:
        given = _records(keywords["question"], keywords["context"])
    else:
        raise ValueError("Give both a question and a context.")
    if isinstance(given, Dataset) and not isinstance(given, Iterable):
        return (_pair(given[number]) for number in range(len(given)))  # type: ignore[arg-type]
    if isinstance(given, GeneratorType | Dataset):
        return map(_pair, cast(Iterable[Any], given))
    if not isinstance(given, Iterable):
        raise ValueError(f"Give a question and a context, not {type(given).__name__}.")
    pairs = [pair for record in ([given] if isinstance(given, dict) else given) for pair in _checked(record)]
    has_lists = isinstance(given, dict) and isinstance(given["question"], list)
    return pairs[0] if len(pairs) == 1 and not has_lists else pairs


def _records(question: Any, context: Any) -> list[dict[str, Any]]:
    if isinstance(context, str) and isinstance(question, str | list):
        return [
            {"question": asked, "context": context} for asked in ([question] if isinstance(question, str) else question)
        ]
    if not (isinstance(question, list) and isinstance(context, list)):
        raise ValueError("Give two strings, two lists, or a list of questions and one context.")
    if len(question) != len(context):
        raise ValueError(f"There are {len(question)} questions and {len(context)} contexts.")
    return [{"question": asked, "context": text} for asked, text in zip(question, context, strict=True)]


def _checked(record: Any) -> list[Pair]:
    if not isinstance(record, dict):
        raise ValueError(f"Each item must be a dict of a question and a context, not {type(record).__name__}.")
    for name in ("question", "context"):
        if name not in record:
            raise KeyError(f"The dict has no `{name}`.")
        if record[name] is None or record[name] == "":
            raise ValueError(f"`{name}` cannot be {'None' if record[name] is None else 'empty'}")
    if others := set(record) - {"question", "context"}:
        raise TypeError(f"A dict takes only `question` and `context`, and this one has `{min(others)}`.")
    if isinstance(record["question"], list):
        return list(zip(record["question"], record["context"], strict=False))
    return [_pair(record)]


def _pair(record: Any) -> Pair:
    return record["question"], record["context"]
