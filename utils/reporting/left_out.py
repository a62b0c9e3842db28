"""What a large fitted ensemble loses without each member. Fitting it anew for each would take quadratic time."""

from collections.abc import Mapping, Sequence

from ..postprocess.decoding import DecodingArguments
from ..postprocess.scoring import Answered
from ..storage.logits import DatasetLogits
from .findings import Row

MOST_REFITTED = 4  # Up to this many members, the others' weights are fitted anew.


def rows_without_each(
    ensemble: Row, saved: Mapping[str, Sequence[Mapping[int, DatasetLogits]]], decoding: DecodingArguments
) -> list[Row]:
    """For each member, the ensemble's row with that member's weight set to 0."""
    members = ensemble.members
    rows = [Row(members=[m for m in members if m != left], combination=ensemble.combination) for left in members]
    for split, datasets in saved.items():
        fits = ensemble.fold_fits if split == "eval" else {}
        answered: list[list[Answered]] = [[] for _ in rows]
        for logits in datasets:
            questions = logits[members[0]].questions
            by_question = [
                fits.get(example.context, ensemble.combination).predict_without_each(
                    [logits[member].rows[number] for member in members], decoding
                )
                for number, example in enumerate(questions.examples)
            ]
            for answers, predictions in zip(answered, zip(*by_question, strict=True), strict=True):
                answers.append(Answered(questions, predictions))
        for row, answers in zip(rows, answered, strict=True):
            row.add(split, answers, decoding)
    return rows
