"""Answer a new page, or plain text, with QuesBELM: the cascade that each reader's stage ran, then the stack."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..data.examples import Example
from ..errors import InputError
from ..models.inference import RunningModel
from ..pages.draws import Selection, answer_probabilities, page_probabilities
from ..pages.formats import official_prediction
from ..pages.from_text import page_of_html, page_of_text
from ..pages.layout import word_offsets
from ..pages.page import Answer, Page, Place
from ..pages.page_logits import PageLogits
from ..pages.probabilities import stack_pages
from ..pages.stack import Stack
from .requests import AnswerOptions, HtmlQuestion, Result


def rankers_of(readers: Sequence[RunningModel]) -> dict[RunningModel, RunningModel]:
    """For each model of the readers' cascades, the one that chooses its candidates. Each is loaded once."""
    loaded = {reader.path.resolve(): reader for reader in readers}
    rankers: dict[RunningModel, RunningModel] = {}
    for model in readers:
        while model not in rankers and (ranker := model.ranker(loaded)):
            rankers[model] = ranker
            model = ranker
    return rankers


class PageReader:
    """Readers, with the rankers that choose their candidates."""

    def __init__(self, readers: Sequence[RunningModel], stack: Stack) -> None:
        self.readers, self.stack = readers, stack
        self.rankers = rankers_of(readers)

    def check_question(self, question: str, place: str, window_changes: Mapping[str, int]) -> None:
        """Refuse a question that is too long for any of the models to read whole."""
        for model in [*self.readers, *self.rankers.values()]:
            model.windower().check_question(question, place)

    def answer(
        self, items: Iterable[Example | Page], options: AnswerOptions
    ) -> Iterator[tuple[Example | Page, list[Result]]]:
        """Each page or text with its best answers."""
        if options.window_changes or options.max_windows:
            raise InputError("QuesBELM's readers keep the windows and the cut that their stages had.")
        for item in items:
            page, text = _as_page(item), None if isinstance(item, Page) else item.context
            ranked = self.ranked(page, options.top_k, options.max_answer_len)
            yield item, [self.describe(page, answer, text, options.abstains is not False) for answer in ranked]

    def _read(self, run: RunningModel, page: Page, done: dict[RunningModel, PageLogits]) -> PageLogits:
        if run not in done:
            scores, flags = None, run.flags
            if run in self.rankers:
                ranked = self._read(self.rankers[run], page, done)
                scores = answer_probabilities(page_probabilities(*next(ranked.by_page())))
            cut = flags["top_k"], flags["min_candidate_score"] or 0.0, flags.get("keep_first_paragraph", False)
            selection = Selection(flags["top_level_only"], None, *cut, run.page_input)
            read, examples = selection.prepare(page, scores)
            done[run] = PageLogits([read], run.logits(examples))
        return done[run]

    def ranked(self, page: Page, count: int, max_words: int | None) -> list[Answer]:
        """The best long answers, each with its short answer, whatever the thresholds say."""
        done: dict[RunningModel, PageLogits] = {}
        (stacked,) = stack_pages([self._read(reader, page, done) for reader in self.readers])
        settings = replace(self.stack.settings, max_answer_length=max_words or self.stack.settings.max_answer_length)
        ranked = replace(self.stack, settings=settings).rank(stacked, count)
        return [answer for _, answer, _ in ranked] or [Answer()]

    def describe(self, page: Page, answer: Answer, text: str | None, abstains: bool) -> dict[str, Any]:
        """An answer as `Reader` gives it. Offsets are characters of any plain `text`, or else of the page's words."""
        offsets = word_offsets(page.text.split(" ")) if text is None else page.token_bytes

        def cut(place: Place, kept: bool) -> tuple[str, int, int]:
            if not (kept and place.exists):
                return "", 0, 0
            start, end = int(offsets[place.start_token, 0]), int(offsets[place.end_token - 1, 1])
            return (page.text if text is None else text)[start:end], start, end

        has_long = not abstains or answer.long_score >= self.stack.thresholds["long"]
        has_short = not abstains or answer.short_score >= self.stack.thresholds["short"]
        short, start, end = cut(answer.shorts[0] if answer.shorts else Place(), has_short)
        long, long_start, long_end = cut(answer.long, has_long)
        short = answer.yes_no if has_short and answer.yes_no != "NONE" else short
        result = {"answer": short, "score": answer.short_score, "start": start, "end": end, "long_answer": long}
        result |= {"long_score": answer.long_score, "long_start": long_start, "long_end": long_end}
        return result | ({"prediction": official_prediction(page.id, answer)} if text is None else {})


def _as_page(item: Example | Page) -> Page:
    if isinstance(item, HtmlQuestion):
        return page_of_html(item.question, item.html)
    return item if isinstance(item, Page) else page_of_text(item.question, item.context)
