"""Answer new questions with dataset experts. One model is an ensemble of one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..data.examples import Example, cuts_word
from ..models.batching import groups
from ..models.inference import RunningModel
from ..postprocess.decoding import Prediction, probabilities
from ..postprocess.ensemble import Ensemble
from ..storage.logits import QuestionLogits
from ..text.passages import PassageSize, with_best_passages
from .requests import AnswerOptions, Result

QUESTIONS_A_GROUP = 256
CHARACTERS_A_GROUP = 1_000_000
SPANS_AN_ANSWER = 20  # How deep the search goes for each lower-ranked answer, since many spans cut words.


class ExpertReader:
    """Models, with the ensemble that combines their logits."""

    def __init__(self, members: Sequence[RunningModel], ensemble: Ensemble) -> None:
        self.members, self.ensemble = members, ensemble

    def check_question(self, question: str, place: str, window_changes: Mapping[str, int]) -> None:
        """Refuse a question that is too long for any of the models to read whole."""
        for model in self.members:
            model.windower(window_changes).check_question(question, place)

    def answer(self, items: Iterable[Any], options: AnswerOptions) -> Iterator[tuple[Example, list[Result]]]:
        """Each question with its best answers. Only a group of them is held at a time."""
        own_limits = filter(None, (member.flags.get("max_windows") for member in self.members))
        max_windows = options.max_windows or min(own_limits, default=None)
        for group in groups(items, QUESTIONS_A_GROUP, lambda example: len(example.context), CHARACTERS_A_GROUP):
            if max_windows:
                group = with_best_passages(group, max_windows, passage_size(self.members, options.window_changes))
            for example, prediction in zip(group, self.predict(group, options), strict=True):
                yield example, _results(example, prediction, *self.scoring(options))[: options.top_k]

    def scoring(self, options: AnswerOptions) -> tuple[float | None, int, float]:
        """The no-answer threshold if it may abstain, how many spans a score is a share of, and the temperature."""
        ensemble = self.ensemble
        abstains = ensemble.abstains if options.abstains is None else options.abstains
        return ensemble.threshold if abstains else None, ensemble.decoding.n_best_size, ensemble.temperature

    def predict(self, examples: Sequence[Example], options: AnswerOptions) -> list[Prediction]:
        """Each question's best spans: enough for `top_k` answers, and for the list that a score is a share of."""
        combination, decoding = self.ensemble.combination, self.ensemble.decoding
        decoding = replace(
            decoding,
            max_answer_length=options.max_answer_len or decoding.max_answer_length,
            n_best_size=max(SPANS_AN_ANSWER * (options.top_k - 1), options.top_k, decoding.n_best_size),
        )
        chosen = [combination.chosen(example, len(self.members)) for example in examples]
        rows: list[list[QuestionLogits]] = [[] for _ in examples]
        for expert, member in enumerate(self.members):  # It reads only the questions for which it is chosen.
            if numbers := [number for number, experts in enumerate(chosen) if expert in experts]:
                logits = member.logits([examples[number] for number in numbers], options.window_changes)
                for number, row in zip(numbers, logits.rows, strict=True):
                    rows[number].append(row)
        return [combination.predict(own, decoding) for own in rows]


def passage_size(members: Sequence[RunningModel], window_changes: Mapping[str, int]) -> PassageSize:
    """The size of passages that fit the member with the shortest windows, so that all read the same ones."""
    settings = [replace(member.window_settings, **window_changes) for member in members]
    return min(PassageSize.for_window(windows.max_seq_length, windows.doc_stride) for windows in settings)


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
