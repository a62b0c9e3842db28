"""`Reader`: ask a model, an ensemble or a QuesBELM stack, as the old question-answering pipeline was asked."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from ..data.answer_spans import cuts_word
from ..data.examples import Example, digest
from ..data.fields import check_lengths, text_field
from ..data.formats import is_page
from ..errors import InputError
from ..models.batching import groups
from ..models.bundles import open_bundle
from ..models.running import RunningModel
from ..pages.formats import parse_page
from ..pages.from_text import page_of_html, page_of_text
from ..pages.page import Page
from ..pages.stack import Stack
from ..postprocess.combining import Combination
from ..postprocess.decoding import Prediction, probabilities
from ..postprocess.ensemble import Ensemble
from ..search.cascade import (
    DEFAULT_RANKER,
    NO_RANKER,
    PASSAGES_READ,
    RANKED_FOR_EACH,
    Hit,
    Result,
    as_passages,
    as_short_answers,
    cut,
    hits_of_spans,
    hits_of_stack,
)
from ..search.document_index import DocumentIndex, Documents, as_paths
from ..storage.logits import QuestionLogits
from ..storage.run_directory import read_record
from ..storage.run_files import is_bundle
from ..storage.saved_runs import open_definition
from ..text.html_text import is_html, parse_html
from ..text.passages import PassageSize, with_best_passages
from ..text.sections import Passage
from ..text.visible_text import VisibleText
from .page_reader import PageReader

QUESTIONS_A_GROUP = 256
CHARACTERS_A_GROUP = 1_000_000
SPANS_AN_ANSWER = 20  # How deep the search goes for each lower-ranked answer, since many spans cut words.


@dataclass(frozen=True, slots=True)
class HtmlQuestion(Example):
    """A question on an HTML page. Its `context` is the page's readable text."""

    html: VisibleText = field(kw_only=True)


class Reader:
    """Gives the answers of the scripts, with their windows, fast path and decoding.

    `model` is a checkpoint directory, a Hub model, the output of any stage, or a bundle. `device` is a torch device; by
    default a GPU if there is one. `precision` is as for the scripts. `revision` and `token` are for the Hub.
    `reranker` is the cross-encoder that ranks passages for `ask` and `search`: by default a bundle's own, or else one
    from the Hub, which is loaded when it is first needed. With "none", BM25 ranks alone.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: str | int | None = None,
        precision: str = "auto",
        trust_remote_code: bool = False,
        cache_dir: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        reranker: str | None = None,
    ) -> None:
        hub: dict[str, Any] = {"trust_remote_code": trust_remote_code, "cache_dir": cache_dir, "token": token}
        self.members: Sequence[RunningModel]
        self._ranker: RunningModel | None = None
        if is_bundle(Path(model)):
            definition, self.members, bundled_ranker = open_bundle(Path(model).expanduser(), device, precision)
            self.combiner: Any = (Stack if self.members[0].reads_pages else Ensemble).of(definition)
            device, precision = "cpu", "auto"
            self._ranker, reranker = (None, reranker) if reranker else (bundled_ranker, NO_RANKER)
        else:
            from ..models.loaded_runs import Runtime, load_runs  # This imports torch, which a bundle does without.

            runtime = Runtime.choose(device, precision, revision=revision, **hub)
            definition, runs = open_definition(model)
            is_stack = runs[0].record.get("kind") == "pages"
            self.combiner = (
                replace(Stack.of(definition), members=runs)
                if is_stack
                else replace(Ensemble.of(definition), members=runs).pruned()
            )
            self.members = load_runs(self.combiner.members, runtime, "members" in definition)
        self._model = Path(model).expanduser()
        self._pages = PageReader(self.members, self.combiner) if isinstance(self.combiner, Stack) else None
        self._ranker_name, self._ranker_options = reranker or DEFAULT_RANKER, (device, precision, hub)
        if reranker:
            self.ranker()
        self._cache_dir = cache_dir
        self._last_index: tuple[object, DocumentIndex] | None = None

    @property
    def reads_pages(self) -> bool:
        """Whether it is one of QuesBELM's readers or stacks."""
        return self._pages is not None

    @property
    def fingerprint(self) -> str:
        """Changes whenever its answers may: that of its run, or of its weights if no run vouches for them."""
        record, weights = read_record(self._model), [member.fingerprint for member in self.members]
        if record and record.get("weights_fingerprint", weights[0]) == weights[0]:
            return record["fingerprint"]
        return digest([weights, self.combiner.definition()])

    def ranker(self) -> RunningModel | None:
        """The model that ranks passages, if there is one."""
        if self._ranker is None and self._ranker_name != NO_RANKER:
            from ..models.loaded_runs import load_ranker

            self._ranker = load_ranker(self._ranker_name, *self._ranker_options)
        return self._ranker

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
        max_windows: int | None = None,
    ) -> Any:
        """`{answer, score, start, end}`, or a list of them if `top_k` is above 1. For lists, a list of those.

        `question` and `context` are strings or lists, and one string goes with each item of the other list. In place
        of both, the first argument may be a dict of them, a Natural Questions page, or a list of either.

        The score is the answer's share of the softmax, at the fitted temperature, over the n-best list. With
        `handle_impossible_answer` the answer may be "". By default the run decides; a model from elsewhere may abstain.
        With `max_windows`, only that many passages of a context are read: those that match the question best.
        """
        records, single = _records(question, context)
        if max_seq_len and doc_stride is None:  # The run's own overlap may not fit into shorter windows.
            overlaps = [member.window_settings.doc_stride for member in self.members]
            doc_stride = max_seq_len // 2 if max(overlaps) > max_seq_len // 2 else None
        windows = {"max_seq_length": max_seq_len, "doc_stride": doc_stride, "max_query_length": max_question_len}
        changes = {name: value for name, value in windows.items() if value is not None}
        items = [
            self.parse(record, "the input" if single else f"item {number}", changes)
            for number, record in enumerate(records)
        ]
        answers = self.answer(items, top_k, max_answer_len, handle_impossible_answer, changes, max_windows)
        results = [ranked[0] if top_k == 1 else ranked for ranked in answers]
        return results[0] if single else results

    def index(self, documents: Documents, encoding: str | None = None, exclude: Iterable[str] = ()) -> DocumentIndex:
        """An index of files and folders, or of a mapping of names to texts, with passages that suit the model."""
        return DocumentIndex(documents, self._passage_size({}), encoding, self._cache_dir, exclude)

    def ask(self, question: str, documents: Documents | DocumentIndex, top_k: int = 3, **options: Any) -> list[Result]:
        """The `top_k` best passages, each with its short answer, which is "" where there is no good one.

        A passage has `document`, `headings`, `long_answer`, `long_score`, `long_start`, `long_end`, and for a PDF
        `page`. With no answer and a `long_score` below 0.5 it is only near. `options` are those of `search`.
        """
        return as_passages(self.cascade(question, documents, top_k, **options)[1][:top_k])

    def search(
        self,
        question: str,
        documents: Documents | DocumentIndex,
        top_k: int = 1,
        *,
        max_windows: int | None = None,
        max_answer_len: int | None = None,
        handle_impossible_answer: bool | None = None,
    ) -> list[Result]:
        """Up to `top_k` of `{answer, score, document, start, end}`, best first, and with `page` for a PDF.

        These are the short answers of `ask`, so the list may be empty. The `max_windows` best passages are read, by
        default 5.
        """
        options: dict[str, Any] = {
            "max_answer_len": max_answer_len,
            "handle_impossible_answer": handle_impossible_answer,
        }
        options["max_windows"] = PASSAGES_READ if max_windows is None else max_windows
        _, hits = self.cascade(question, documents, top_k, **options)
        return as_short_answers(hits)[:top_k]

    def cascade(
        self,
        question: str,
        documents: Documents | DocumentIndex,
        top_k: int = 1,
        *,
        max_windows: int | None = None,
        max_answer_len: int | None = None,
        handle_impossible_answer: bool | None = None,
    ) -> tuple[list[Passage], list[Hit]]:
        """What `ask` and `search` show a part of: the passages that BM25 has found, and those that were read."""
        _check_counts(top_k=top_k, max_answer_len=max_answer_len, max_windows=max_windows)
        question = self.parse({"question": question, "context": ""}, "the input").question
        index, count = self._index_of(documents), max_windows or max(top_k, PASSAGES_READ)
        # The default ranker knows only English, and would undo BM25's work on another script.
        is_latin = 2 * sum(letter < "\u0250" for letter in question) > len(question)
        ranker = self.ranker() if is_latin or self._ranker_name != DEFAULT_RANKER else None

        found = index.best(question, RANKED_FOR_EACH * max(count, PASSAGES_READ) if ranker else count)
        ranked = cut(question, found, ranker, count)
        if self._pages:
            pages = [Example("", question, each.passage.text) for each in ranked]
            answers = self.answer(pages, 1, max_answer_len, handle_impossible_answer)
            return found, hits_of_stack(ranked, [best for best, *_ in answers])
        examples = [Example("", question, each.passage.context) for each in ranked]
        predictions = self._predict(examples, top_k, max_answer_len, {})
        return found, hits_of_spans(question, ranked, predictions, *self._scoring(handle_impossible_answer))

    def _scoring(self, abstains: bool | None) -> tuple[float | None, int, float]:
        """The no-answer threshold if it may abstain, how many spans a score is a share of, and the temperature."""
        abstains = self.combiner.abstains if abstains is None else abstains
        return (
            self.combiner.threshold if abstains else None,
            self.combiner.decoding.n_best_size,
            self.combiner.temperature,
        )

    def _index_of(self, documents: Documents | DocumentIndex) -> DocumentIndex:
        """The index of the last call, if that named the same documents."""
        if isinstance(documents, DocumentIndex):
            return documents
        named = dict(documents) if isinstance(documents, Mapping) else as_paths(documents)
        last = self._last_index
        if last is None or last[0] != named:
            last = self._last_index = named, self.index(named)
        return last[1]

    def parse(self, record: Any, place: str, window_changes: Mapping[str, int] | None = None) -> Example | Page:
        """Check a record, and make of it what `answer` takes. `place` names the record in errors."""
        item = self._item(record, place)
        self.check_question(item.question, place, window_changes)
        return item

    def check_question(self, question: str, place: str, window_changes: Mapping[str, int] | None = None) -> None:
        """Refuse a question that is too long for any of the models to read whole."""
        for model in [*self.members, *(self._pages.rankers.values() if self._pages else ())]:
            model.windower(None if self._pages else window_changes).check_question(question, place)

    def _item(self, record: Any, place: str) -> Example | Page:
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
            parsed = parse_html(context, place)
            return HtmlQuestion(place, question.strip(), parsed.text, html=parsed)
        return Example(place, question.strip(), context)

    def answer(
        self,
        items: Iterable[Example | Page],
        top_k: int = 1,
        max_answer_len: int | None = None,
        abstains: bool | None = None,
        window_changes: Mapping[str, int] | None = None,
        max_windows: int | None = None,
    ) -> Iterator[list[Result]]:
        """The best answers to each of the `parse`d items, in order. Only a group of them is held at a time."""
        _check_counts(top_k=top_k, max_answer_len=max_answer_len, max_windows=max_windows)
        if self._pages:
            if window_changes or max_windows:
                raise InputError("QuesBELM's readers keep the windows and the cut that their stages had.")
            for item in items:
                page, text = _as_page(item), None if isinstance(item, Page) else item.context
                ranked = self._pages.ranked(page, top_k, max_answer_len)
                results = [self._pages.describe(page, answer, text, abstains is not False) for answer in ranked]
                yield _in_source(item, results)
            return
        max_windows = max_windows or min(filter(None, (m.flags.get("max_windows") for m in self.members)), default=None)
        examples = cast(Iterable[Example], items)  # `parse` gives pages only to a stack.
        for group in groups(examples, QUESTIONS_A_GROUP, lambda example: len(example.context), CHARACTERS_A_GROUP):
            if max_windows:
                group = with_best_passages(group, max_windows, self._passage_size(window_changes or {}))
            predictions = self._predict(group, top_k, max_answer_len, window_changes)
            for example, prediction in zip(group, predictions, strict=True):
                yield _in_source(example, _results(example, prediction, *self._scoring(abstains))[:top_k])

    def _passage_size(self, window_changes: Mapping[str, int]) -> PassageSize:
        """That of the member with the shortest windows, so that all read the same passages."""
        settings = [replace(member.window_settings, **window_changes) for member in self.members]
        return min(PassageSize.for_window(windows.max_seq_length, windows.doc_stride) for windows in settings)

    def _predict(
        self, examples: Sequence[Example], top_k: int, max_answer_len: int | None, changes: Mapping[str, int] | None
    ) -> list[Prediction]:
        """Each question's best spans: enough for `top_k` answers, and for the list that a score is a share of."""
        combination, decoding = self.combiner.combination, self.combiner.decoding
        decoding = replace(
            decoding,
            max_answer_length=max_answer_len or decoding.max_answer_length,
            n_best_size=max(SPANS_AN_ANSWER * (top_k - 1), top_k, decoding.n_best_size),
        )
        return [combination.predict(rows, decoding) for rows in self._read(examples, combination, changes)]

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


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1.")


def _as_page(item: Example | Page) -> Page:
    if isinstance(item, HtmlQuestion):
        return page_of_html(item.question, item.html)
    return item if isinstance(item, Page) else page_of_text(item.question, item.context)


def _in_source(item: Example | Page, results: list[Result]) -> list[Result]:
    """For HTML, turn offsets in the readable text into offsets in what the user gave."""
    if isinstance(item, HtmlQuestion):
        for result, (start, end) in itertools.product(results, [("start", "end"), ("long_start", "long_end")]):
            if start in result:
                result[start], result[end] = item.html.places.in_source(result[start], result[end])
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
