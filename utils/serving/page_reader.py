"""Answer a new page, or plain text, with QuesBELM: the cascade that each reader's stage ran, then the stack."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..models.page_model import page_input_of
from ..pages.candidate_scores import answer_probabilities, page_probabilities
from ..pages.candidates import word_offsets
from ..pages.draws import Selection
from ..pages.examples import Answer, Page, Place
from ..pages.formats import official_prediction
from ..pages.learned import stack_of
from ..pages.logits import PageLogits
from ..pages.scoring import AnswerArguments, answer_pages
from ..pages.stacking import stack_pages
from ..storage.run_directory import read_finished, run_fingerprint
from .loaded_runs import LoadedRun


class PageReader:
    """Readers, with the rankers that choose their candidates. `definition` is as in ensemble.json."""

    def __init__(self, readers: Sequence[LoadedRun], definition: Mapping[str, Any]) -> None:
        self.readers, self.definition = readers, definition
        self._loaded = {reader.path.resolve(): reader for reader in readers}
        self._rankers: dict[LoadedRun, LoadedRun] = {}
        for reader in readers:
            self._load_rankers(reader)

    def _load_rankers(self, run: LoadedRun) -> None:
        if run in self._rankers or not run.flags.get("candidates_from"):
            return
        path = Path(run.linked("candidates_from")).resolve()
        record = read_finished(path)
        if run_fingerprint(record) != run.record["inputs"]["--candidates_from"]:
            raise InputError(f"{path} has changed since it chose the candidates of {run.path}. Run that stage again.")
        if path not in self._loaded:
            self._loaded[path] = LoadedRun(str(path), run.runtime, record["weights_fingerprint"])
        self._rankers[run] = self._loaded[path]
        self._load_rankers(self._loaded[path])

    def _read(self, run: LoadedRun, page: Page, done: dict[LoadedRun, PageLogits]) -> PageLogits:
        if run not in done:
            scores, flags = None, run.flags
            if run in self._rankers:
                ranked = self._read(self._rankers[run], page, done)
                scores = answer_probabilities(page_probabilities(*next(ranked.by_page())))
            cut = flags["top_k"], flags["min_candidate_score"] or 0.0, flags.get("keep_first_paragraph", False)
            selection = Selection(flags["top_level_only"], None, *cut, page_input_of(run.checkpoint.model))
            read, examples = selection.prepare(page, scores)
            done[run] = PageLogits([read], run.logits(examples))
        return done[run]

    def ranked(self, page: Page, count: int, max_words: int | None) -> list[Answer]:
        """The best long answers, each with its short answer, whatever the thresholds say."""
        done: dict[LoadedRun, PageLogits] = {}
        (stacked,) = stack_pages([self._read(reader, page, done) for reader in self.readers])
        settings = AnswerArguments(short_score=self.definition["short_score"])
        max_words = max_words or self.definition["max_answer_length"]
        (ranked,) = answer_pages("", [stacked], stack_of(self.definition), settings, max_words, count).ranked
        return [answer for _, answer, _ in ranked] or [Answer()]

    def describe(self, page: Page, answer: Answer, text: str | None, abstains: bool) -> dict[str, Any]:
        """An answer as `Reader` gives it. Offsets are characters of any plain `text`, or else of the page's words."""
        offsets = word_offsets(page.text.split(" ")) if text is None else page.token_bytes

        def cut(place: Place, kept: bool) -> tuple[str, int, int]:
            if not (kept and place.exists):
                return "", 0, 0
            start, end = int(offsets[place.start_token, 0]), int(offsets[place.end_token - 1, 1])
            return (page.text if text is None else text)[start:end], start, end

        has_long = not abstains or answer.long_score >= self.definition["long_threshold"]
        has_short = not abstains or answer.short_score >= self.definition["short_threshold"]
        short, start, end = cut(answer.shorts[0] if answer.shorts else Place(), has_short)
        long, long_start, long_end = cut(answer.long, has_long)
        short = answer.yes_no if has_short and answer.yes_no != "NONE" else short
        result = {"answer": short, "score": answer.short_score, "start": start, "end": end, "long_answer": long}
        result |= {"long_score": answer.long_score, "long_start": long_start, "long_end": long_end}
        return result | ({"prediction": official_prediction(page.id, answer)} if text is None else {})
