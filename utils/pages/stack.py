"""`Stack`: QuesBELM's readers with a way of stacking them, its weights and two thresholds.

STACKINGS is the table that --method chooses from. One reader is a stack of one, so all pages are answered here.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..command_line import build
from ..data.examples import AnswerType, context_folds
from ..errors import InputError, check_range
from ..numerics import Floats, cross_validate
from ..postprocess.base import Combiner, ModelAnswers
from ..postprocess.combining import SETTINGS_HELP, settings_of
from ..postprocess.decoding import ThresholdArguments
from ..storage.member_runs import flags_of_members
from ..storage.saved_run import DEFINITION_FORMAT, SPLITS, SavedRun, read_stored_json
from .answered_pages import AnsweredPages, Thresholds, choose_thresholds, score_pages, write_page_split
from .learned import fit_learned, learned_long_scores, learned_short_score
from .page import Answer
from .page_logits import PageLogits, ReadCandidate
from .probabilities import (
    SHORT_TYPES,
    RankedAnswers,
    StackedPage,
    Weights,
    choose_weights,
    gold_likelihoods,
    rank_whole_page,
    short_answer,
    stack_pages,
    without_logits,
)
from .reader_logits import ReaderLogits


def average_long_scores(stacked: StackedPage, stack: "Stack") -> Floats:
    """The paper's method: 1 - P(none) for each candidate, where P is the weighted mean of the readers'."""
    types = np.einsum("crt,r->ct", stacked.types, stack.weights.types)
    return np.minimum(types[:, : AnswerType.NONE].sum(axis=1), 1.0)


def average_short_score(
    stacked: StackedPage, number: int, stack: "Stack", long_score: float, probability: float
) -> float:
    """The paper's max(P(short), P(yes), P(no)) for one candidate. Their sum is the authors' 1 - P(none) - P(long)."""
    shorts = np.einsum("crt,r->ct", stacked.types, stack.weights.types)[number, SHORT_TYPES]
    return float(shorts.max() if stack.settings.short_score == "max" else shorts.sum())


class Stacking(NamedTuple):
    """A way of stacking. What `fit` makes of labelled pages must be JSON, and comes back as `stack.numbers`."""

    long_scores: Callable[..., Floats]  # It takes a StackedPage, the Stack, and any settings of its own.
    short_score: Callable[[StackedPage, int, "Stack", float, float], float] = average_short_score
    fit: Callable[[Sequence[StackedPage], "Stack"], Any] | None = None


STACKINGS = {
    "average": Stacking(average_long_scores),
    "learned": Stacking(
        lambda stacked, stack: learned_long_scores(stacked, stack.numbers),
        lambda stacked, number, stack, long_score, probability: (
            long_score * learned_short_score(stacked, number, stack.numbers, stack.weights, probability)
        ),
        lambda pages, stack: fit_learned(pages, stack.weights, stack.settings.max_answer_length),
    ),
}


@dataclass(frozen=True)
class StackingArguments(ThresholdArguments):
    """The flags that say how the readers' logits become answers."""

    weights: list[float] = field(
        default_factory=list, metadata={"help": "One for each reader. If not given, they are fitted on validation."}
    )
    word_weights: list[float] = field(
        default_factory=list, metadata={"help": "Other weights for placing the short answer. If not given, --weights."}
    )
    method_settings: list[str] = field(default_factory=list, metadata={"help": SETTINGS_HELP})
    max_answer_length: int = field(default=30, metadata={"help": "Longest short answer, in words."})
    n_best_size: int = field(default=20, metadata={"help": "Candidates listed in nbest_predictions.json."})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "max_answer_length", "n_best_size", least=1)

    @classmethod
    def for_readers(cls, readers: Sequence[SavedRun], flags: Mapping[str, Any]) -> "StackingArguments":
        """These flags, and for the rest the readers' own."""
        settings = build(cls, {**flags_of_members(readers, ["max_answer_length", "n_best_size"]), **flags})
        for flag, weights in {"--weights": settings.weights, "--word_weights": settings.word_weights}.items():
            if weights and len(weights) != len(readers):
                raise InputError(f"There are {len(readers)} readers and {len(weights)} {flag}.")
            if weights and not (min(weights) >= 0 and 0 < sum(weights) < np.inf):
                raise InputError(f"{flag} must be numbers of at least 0, and not all 0.")
        return settings


@dataclass(frozen=True, kw_only=True)
class Stack(Combiner):
    """Answers pages from the logits of its members. `settings` are as they were asked for."""

    KIND, ROW, PLAIN, COMPARED_METHODS = "pages", "stack", "average", ("average",)

    method: str = PLAIN
    settings: StackingArguments = field(default_factory=StackingArguments)
    weights: Weights = field(default_factory=lambda: Weights(np.ones(1), np.ones(1)))
    numbers: Any = None  # The method's own.
    method_settings: Mapping[str, Any] = field(default_factory=dict)
    thresholds: Thresholds = field(default_factory=lambda: {"long": 0.0, "short": 0.0})
    # For each validation page that it was fitted on, by its id and fingerprint, the stack fitted without its fold.
    folds: Mapping[tuple[str, str], "Stack"] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.method not in STACKINGS:
            raise InputError(f"{self.method} is not a way of stacking. Choose from {', '.join(STACKINGS)}.")

    @classmethod
    def fit(cls, method: str, logits: ReaderLogits, settings: StackingArguments | None = None) -> Self:
        """Fit the readers' weights, the method's own numbers and the thresholds. Folds go by the pages' titles."""
        start = cls(
            method=method, settings=settings or StackingArguments.for_readers(logits.runs, {}), members=logits.runs
        )
        start = replace(
            start, method_settings=settings_of(STACKINGS[method].long_scores, start.settings.method_settings)
        )
        pages = [stacked for dataset in logits.datasets["eval"].values() for stacked in dataset]
        titles = [stacked.page.outline.title if stacked.page.outline else "" for stacked in pages]
        folds = context_folds(titles if len(set(titles)) > 1 else [stacked.page.id for stacked in pages])
        whole, by_page = cross_validate(lambda mask: start._fitted(list(itertools.compress(pages, mask))), folds)
        by_id = {
            (stacked.page.id, stacked.page.fingerprint): stack for stacked, stack in zip(pages, by_page, strict=True)
        }
        return replace(whole, folds=by_id, splits_not_cross_validated=["predict"] if any(folds) else SPLITS)

    def _fitted(self, pages: Sequence[StackedPage]) -> Self:
        count, fit = max(len(self.members), 1), STACKINGS[self.method].fit
        given, for_words = ([1.0], [1.0]) if count == 1 else (self.settings.weights, self.settings.word_weights)
        if not pages and (fit or not given):
            raise InputError(
                "The readers have no logits for validation pages, so weights cannot be fitted. "
                "Save them with --validation_file and --do_eval, or give --weights or --numbers."
            )
        of_types, of_words = gold_likelihoods([] if given else pages)
        weights = Weights(choose_weights(given, of_types, count), choose_weights(for_words or given, of_words, count))
        stack = replace(self, weights=weights)
        stack = replace(stack, numbers=fit(pages, stack)) if fit else stack
        answered = AnsweredPages("", [stacked.page for stacked in pages], [stack.rank(stacked, 1) for stacked in pages])
        return replace(stack, thresholds=choose_thresholds([answered] if pages else [], self.settings))

    def rank(self, stacked: StackedPage, count: int) -> RankedAnswers:
        """The `count` best answers to one page, whatever the thresholds say."""
        stacking, max_words = STACKINGS[self.method], self.settings.max_answer_length
        if stacked.answered is not None:
            return stacked.answered[:count]
        if stacked.page.is_whole:
            return rank_whole_page(stacked.page, stacked.logits[0][0], max_words, count)
        long_scores, ranked = stacking.long_scores(stacked, self, **self.method_settings), []
        for number in np.argsort(-long_scores, kind="stable")[:count].tolist():
            answer, text, probability = short_answer(stacked, number, self.weights, max_words)
            long_score = float(long_scores[number])
            short_score = stacking.short_score(stacked, number, self, long_score, probability) if text else 0.0
            answer = answer._replace(long_score=long_score, short_score=short_score)
            ranked.append((stacked.page.candidates[number], answer, text))
        return ranked

    def answers_only(self, logits: PageLogits) -> list[StackedPage]:
        """One reader's pages, answered and rid of their logits. Alone, its answers depend on nothing that is fitted."""
        alone = Stack(settings=self.settings)
        return [without_logits(each, alone.rank(each, self.settings.n_best_size)) for each in stack_pages([logits])]

    def predict(self, logits: ReaderLogits) -> ModelAnswers:
        """Answer and score every dataset. Validation pages that it was fitted on are cross-validated."""

        datasets = self.in_members_order(logits).datasets

        def answer(split: str, name: str) -> AnsweredPages:
            pages, folds = datasets[split][name], self.folds if split == "eval" else {}
            fits = [folds.get((stacked.page.id, stacked.page.fingerprint), self) for stacked in pages]
            ranked = [fit.rank(stacked, self.settings.n_best_size) for stacked, fit in zip(pages, fits, strict=True)]
            threshold_shifts = [
                {kind: self.thresholds[kind] - own for kind, own in fit.thresholds.items()} for fit in fits
            ]
            return AnsweredPages(name, [stacked.page for stacked in pages], ranked, threshold_shifts)

        return self._scored({split: [answer(split, name) for name in datasets[split]] for split in SPLITS})

    def first_paragraphs(self, logits: ReaderLogits) -> ModelAnswers:
        """The trivial baseline, which always gives a page's first paragraph, and the readers' short answer in it."""
        answered = {
            split: [
                AnsweredPages(name, [stacked.page for stacked in pages], list(map(self._first_paragraph, pages)))
                for name, pages in logits.datasets[split].items()
            ]
            for split in SPLITS
        }
        return Stack(splits_not_cross_validated=())._scored(answered)

    def _first_paragraph(self, stacked: StackedPage) -> RankedAnswers:
        outline, read = stacked.page.outline, stacked.page.candidates
        # Format 1 knows only the candidates that were read.
        first_read = next((candidate.index for candidate in read if candidate.context.startswith("<P> ")), -1)
        if (index := outline.first_paragraph if outline else first_read) < 0:
            return []
        for number, candidate in enumerate(read if stacked.logits else ()):
            if candidate.index == index:
                answer, text, _ = short_answer(stacked, number, self.weights, self.settings.max_answer_length)
                return [(candidate, answer._replace(long_score=1.0, short_score=1.0), text)]
        unread = ReadCandidate(
            index, outline.place(index) if outline else Answer().long, "", np.zeros((0, 3), np.int32)
        )
        return [(unread, Answer(unread.place, long_score=1.0), "")]

    def _scored(self, answered: Mapping[str, Sequence[AnsweredPages]]) -> ModelAnswers:
        figures = (self.score(split, answered[split]) for split in SPLITS if answered[split])
        return ModelAnswers(self, answered, {key: value for own in figures for key, value in own.items()})

    @classmethod
    def of(cls, definition: Mapping[str, Any]) -> Self:
        """The stack that an ensemble.json or a bundle defines."""
        method = cls.PLAIN if definition["method"] == "stack" else definition["method"]
        settings = build(StackingArguments, {**definition, "weights": [], "word_weights": [], "method_settings": []})
        weights = Weights(*(np.array(definition[key], dtype=float) for key in ("weights", "word_weights")))
        thresholds = choose_thresholds([], settings)
        return cls(
            method=method,
            settings=settings,
            weights=weights,
            numbers=definition.get(method),
            method_settings=definition.get("method_settings", {}),
            thresholds=thresholds,
        )

    @classmethod
    def given(cls, file: str, logits: ReaderLogits, settings: StackingArguments) -> Self:
        """A stack of these readers with the numbers of another's ensemble.json. The user's thresholds go first."""
        definition = read_stored_json(Path(file).expanduser(), DEFINITION_FORMAT)
        if len(definition.get("word_weights", ())) != len(logits.runs):
            raise InputError(f"{file} is not the ensemble.json of a stack of {len(logits.runs)} readers.")
        fitted_for = [member["weights_fingerprint"] for member in definition.get("members", ())]
        readers = [run.weights_fingerprint for run in logits.runs]
        if fitted_for != readers and sorted(fitted_for) == sorted(readers):
            raise InputError(f"{file} has these readers in another order. Give them to --readers in that one.")
        if settings.weights or settings.word_weights:
            raise InputError("--numbers has its own weights. Leave out --weights and --word_weights.")
        own = {
            name: value for name, value in asdict(settings).items() if name.endswith("_threshold") and value is not None
        }
        return replace(cls.of(definition | own), settings=settings, members=logits.runs)

    def definition(self) -> dict[str, Any]:
        """The method, weights and thresholds, as ensemble.json and a bundle have them. The average is named "stack"."""
        return {
            "threshold_search": self.settings.threshold_search,
            "short_score": self.settings.short_score,
            **{f"{kind}_threshold": threshold for kind, threshold in self.thresholds.items()},
            "method": "stack" if self.method == self.PLAIN else self.method,
            "max_answer_length": self.settings.max_answer_length,
            "weights": self.weights.types.tolist(),
            "word_weights": self.weights.words.tolist(),
            **({"method_settings": self.method_settings} if self.method_settings else {}),
            **({} if self.numbers is None else {self.method: self.numbers}),
        }

    def score(self, split: str, datasets: Sequence[AnsweredPages]) -> dict[str, float]:
        """The figures of some of its answers."""
        return score_pages(datasets, split, self.thresholds)

    def write(self, directory: Path, split: str, answers: ModelAnswers) -> None:
        """Write a split's predictions, n-best lists and scores."""
        write_page_split(directory, split, answers.answered[split], answers.results_of(split), self.thresholds)

    def fit_and_predict(
        self, logits: ReaderLogits, method: str | None = None, flags: Mapping[str, Any] | None = None
    ) -> ModelAnswers:
        """Fit on these logits, and answer them. The method and the settings are its own, unless they are given."""
        settings, method = (
            replace(build(StackingArguments, flags) if flags else self.settings, n_best_size=1),
            method or self.method,
        )
        if not flags:  # The user's weights go with their readers, and only a fitted method's scores are calibrated.
            kept = [any(member is run for run in logits.runs) for member in self.members]
            weights = (list(itertools.compress(given, kept)) for given in (settings.weights, settings.word_weights))
            settings = replace(settings, weights=next(weights), word_weights=next(weights))
            if method != self.method:
                search = "exact" if settings.threshold_search == "calibrated" else settings.threshold_search
                settings = replace(settings, threshold_search=search, method_settings=[])
        return self.fit(method, logits, settings).predict(logits)

    def predict_run(self, logits: ReaderLogits, run: SavedRun) -> ModelAnswers:
        """The answers of a run that is no member. Its logits are streamed, and only the best answers are kept."""
        best = replace(self, settings=replace(self.settings, n_best_size=1))
        return self.fit_and_predict(logits.of_others([run], best.answers_only), self.PLAIN)

    def without_each(self, logits: ReaderLogits) -> list[ModelAnswers]:
        """Numbers that were only given cannot be fitted again for fewer readers."""
        return super().without_each(logits) if self.folds or self.settings.weights else []
