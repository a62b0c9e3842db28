"""`Reader`: ask a model, an ensemble or a QuesBELM stack, as the old question-answering pipeline was asked."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.examples import Example, digest
from ..data.fields import check_lengths, text_field
from ..data.formats import is_page
from ..errors import InputError
from ..models.bundles import open_bundle
from ..models.inference import RunningModel
from ..models.model_flags import DEFAULT_RANKER, DEFAULT_READER, NO_RANKER
from ..pages.formats import parse_page
from ..pages.page import Page
from ..pages.stack import Stack
from ..postprocess.ensemble import Ensemble
from ..storage.run_files import DEFINITION, is_bundle
from ..storage.saved_run import SavedRun, kind_of
from ..text.html_text import is_html, parse_html
from .expert_reader import ExpertReader, passage_size
from .page_reader import PageReader
from .requests import AnswerOptions, HtmlQuestion, Result

if TYPE_CHECKING:  # The documents' wing is loaded only once documents are asked.
    from ..documents.asking import Search
    from ..documents.document_index import DocumentIndex, Documents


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
        self.combiner: Ensemble | Stack
        self._ranker: RunningModel | None = None
        if is_bundle(Path(model)):
            definition, self.members, bundled_ranker = open_bundle(Path(model).expanduser(), device, precision)
            self.combiner = Stack.of(definition) if self.members[0].reads_pages else Ensemble.of(definition)
            device, precision = "cpu", "auto"
            self._ranker, reranker = (None, reranker) if reranker else (bundled_ranker, NO_RANKER)
        else:
            from ..models.loaded_runs import Runtime, load_runs  # This imports torch, which a bundle does without.

            runtime = Runtime.choose(device, precision, revision=revision, **hub)
            self.combiner = Stack.load(model) if kind_of(model) == "pages" else Ensemble.load(model).pruned()
            self.members = load_runs(self.combiner.members, runtime, Path(model, DEFINITION).expanduser().exists())
        self._model = Path(model).expanduser()
        self.models = (
            PageReader(self.members, self.combiner)
            if isinstance(self.combiner, Stack)
            else ExpertReader(self.members, self.combiner)
        )
        self._ranker_name, self._ranker_options = reranker or DEFAULT_RANKER, (device, precision, hub)
        if reranker:
            self.ranker()
        self._cache_dir = cache_dir
        self.is_default = self._model == Path(DEFAULT_READER)
        self.has_default_ranker = self._ranker_name == DEFAULT_RANKER

    @property
    def reads_pages(self) -> bool:
        """Whether it is one of QuesBELM's readers or stacks."""
        return isinstance(self.combiner, Stack)

    @property
    def fingerprint(self) -> str:
        """Changes whenever its answers may: that of its run, or of its weights if no run vouches for them."""
        run, weights = SavedRun.open(self._model), [member.fingerprint for member in self.members]
        if run.stage and run.weights_fingerprint in ("", weights[0]):
            return run.fingerprint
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
        answers = self.answer(
            items, AnswerOptions(top_k, max_answer_len, handle_impossible_answer, max_windows, changes)
        )
        results = [ranked[0] if top_k == 1 else ranked for ranked in answers]
        return results[0] if single else results

    def index(
        self, documents: "Documents", encoding: str | None = None, exclude: Iterable[str] = ()
    ) -> "DocumentIndex":
        """An index of files and folders, or of a mapping of names to texts, with passages that suit the model."""
        from ..documents.document_index import DocumentIndex

        return DocumentIndex(documents, passage_size(self.members, {}), encoding, self._cache_dir, exclude)

    def ask(
        self,
        question: str,
        documents: "Documents | DocumentIndex",
        top_k: int = 3,
        *,
        max_windows: int | None = None,
        max_answer_len: int | None = None,
        handle_impossible_answer: bool | None = None,
    ) -> list[Result]:
        """The `top_k` best passages, each with its best `sentence` and any short `answer` in that.

        A passage with no sentence is only the nearest. docs/api.md lists the keys.
        """
        options = AnswerOptions(top_k, max_answer_len, handle_impossible_answer, max_windows)
        return self._search.passages(question, documents, options)

    def search(
        self,
        question: str,
        documents: "Documents | DocumentIndex",
        top_k: int = 1,
        *,
        max_windows: int | None = None,
        max_answer_len: int | None = None,
        handle_impossible_answer: bool | None = None,
    ) -> list[Result]:
        """Up to `top_k` of `{answer, score, document, start, end}`, best first, and with `page` for a PDF.

        These are the short answers of `ask`, so the list may be empty. The `max_windows` best passages are read, by
        default 3.
        """
        options = AnswerOptions(top_k, max_answer_len, handle_impossible_answer, max_windows)
        return self._search.answers(question, documents, options)

    @cached_property
    def _search(self) -> "Search":
        from ..documents.asking import Search

        return Search(self)

    def parse(self, record: Any, place: str, window_changes: Mapping[str, int] | None = None) -> Example | Page:
        """Check a record, and make of it what `answer` takes. `place` names the record in errors."""
        item = self._item(record, place)
        self.check_question(item.question, place, window_changes)
        return item

    def check_question(self, question: str, place: str, window_changes: Mapping[str, int] | None = None) -> None:
        """Refuse a question that is too long for any of the models to read whole."""
        self.models.check_question(question, place, window_changes or {})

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

    def answer(self, items: Iterable[Example | Page], options: AnswerOptions | None = None) -> Iterator[list[Result]]:
        """The best answers to each of the `parse`d items, in order."""
        return itertools.starmap(_in_source, self.models.answer(items, options or AnswerOptions()))


def _in_source(item: Example | Page, results: list[Result]) -> list[Result]:
    """For HTML, turn offsets in the readable text into offsets in what the user gave."""
    if isinstance(item, HtmlQuestion):
        for result, (start, end) in itertools.product(results, [("start", "end"), ("long_start", "long_end")]):
            if start in result:
                result[start], result[end] = item.html.places.in_source(result[start], result[end])
    return results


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
