"""One question through the search: retrieve, rank, read and mark. `Reader` hands its `ask` and `search` to this."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..data.examples import Example
from ..errors import InputError
from ..serving.page_reader import PageReader
from ..serving.reader import Reader
from ..serving.requests import AnswerOptions, Result
from .cascade import (
    Hit,
    RankedPassage,
    Ranker,
    as_passages,
    as_short_answers,
    cut,
    hits_of_spans,
    hits_of_stack,
    shared_terms,
)
from .document_index import DocumentIndex, Documents, as_paths
from .marking import mark
from .sections import Passage
from .table_rows import Excerpt

PASSAGES_READ, PASSAGES_RANKED = 3, 20
RANKED_FOR_EACH = 4  # If more are read, the ranker is shown up to this many times as many.


class Search:
    """A reader at work on documents. Without `uses_ranker`, BM25 ranks alone, which is the baseline."""

    def __init__(self, reader: Reader, uses_ranker: bool = True) -> None:
        self.reader, self.uses_ranker = reader, uses_ranker
        self._last_index: tuple[object, DocumentIndex] | None = None

    def passages(self, question: str, documents: Documents | DocumentIndex, options: AnswerOptions) -> list[Result]:
        """What `ask` gives."""
        index = self._index_of(documents)
        _, hits = self.cascade(question, index, options)
        return as_passages(self.marked(question, index, hits, options.top_k))

    def answers(self, question: str, documents: Documents | DocumentIndex, options: AnswerOptions) -> list[Result]:
        """What `search` gives."""
        options = replace(options, max_windows=options.max_windows or PASSAGES_READ)
        _, hits = self.cascade(question, self._index_of(documents), options)
        return as_short_answers(hits)[: options.top_k]

    def cascade(self, question: str, index: DocumentIndex, options: AnswerOptions) -> tuple[list[Passage], list[Hit]]:
        """Retrieve, rank and read. Return BM25's passages and the hits."""
        question = self._checked(question)
        count, ranker = options.max_windows or max(options.top_k, PASSAGES_READ), self._ranker_for(question)
        found = index.best(question, count if ranker is shared_terms else max(PASSAGES_RANKED, RANKED_FOR_EACH * count))
        return found, self._read(question, cut(question, found, ranker, count), options)

    def marked(self, question: str, index: DocumentIndex, hits: Sequence[Hit], top_k: int) -> list[Hit]:
        """The first hits, with their best sentences and their doubts."""
        marked = mark(question, hits, self._ranker_for(question), index.has_word, self.reader.is_default)
        return list(itertools.islice(marked, top_k))

    def _read(self, question: str, ranked: Sequence[RankedPassage], options: AnswerOptions) -> list[Hit]:
        models = self.reader.models
        if isinstance(models, PageReader):  # A stack reads each passage as a page.
            pages = [Example("", question, each.passage.text) for each in ranked]
            answers = models.answer(pages, replace(options, top_k=1, max_windows=None))
            return hits_of_stack(ranked, [results[0] for _, results in answers])
        examples = [Example("", question, Excerpt(question, each.passage).context) for each in ranked]
        predictions = models.predict(examples, options)
        return hits_of_spans(question, ranked, predictions, *models.scoring(options), models.ensemble.abstains)

    def _ranker_for(self, question: str) -> Ranker:
        """The default ranker knows only English, and would undo BM25's work on another script."""
        is_latin = 2 * sum(letter < "\u0250" for letter in question) > len(question)
        model = self.reader.ranker() if self.uses_ranker and (is_latin or not self.reader.has_default_ranker) else None
        return model.relevance if model else shared_terms

    def _checked(self, question: str) -> str:
        """The errors of `Reader.parse` would speak of a context, which a question about documents does not have."""
        if not isinstance(question, str) or not question.strip():
            raise InputError("The question is blank.")
        try:
            return self.reader.parse({"question": question, "context": ""}, "the input").question
        except InputError:
            raise InputError("The question is too long. Ask it in a sentence or two.") from None

    def _index_of(self, documents: Documents | DocumentIndex) -> DocumentIndex:
        """The index of the last call, if that named the same documents."""
        if isinstance(documents, DocumentIndex):
            return documents
        named = dict(documents) if isinstance(documents, Mapping) else as_paths(documents)
        last = self._last_index
        if last is None or last[0] != named:
            last = self._last_index = named, self.reader.index(named)
        return last[1]
