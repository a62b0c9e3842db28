"""`Reader`: ask a model, an ensemble or a QuesBELM stack, as the old question-answering pipeline was asked."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ..command_line import build
from ..data.answer_spans import cuts_word
from ..data.examples import Example
from ..data.fields import check_lengths, text_field
from ..data.formats import is_page
from ..data.html_text import HtmlText, is_html, parse_html
from ..errors import InputError
from ..models.batching import groups
from ..models.checkpoints import Checkpoint
from ..pages.examples import Page
from ..pages.formats import parse_page
from ..pages.from_text import page_of_html, page_of_text
from ..postprocess.combining import Combination
from ..postprocess.decoding import DecodingArguments, Prediction, probabilities
from ..postprocess.scoring import null_threshold
from ..storage.logits import QuestionLogits
from .definitions import open_definition
from .loaded_runs import LoadedRun, Runtime
from .page_reader import PageReader

QUESTIONS_A_GROUP = 256
CHARACTERS_A_GROUP = 1_000_000
SPANS_AN_ANSWER = 20  # How deep the search goes for each lower-ranked answer, since many spans cut words.

Result = dict[str, Any]


@dataclass(frozen=True, slots=True)
class HtmlQuestion(Example):
    """A question on an HTML page. Its `context` is the page's readable text."""

    html: HtmlText = field(default_factory=HtmlText)


class Reader:
    """Gives the answers of the scripts, with their windows, fast path and decoding.

    `model` is a checkpoint directory, a Hub model, or the output of any stage. `device` is a torch device; by
    default a GPU if there is one. `precision` is as for the scripts.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str | int | None = None,
        precision: str = "auto",
        trust_remote_code: bool = False,
        cache_dir: str | None = None,
    ) -> None:
        runtime = Runtime.choose(device, precision, trust_remote_code=trust_remote_code, cache_dir=cache_dir)
        self.definition, members = open_definition(model)
        # A lone adapter is faster merged into its base, and int8 needs that.
        bases: dict[str, Checkpoint] | None = {} if len(members) > 1 and runtime.precision != "int8" else None
        self.members = [LoadedRun(member.name, runtime, member.expected_weights, bases) for member in members]
        is_stack = self.definition["method"] in ("stack", "learned")
        self._pages = PageReader(self.members, self.definition) if is_stack else None

    @property
    def reads_pages(self) -> bool:
        """Whether it is one of QuesBELM's readers or stacks."""
        return self._pages is not None

    def __call__(
        self,
        question: Any = None,
        context: str | Sequence[str] | None = None,
        *,
        top_k: int = 1,
        max_answer_len: int | None = None,
        handle_impossible_answer: bool | None = None,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        max_question_len: int | None = None,
    ) -> Any:
        """`{answer, score, start, end}`, or a list of them if `top_k` is above 1. For lists, a list of those.

        `question` and `context` are strings or lists, and one string goes with each item of the other list. In place
        of both, the first argument may be a dict of them, a Natural Questions page, or a list of either.

        The score is the answer's share of the softmax, at the fitted temperature, over the n-best list. With
        `handle_impossible_answer` the answer may be "". By default it may be so if the run's own could.
        """
        records, single = _records(question, context)
        items = [
            self.parse(record, "the input" if single else f"item {number}") for number, record in enumerate(records)
        ]
        windows = {"max_seq_length": max_seq_len, "doc_stride": doc_stride, "max_query_length": max_question_len}
        changes = {name: value for name, value in windows.items() if value is not None}
        answers = self.answer(items, top_k, max_answer_len, handle_impossible_answer, changes)
        results = [ranked[0] if top_k == 1 else ranked for ranked in answers]
        return results[0] if single else results

    def parse(self, record: Any, place: str) -> Example | Page:
        """Check a record, and make of it what `answer` takes. `place` names the record in errors."""
        if is_page(record):
            if not self.reads_pages:
                raise InputError(f"{place}: a Natural Questions page needs a QuesBELM stack or reader.")
            return parse_page({"example_id": 0} | record if "id" not in record else record, place)
        if not isinstance(record, Mapping):
            raise InputError(f"{place}: give a question and a context.")
        source = "html" if "html" in record and "context" not in record else "context"
        question, context = (text_field(dict(record), name, place) for name in ("question", source))
        if not question.strip():
            raise InputError(f"{place}: `question` is blank.")
        check_lengths(question.strip(), context, place)
        if source == "html" or is_html(context):
            parsed = parse_html(context)
            return HtmlQuestion(place, question.strip(), parsed.text, html=parsed)
        return Example(place, question.strip(), context)

    def answer(
        self,
        items: Iterable[Example | Page],
        top_k: int = 1,
        max_answer_len: int | None = None,
        abstains: bool | None = None,
        window_changes: Mapping[str, int] | None = None,
    ) -> Iterator[list[Result]]:
        """The best answers to each of the `parse`d items, in order. Only a group of them is held at a time."""
        if top_k < 1 or (max_answer_len is not None and max_answer_len < 1):
            raise InputError("top_k and max_answer_len must be at least 1.")
        if self._pages:
            if window_changes:
                raise InputError("QuesBELM's readers keep the windows that their stages had.")
            for item in items:
                page, text = _as_page(item), None if isinstance(item, Page) else item.context
                ranked = self._pages.ranked(page, top_k, max_answer_len)
                results = [self._pages.describe(page, answer, text, abstains is not False) for answer in ranked]
                yield _in_source(item, results)
            return
        definition, decoding = self.definition, build(DecodingArguments, self.definition)
        combination = Combination.of(definition)
        search = replace(
            decoding,
            max_answer_length=max_answer_len or decoding.max_answer_length,
            n_best_size=max(SPANS_AN_ANSWER * (top_k - 1), top_k, decoding.n_best_size),
        )
        abstains = definition["abstains"] if abstains is None else abstains
        threshold = null_threshold(decoding, {}) if abstains else None
        examples = cast(Iterable[Example], items)  # `parse` gives pages only to a stack.
        for group in groups(examples, QUESTIONS_A_GROUP, lambda example: len(example.context), CHARACTERS_A_GROUP):
            for example, rows in zip(group, self._read(group, combination, window_changes), strict=True):
                prediction = combination.predict(rows, search)
                results = _results(
                    example, prediction, threshold, decoding.n_best_size, definition.get("temperature", 1.0)
                )
                yield _in_source(example, results[:top_k])

    def _read(
        self, examples: Sequence[Example], combination: Combination, window_changes: Mapping[str, int] | None
    ) -> list[list[QuestionLogits]]:
        """For each question, the logits of the members that are chosen for it. The others do not read it."""
        chosen = [combination.chosen(example, len(self.members)) for example in examples]
        rows: list[list[QuestionLogits]] = [[] for _ in examples]
        for expert, member in enumerate(self.members):
            if numbers := [number for number, experts in enumerate(chosen) if expert in experts]:
                logits = member.logits([examples[number] for number in numbers], window_changes)
                for number, row in zip(numbers, logits.rows, strict=True):
                    rows[number].append(row)
        return rows


def _as_page(item: Example | Page) -> Page:
    if isinstance(item, HtmlQuestion):
        return page_of_html(item.question, item.html)
    return item if isinstance(item, Page) else page_of_text(item.question, item.context)


def _in_source(item: Example | Page, results: list[Result]) -> list[Result]:
    """For HTML, turn offsets in the readable text into offsets in what the user gave."""
    if isinstance(item, HtmlQuestion):
        for result, (start, end) in itertools.product(results, [("start", "end"), ("long_start", "long_end")]):
            if start in result:
                result[start], result[end] = item.html.in_source(result[start], result[end])
    return results


def _results(
    example: Example, prediction: Prediction, threshold: float | None, listed: int, temperature: float
) -> list[Result]:
    """Scores are shares of the first `listed` spans and "no answer", so that `top_k` does not change them.

    After the best answer, those that cut a word or repeat a text are left out.
    """
    ranked = prediction.ranked(threshold)
    shares = probabilities(ranked, temperature) if prediction.spans else [0.0]
    beyond = set(prediction.spans[listed:])
    total = sum(share for span, share in zip(ranked, shares, strict=True) if span not in beyond) or 1.0
    results: dict[str, Result] = {}
    for (start, end, _), share in zip(ranked, shares, strict=True):
        if not results or not cuts_word(example.context, (start, end)):
            text = example.context[start:end]
            results.setdefault(text, {"answer": text, "score": share / total, "start": start, "end": end})
    return list(results.values())


def _records(question: Any, context: Any) -> tuple[list[Any], bool]:
    """The inputs as records, and whether there is just one that was not in a list."""
    if question is None or (context is None and isinstance(question, str)):
        raise InputError("Give a question and a context.")
    if isinstance(question, Mapping) and context is not None:
        raise InputError("A dict holds its own context. To ask several, put them in a list.")
    if context is None:
        return ([question], True) if isinstance(question, Mapping) else (list(question), False)
    if not _is_list(question) and not _is_list(context):
        return [{"question": question, "context": context}], True
    if not _is_list(question):
        return [{"question": question, "context": text} for text in context], False
    questions = list(question)
    contexts = list(context) if _is_list(context) else [context] * len(questions)
    if len(questions) != len(contexts):
        raise InputError(f"There are {len(questions)} questions and {len(contexts)} contexts.")
    return [{"question": asked, "context": text} for asked, text in zip(questions, contexts, strict=True)], False


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)
