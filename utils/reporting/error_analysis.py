"""Where an ensemble errs: `questions.csv`, its F1 by kind of question, its kinds of error, and the data's sizes."""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.examples import Example, mean_lengths
from ..data.normalization import normalize_answer, search_terms
from ..files import escape_formula
from ..postprocess.base import ModelAnswers, Rows
from ..storage.saved_run import SPLITS
from .tables import SPLIT_TITLES, Table

QUESTION_WORDS = ("what", "who", "when", "where", "which", "why", "how")
LENGTHS = ("1 word", "2 or 3 words", "4 to 9 words", "10 or more words")
PLACES = ("first quarter", "second quarter", "third quarter", "last quarter")
NO_ANSWER, OTHER = "no answer", "other"
ERRORS = ("right", "too long", "too short", "overlapping", "elsewhere", "abstained", "should have abstained")


class Given(NamedTuple):
    """One run's answer to one question. The scores run from 0 to 100, and are NaN if the labels are hidden."""

    text: str
    exact: float
    f1: float


def question_word(example: Example) -> str:
    words = ("who" if word in ("whom", "whose") else word for word in search_terms(example.question))
    return next((word for word in words if word in QUESTION_WORDS), OTHER)


def answer_length(example: Example) -> str:
    if not example.answers:
        return NO_ANSWER
    return LENGTHS[bisect.bisect([2, 4, 10], len(search_terms(example.answers[0])))]


def answer_place(example: Example) -> str:
    if not example.spans:
        return OTHER if example.answers else NO_ANSWER
    return PLACES[4 * example.spans[0][0] // len(example.context)]


# What questions are grouped by, with the groups in their order.
GROUPINGS: dict[str, tuple[Callable[[Example], str], Sequence[str]]] = {
    "question word": (question_word, QUESTION_WORDS),
    "answer's length": (answer_length, LENGTHS),
    "answer's place in the context": (answer_place, PLACES),
}


def kind_of_error(given: Given, example: Example) -> str:
    """One of ERRORS. An answer is too long if it holds a gold one, and too short if a gold one holds it."""
    text, golds = normalize_answer(given.text), [normalize_answer(gold) for gold in example.answers]
    if given.exact:
        return "right"
    if not (given.text and golds):
        return "abstained" if golds else "should have abstained"
    if not given.f1:
        return "elsewhere"
    if any(gold and gold in text for gold in golds):
        return "too long"
    return "too short" if any(text in gold for gold in golds) else "overlapping"


def _given(row: ModelAnswers, split: str, name: str) -> list[Given]:
    """A compared run has answered only the datasets that are scored."""
    for dataset in (each for each in row.answered[split] if each.name == name):
        texts, threshold = dataset.texts(row.model.threshold), row.model.threshold
        scores = 100 * dataset.scores(threshold) if dataset.labelled else np.full((len(texts), 2), np.nan)
        return [Given(text, *pair) for text, pair in zip(texts, scores.tolist(), strict=True)]
    return []


def question_rows(
    rows: Mapping[str, ModelAnswers], split: str, held_out: Mapping[str, np.ndarray]
) -> Iterator[list[str]]:
    """The rows of `questions.csv`. The last of the `rows` is the stage's own."""
    columns = [f"{model} {column}" for model in rows for column in ("answer", "EM", "F1")]
    yield list(map(escape_formula, ["dataset", "id", "passage", "held_out", "question", "gold", *columns]))
    for dataset in list(rows.values())[-1].answered[split]:
        answers = [_given(row, split, dataset.name) for row in rows.values()]
        for number, (example, key) in enumerate(zip(dataset.questions.examples, dataset.passage_keys, strict=True)):
            is_new = ("yes" if held_out[dataset.name][number] else "no") if dataset.labelled else ""
            cells = [dataset.name, example.id, key, is_new, example.question, " | ".join(example.answers)]
            for text, *scores in (own[number] if own else Given("", np.nan, np.nan) for own in answers):
                cells += [text, *("" if np.isnan(score) else f"{score:.6g}" for score in scores)]
            yield list(map(escape_formula, cells))


def analysis_tables(rows: Rows, own: str, split: str, masks: Mapping[str, np.ndarray]) -> list[Table]:
    """The stage's own row beside the reference, on the questions of the headline, which are in the `masks`."""
    datasets, models = rows.compared[own].labelled(split), [rows.reference, own]
    kept = np.concatenate([masks[dataset.name] for dataset in datasets])
    examples = list(itertools.compress((each for dataset in datasets for each in dataset.questions.examples), kept))
    answers = [
        list(itertools.compress((each for d in datasets for each in _given(rows.compared[model], split, d.name)), kept))
        for model in models
    ]
    f1, tables = np.array([[given.f1 for given in each] for each in answers]), []
    for title, (group_of, order) in GROUPINGS.items():
        groups, cells = np.array(list(map(group_of, examples))), [[title, "questions", *models, "gain"]]
        for group in filter(groups.__contains__, (*order, OTHER, NO_ANSWER)):
            before, after = f1[:, groups == group].mean(axis=1)
            cells.append(
                [group, f"{(groups == group).sum():,}", f"{before:.1f}", f"{after:.1f}", f"{after - before:+z.1f}"]
            )
        tables.append(Table(f"{SPLIT_TITLES[split]} files, F1 by the {title}:", cells))
    counts = [Counter(map(kind_of_error, each, examples)) for each in answers]
    cells = [["answer", *models], *([kind, *(f"{each[kind]:,}" for each in counts)] for kind in ERRORS)]
    return [*tables, Table(f"{SPLIT_TITLES[split]} files, questions by the kind of error:", cells)]


def datasets_table(rows: Rows, own: str) -> Table:
    """The paper's table of the datasets. The training sets are those that the runs have recorded."""
    lengths = {f"training: {name}": each for run in rows.runs.values() for name, each in run.lengths.items()}
    for split in SPLITS:
        for dataset in rows.compared[own].answered[split]:
            lengths[f"{SPLIT_TITLES[split].lower()}: {dataset.name}"] = mean_lengths(dataset.questions)
    cells = [
        [name, f"{count:,}", *(f"{mean:.1f}" if mean else "" for mean in means)]
        for name, (count, *means) in lengths.items()
    ]
    return Table(
        "The datasets, with their mean lengths in words:",
        [["dataset", "questions", "question", "context", "answer"], *cells],
    )
