"""`pipeline("question-answering")`, which transformers 5 has removed, as version 4.57 had it.

It keeps that version's windows and scores, so that only a program's import changes. New programs can use `Reader`.

Its scores differ from the stages': a score is p(start) * p(end) within one window, and equal texts add their scores up.
"""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import GeneratorType
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer

from ..errors import InputError
from ..models.checkpoints import (
    Checkpoint,
    adapter_folder,
    check_trained,
    hub_options,
    load_checkpoint,
    logits_function,
)
from ..models.families import from_pretrained
from ..models.hardware import attention_for_any_length, on_cpu
from ..models.model_flags import ModelArguments
from ..numerics import Floats, softmax
from ..storage.run_files import DEFINITION, is_bundle

Pair = tuple[str, str]
"""A question and its context."""

WINDOW_OPTIONS = ("max_seq_len", "doc_stride")
ANSWER_OPTIONS = ("top_k", "max_answer_len", "handle_impossible_answer", "align_to_words")


def call_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that change the result. Others are ignored, as `max_question_len` and `padding` were."""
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


TASK = "question-answering"
DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
LONGEST_WINDOW, LONGEST_OVERLAP = 384, 128


def pipeline(
    task: str | None = None,
    model: Any = None,
    config: Any = None,
    tokenizer: Any = None,
    *,
    framework: str | None = None,
    revision: str | None = None,
    use_fast: bool = True,
    token: str | bool | None = None,
    device: int | str | torch.device | None = None,
    device_map: Any = None,
    dtype: str | torch.dtype | None = "auto",
    trust_remote_code: bool | None = None,
    model_kwargs: dict[str, Any] | None = None,
    **keywords: Any,
) -> "QuestionAnsweringPipeline":
    """Load a model and a tokenizer, or take loaded ones. Other keywords are the defaults of each call."""
    if task is None and model is None:
        raise RuntimeError("Give a task or a model.")
    if task not in (None, TASK):
        raise KeyError(f"Unknown task {task}. qa_experts has only {TASK}.")
    if framework not in (None, "pt"):
        raise ValueError(f"The framework must be pt, not {framework}.")
    if model is None and tokenizer is not None:
        raise RuntimeError("A tokenizer needs the model that it belongs to.")
    options = dict(model_kwargs or {})
    hub: dict[str, Any] = {
        "revision": revision,
        "token": keywords.get("use_auth_token") if token is None else token,
        "trust_remote_code": trust_remote_code,
    }
    hub |= {name: options.pop(name) for name in ("cache_dir", "local_files_only", "token") if name in options}
    model = DEFAULT_MODEL if model is None else os.fspath(model) if isinstance(model, os.PathLike) else model
    if tokenizer is None and not isinstance(model, str) and not isinstance(config, str):
        raise ValueError("A loaded model needs its `tokenizer` too.")
    hub = hub_options(model, **hub) if isinstance(model, str) else hub
    if isinstance(model, str) and adapter_folder(model, hub):
        named = ModelArguments(model, revision or "main", bool(trust_remote_code), hub.get("cache_dir"))
        merged = load_checkpoint(named, 0, trains=False, token=hub["token"])
        model, tokenizer = merged.model.eval(), merged.tokenizer if tokenizer is None else tokenizer
    tokenizer = tokenizer if tokenizer is not None else model if isinstance(model, str) else config
    if isinstance(model, str):
        if is_bundle(Path(model)) or Path(model, DEFINITION).exists():
            raise InputError(f"{model} is an ensemble or a bundle, and a pipeline takes one checkpoint. Use Reader.")
        options = {"dtype": keywords.get("torch_dtype", dtype) if dtype == "auto" else dtype} | options
        options |= {"dtype": options.pop("torch_dtype")} if "torch_dtype" in options else {}
        options |= {} if device_map is None else {"device_map": device_map}
        config = AutoConfig.from_pretrained(config, **hub) if isinstance(config, str) else config
        options |= {"config": config, "output_loading_info": True}
        loaded, report = from_pretrained(AutoModelForQuestionAnswering, model, **hub, **options)
        check_trained(model, report["missing_keys"])
        model = loaded
    if isinstance(tokenizer, str | os.PathLike | tuple):
        name, settings = tokenizer if isinstance(tokenizer, tuple) else (tokenizer, {})
        tokenizer = AutoTokenizer.from_pretrained(name, **hub | settings)
    is_placed = device_map is not None or "device_map" in options
    return QuestionAnsweringPipeline(model, tokenizer, device=model.device if is_placed else device, **keywords)


class QuestionAnsweringPipeline:
    """Call it with a question and a context, with lists of them, or with dicts, a generator or a data set of them."""

    task, framework = TASK, "pt"

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        device: int | str | torch.device | None = None,
        batch_size: int | None = None,
        **keywords: Any,
    ) -> None:
        if device is None:
            device = model.device if on_cpu(False) else torch.accelerator.current_accelerator()
        elif isinstance(device, int) and (device < 0 or on_cpu(False)):
            device = "cpu"
        self.device = torch.empty(0, device=device).device
        self.model = model if model.device == self.device else model.to(self.device)
        self.tokenizer, self._batch_size, self._options = tokenizer, batch_size or 1, call_options(keywords)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the model's weights."""
        return self.model.dtype

    def __call__(self, *values: Any, **keywords: Any) -> Any:
        """`{score, start, end, answer}` for each question, or a list of them if it has several answers.

        Several questions give a list of those results, and a generator or a torch `Dataset` an iterator.
        """
        inputs, options = call_inputs(values, keywords), self._options | call_options(keywords)
        batch_size = keywords.get("batch_size") or self._batch_size
        if isinstance(inputs, tuple):
            return next(self._answers([inputs], batch_size, options))
        answers = self._answers(inputs, batch_size, options)
        return list(answers) if isinstance(inputs, list) else answers

    def predict(self, X: Any) -> Any:
        """Call the pipeline, by scikit-learn's name for that."""
        return self(X)

    transform = predict

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Save the model and the tokenizer."""
        self.model.save_pretrained(save_directory, **options)
        self.tokenizer.save_pretrained(save_directory)

    def _answers(self, pairs: Iterable[Pair], batch_size: int, options: dict[str, Any]) -> Iterator[Any]:
        pairs, answering = iter(pairs), {name: options[name] for name in ANSWER_OPTIONS if name in options}
        context_sequence = int(self.tokenizer.padding_side == "right")
        while group := list(itertools.islice(pairs, batch_size)):
            encodings = [self._windows(pair if context_sequence else pair[::-1], options) for pair in group]
            logits = iter(self._logits(list(itertools.chain(*encodings)), batch_size))
            for (_, context), windows in zip(group, encodings, strict=True):
                read = [ReadWindow(encoding, context_sequence, next(logits)) for encoding in windows]
                answers = pipeline_answers(context, read, self.tokenizer.cls_token_id, **answering)
                yield answers[0] if len(answers) == 1 else answers

    def _windows(self, texts: Sequence[str], options: dict[str, Any]) -> list[Any]:
        """The tokenizer's own windows, which also know each token's word. No question is cut."""
        length = options.get("max_seq_len", min(self.tokenizer.model_max_length, LONGEST_WINDOW))
        overlap = options.get("doc_stride", min(length // 2, LONGEST_OVERLAP))
        if overlap > length:
            raise ValueError(f"doc_stride is {overlap}, which is more than max_seq_len, {length}.")
        cut = "only_second" if self.tokenizer.padding_side == "right" else "only_first"
        return self.tokenizer(
            *texts, truncation=cut, max_length=length, stride=overlap, return_overflowing_tokens=True
        ).encodings

    def _logits(self, encodings: Sequence[Any], batch_size: int) -> list[Any]:
        collator, logits_of = (
            Checkpoint(self.model, self.tokenizer, "").collator(device=self.device),
            logits_function(self.model, self.device),
        )
        unlabelled = {"start_position": 0, "end_position": 0, "answer_type": -1}
        rows = [{"input_ids": e.ids, "token_type_ids": e.type_ids, "length": len(e), **unlabelled} for e in encodings]
        logits: list[Any] = []
        with attention_for_any_length():
            for first in range(0, len(rows), batch_size):
                spans, _ = logits_of(collator.arrays(batch := rows[first : first + batch_size]))
                logits += [window[: row["length"]] for window, row in zip(spans, batch, strict=True)]
        return logits


class ReadWindow(NamedTuple):
    """A window's `tokenizers.Encoding`, which of its sequences is the context, and its (tokens, 2) logits."""

    encoding: Any
    context_sequence: int
    logits: Floats


def pipeline_answers(
    context: str,
    windows: Sequence[ReadWindow],
    classification_id: int | None,
    top_k: int = 1,
    max_answer_len: int = 15,
    handle_impossible_answer: bool = False,
    align_to_words: bool = True,
) -> list[dict[str, Any]]:
    """The `top_k` best of `{score, start, end, answer}`. A text's offsets are those at which it was first found."""
    by_text: dict[str, dict[str, Any]] = {}
    null_scores = []
    count = 2 * top_k + 10 if align_to_words else top_k  # Many spans snap to the same words.
    for window in windows:
        encoding = window.encoding
        allowed = np.array([sequence == window.context_sequence for sequence in encoding.sequence_ids])
        allowed |= np.array(encoding.ids) == classification_id
        probabilities = softmax(np.where(allowed[:, None], window.logits, np.float32(-1e4)), axis=0)
        null_scores.append(float(probabilities[0].prod()))
        probabilities[0] = 0
        for first, last, score in _likeliest_spans(probabilities, max_answer_len, count):
            if allowed[first] and allowed[last]:
                start, end = _characters(window, first, last, align_to_words)
                found = {"score": 0.0, "start": start, "end": end, "answer": context[start:end]}
                by_text.setdefault(context[start:end].lower(), found)["score"] += score
    answers = list(by_text.values())
    if handle_impossible_answer:
        answers.append({"score": min(null_scores), "start": 0, "end": 0, "answer": ""})
    return sorted(answers, key=lambda answer: -answer["score"])[:top_k]


def _likeliest_spans(probabilities: Floats, longest: int, count: int) -> Iterator[tuple[int, int, float]]:
    """(first token, last token, score), best first. In a tiny context the last of them are no spans, and score 0."""
    tokens = np.arange(len(probabilities))
    distance = tokens - tokens[:, None]
    scores = (np.outer(*probabilities.T) * ((distance >= 0) & (distance < longest))).ravel()
    best = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    for index in best[np.argsort(-scores[best])].tolist():
        first, last = divmod(index, len(tokens))
        yield first, last, float(scores[index])


def _characters(window: ReadWindow, first: int, last: int, align_to_words: bool) -> tuple[int, int]:
    encoding = window.encoding
    words = encoding.token_to_word(first), encoding.token_to_word(last)
    if not align_to_words or None in words:
        return encoding.offsets[first][0], encoding.offsets[last][1]
    first_word, last_word = (encoding.word_to_chars(word, window.context_sequence) for word in words)
    return first_word[0], last_word[1]
