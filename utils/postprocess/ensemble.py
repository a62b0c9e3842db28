"""`Ensemble`: dataset experts with a way to combine them, its weights, a no-answer threshold and a temperature."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..command_line import build
from ..data.examples import Example, QuestionSet, context_folds
from ..data.languages import LanguageArguments
from ..errors import InputError
from ..storage.logits import DatasetLogits
from ..storage.member_runs import flags_of_members, open_saved_runs, read_like
from ..storage.saved_run import SPLITS, SavedRun
from .answered import AnsweredQuestions, Scorer, choose_threshold, is_tuned, score_directly, score_split, write_split
from .base import Combiner, ModelAnswers
from .combining import FITTED_METHODS, METHODS, PRODUCT, Combination, Router, predict_each, settings_of
from .decoding import DecodingArguments, Prediction
from .fitting import (
    Confidences,
    Temperature,
    Validation,
    can_route,
    confidences,
    fit_router,
    fit_weights,
    select_members,
)

MOST_REFITTED = 4  # Up to this many members, a fitted method is fitted anew without each.


@dataclass(frozen=True)
class ExpertLogits:
    """The saved logits of some runs, aligned: `datasets[split][d][e]` is run e's for the d-th dataset."""

    runs: Sequence[SavedRun]
    datasets: Mapping[str, Sequence[Sequence[DatasetLogits]]] = field(repr=False)

    @classmethod
    def read(cls, directories: Sequence[str | Path], scoring: LanguageArguments | None = None) -> "ExpertLogits":
        """Read runs that have scored the same questions, in whatever order."""
        runs, scoring = open_saved_runs(directories, "questions"), scoring or LanguageArguments()
        scoring.check_language_names([*runs[0].datasets["eval"], *runs[0].datasets["predict"]])
        datasets: dict[str, list[list[DatasetLogits]]] = {split: [] for split in SPLITS}
        for split, name in ((each, name) for each in SPLITS for name in runs[0].datasets[each]):
            first = runs[0].read(split, name)
            experts = [first, *(read_like(first, runs[0], run, split) for run in runs[1:])]
            languages = {scoring.language_of(name) or saved.questions.language for saved in experts} - {""}
            if len(languages) > 1:
                raise InputError(
                    f"The runs scored {name} as {' and '.join(sorted(languages))}. Choose one with --language."
                )
            datasets[split].append(_asked(replace(first.questions, language=min(languages, default="")), experts, runs))
        return cls(runs, datasets)

    def only(self, numbers: Sequence[int]) -> "ExpertLogits":
        """The logits of some of the runs."""
        runs = [self.runs[number] for number in numbers]
        return ExpertLogits(
            runs,
            {
                split: [
                    _asked(experts[0].questions, [experts[number] for number in numbers], runs) for experts in listed
                ]
                for split, listed in self.datasets.items()
            },
        )

    def of_others(self, runs: Sequence[SavedRun]) -> "ExpertLogits":
        """Other runs' logits for those of the datasets that are scored."""
        return ExpertLogits(
            runs,
            {
                split: [
                    _asked(first.questions, [read_like(first, self.runs[0], run, split) for run in runs], runs)
                    for first, *_ in listed
                    if first.questions.labelled
                ]
                for split, listed in self.datasets.items()
            },
        )

    def decoding(self, flags: Mapping[str, Any]) -> DecodingArguments:
        """These flags, and for the rest the runs' own. A product has its own scale, so it inherits no threshold."""
        names = ["max_answer_length", "n_best_size", "window_scores"]
        names += ["null_score_diff_threshold"] if len(self.runs) == 1 else []
        return build(DecodingArguments, {**flags_of_members(self.runs, names), **flags})

    def possible_methods(self) -> list[str]:
        """All of METHODS, but `route` only if there are domains to tell apart."""
        routes = can_route([experts[0].questions for experts in self.datasets["eval"]])
        return [method for method in METHODS if routes or method != "route"]


def _asked(questions: QuestionSet, experts: Sequence[DatasetLogits], runs: Sequence[SavedRun]) -> list[DatasetLogits]:
    """The logits with one set of questions, which allows the empty answer if any of the runs does."""
    if questions.may_abstain != any(run.abstains for run in runs):
        questions = replace(questions, may_abstain=not questions.may_abstain)
    return [replace(saved, questions=questions) for saved in experts]


class Folds(NamedTuple):
    """What cross-validation made of the validation files. Its lists have an entry for each question."""

    combinations: Sequence[Combination] = ()
    answered: Sequence[AnsweredQuestions] = ()
    results: Mapping[str, float] = {}
    temperatures: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Ensemble(Combiner):
    """Answers questions from the logits of its members. `decoding` is as it was asked for, and `threshold` as tuned."""

    KIND, ROW, PLAIN, COMPARED_METHODS = "questions", "ensemble", "product", METHODS

    combination: Combination = PRODUCT
    decoding: DecodingArguments = field(default_factory=DecodingArguments)
    abstains: bool = False
    threshold: float = 0.0
    temperature: float = 1.0
    given_settings: Sequence[str] = field(default=(), repr=False, compare=False)  # Of the method, as `fit` had them.
    folds: Folds = field(default=Folds(), repr=False, compare=False)

    @classmethod
    def fit(
        cls,
        method: str,
        logits: ExpertLogits,
        settings: DecodingArguments | None = None,
        calibrate: bool = True,
        method_settings: Sequence[str] = (),
    ) -> Self:
        """Fit the method's weights or its choice of experts, then the threshold, then the temperature."""
        decoding, validation = settings or logits.decoding({}), logits.datasets["eval"]
        combination, by_question = _fit_combination(method, logits, decoding, method_settings)
        fits = iter(by_question or itertools.repeat(combination))
        answered = [
            AnsweredQuestions(experts[0].questions, predict_each(experts, decoding, fits)) for experts in validation
        ]
        threshold, shifted, results = validate(answered, decoding)
        is_fitted = bool(by_question) or is_tuned(answered, decoding)
        contexts = [example.context for dataset in answered for example in dataset.questions.examples]
        folds = context_folds(contexts) if is_fitted or calibrate else []
        temperature, temperatures = (
            confidences(shifted, threshold).cross_validated(folds) if calibrate and folds else (1.0, [])
        )
        return cls(
            members=logits.runs,
            splits_not_cross_validated=(["predict"] if max(folds) else SPLITS)
            if is_fitted
            else [],  # One passage allows no folds.
            combination=combination,
            decoding=decoding,
            abstains=any(run.abstains for run in logits.runs),
            threshold=threshold,
            temperature=temperature,
            given_settings=method_settings,
            folds=Folds(by_question, shifted, results, temperatures),
        )

    def predict(self, logits: ExpertLogits) -> ModelAnswers:
        """Answer and score every dataset. Validation files that it was fitted on are cross-validated."""
        datasets, fitted = self.in_members_order(logits).datasets, self.folds.answered
        known = {
            example: own
            for each in fitted
            for example, own in zip(each.questions.examples, each.predictions, strict=True)
        }
        answered = {
            split: [self._answer(experts, known if split == "eval" else {}) for experts in datasets[split]]
            for split in SPLITS
        }
        results = self.score("predict", answered["predict"])
        if [(each.name, set(each.questions.examples)) for each in answered["eval"]] == [
            (each.name, set(each.questions.examples)) for each in fitted
        ]:
            return ModelAnswers(self, answered, {**self.folds.results, **results})
        return ModelAnswers(self, answered, self.score("eval", answered["eval"]) | results)

    def _answer(self, experts: Sequence[DatasetLogits], known: Mapping[Example, Prediction]) -> AnsweredQuestions:
        """A dataset's predictions. Those that are `known` from cross-validation are kept."""
        questions, combination = experts[0].questions, self.combination
        predictions = [
            known.get(example)
            or combination.predict(
                [experts[expert].rows[number] for expert in combination.chosen(example, len(experts))], self.decoding
            )
            for number, example in enumerate(questions.examples)
        ]
        return AnsweredQuestions(questions, predictions)

    def calibration(self, answers: ModelAnswers) -> dict[str, tuple[Confidences, Temperature]]:
        """For each scored split, how sure it was of its answers, and the temperature that applies to them."""
        temperatures = {"eval": self.folds.temperatures or self.temperature, "predict": self.temperature}
        return {
            split: (confidences(answers.labelled(split), self.threshold), temperatures[split])
            for split in filter(answers.labelled, SPLITS)
        }

    @classmethod
    def of(cls, definition: Mapping[str, Any]) -> Self:
        """The ensemble that an ensemble.json or a bundle defines."""
        router = Router(**definition["router"]) if definition.get("router") else None
        return cls(
            combination=Combination(
                definition["method"],
                tuple(definition["weights"]),
                tuple(definition.get("gate", ())),
                router,
                definition.get("method_settings", {}),
            ),
            decoding=build(DecodingArguments, definition),
            abstains=definition["abstains"],
            threshold=definition["null_score_diff_threshold"] or 0.0,
            temperature=definition.get("temperature", 1.0),
        )

    def definition(self) -> dict[str, Any]:
        """The method, weights and thresholds, as ensemble.json and a bundle have them."""
        decoding = asdict(replace(self.decoding, null_score_diff_threshold=self.threshold))
        return (
            self.combination.definition() | {"temperature": self.temperature} | decoding | {"abstains": self.abstains}
        )

    def pruned(self) -> Self:
        """The ensemble without the members that `best` has left out, which need never be loaded."""
        if self.combination.method != "best":
            return self
        kept = list(itertools.compress(self.members, self.combination.weights))
        return replace(self, members=kept, combination=Combination("best", (1.0,) * len(kept)))

    def score(self, split: str, datasets: Sequence[AnsweredQuestions]) -> dict[str, float]:
        """The figures of some of its answers."""
        return score_split(datasets, split, self.threshold)

    def write(self, directory: Path, split: str, answers: ModelAnswers) -> None:
        """Write a split's predictions, n-best lists and scores."""
        write_split(
            directory, split, answers.answered[split], answers.results_of(split), self.threshold, self.temperature
        )

    def fit_and_predict(
        self, logits: ExpertLogits, method: str | None = None, flags: Mapping[str, Any] | None = None
    ) -> ModelAnswers:
        """Fit on these logits, and answer them. The method and the settings are its own, unless they are given."""
        decoding = replace(build(DecodingArguments, flags) if flags else self.decoding, n_best_size=1)
        given = flags.get("method_settings", ()) if flags else () if method else self.given_settings
        return self.fit(method or self.combination.method, logits, decoding, False, given).predict(logits)

    def without_each(self, logits: ExpertLogits) -> list[ModelAnswers]:
        """For each member, the answers of the others. Fitting many anew for each would take too long."""
        return [] if len(logits.runs) > MOST_REFITTED and self.folds.combinations else super().without_each(logits)


def validate(
    answered: Sequence[AnsweredQuestions], decoding: DecodingArguments, scorer: Scorer = score_directly
) -> tuple[float, Sequence[AnsweredQuestions], dict[str, float]]:
    """The threshold for these validation answers, the answers as it is cross-validated, and their figures."""
    threshold, shifted = choose_threshold(answered, decoding)
    results = score_split(shifted, "eval", threshold, scorer)
    if shifted is not answered:  # The official best figures are those of the null scores as they were.
        official = score_split(answered, "eval", threshold, scorer)
        results |= {key: value for key, value in official.items() if "_best_f1" in key or "_best_exact" in key}
    return threshold, shifted, results


def _fit_combination(
    method: str, logits: ExpertLogits, decoding: DecodingArguments, given: Sequence[str]
) -> tuple[Combination, list[Combination]]:
    plain = Combination(method, weights=(1.0,) * len(logits.runs))
    plain = replace(plain, method_settings=settings_of(METHODS[method], given))
    if method not in FITTED_METHODS:
        return plain, []
    if not logits.datasets["eval"]:
        raise InputError(
            f"The method {method} is fitted on validation files, and the experts have no logits for any. "
            "Save them with --validation_file and --do_eval."
        )
    validation = Validation(logits.datasets["eval"], decoding)
    if method == "route":
        return fit_router(validation, [run.trained_on for run in logits.runs])
    return select_members(validation) if method == "best" else fit_weights(method, validation)
