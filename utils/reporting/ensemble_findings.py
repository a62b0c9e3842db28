"""From the answers of an ensemble and its rivals to intervals, tables, cases and `questions.csv`."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.examples import Example, mean_lengths
from ..data.languages import languages_of
from ..data.normalization import normalize_answer, search_terms
from ..errors import counted
from ..files import escape_formula
from ..postprocess.answered import AnsweredQuestions
from ..postprocess.base import ModelAnswers, Rows
from ..postprocess.combining import FITTED_METHODS, GATE_FEATURES, Combination
from ..postprocess.ensemble import Ensemble
from ..postprocess.fitting import CUT_OFFS
from ..postprocess.metrics import question_scores
from ..storage.saved_run import SPLITS
from .findings import CaseAnswer, Findings, make_case
from .intervals import Comparison, compare
from .tables import SPLIT_TITLES, Table, rules_note, score_tables

QUESTION_WORDS = ("what", "who", "when", "where", "which", "why", "how")
LENGTHS = ("1 word", "2 or 3 words", "4 to 9 words", "10 or more words")
PLACES = ("first quarter", "second quarter", "third quarter", "last quarter")
NO_ANSWER, OTHER = "no answer", "other"
ERRORS = ("right", "too long", "too short", "overlapping", "elsewhere", "abstained", "should have abstained")

ENSEMBLE = Ensemble.ROW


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


def ensemble_findings(rows: Rows) -> Findings:
    """Tables, intervals and cases of an ensemble and its rivals."""
    findings, answers = Findings.of(rows, "contexts", compare_rows), rows.compared[ENSEMBLE]
    combination, length = answers.model.combination, answers.model.decoding.max_answer_length
    readers = counted(sum(map(bool, combination.weights)), "models")
    findings.setting = (
        f"The method is {combination.method}, and an answer has at most {counted(length, 'tokens')}. Each question is "
        f"read by {'1 model, or all where the router is unsure' if combination.router else readers}."
    )
    findings.note = rules_note(dataset.questions for split in SPLITS for dataset in answers.answered[split])
    fitted = [name for name, row in rows.compared.items() if row.model.folds.combinations]
    for split in filter(answers.labelled, SPLITS):
        note = f"Cross-validated by context: {', '.join(fitted)}. " if fitted and split == "eval" else ""
        datasets = [dataset.name for dataset in answers.answered[split]]
        findings.scores += score_tables(
            split, datasets, findings.results, findings.marks, (note + findings.note).strip()
        )
    own = {name: row.model.combination for name, row in rows.compared.items() if name not in rows.runs}
    findings.fitted.append(weight_table(rows.members, own))
    if combination.router:
        findings.fitted.append(routing_table(answers, rows.members))
    add_calibration(findings, answers)
    for split in filter(answers.answered.get, SPLITS):
        findings.questions[split] = question_rows(rows.compared, split, findings.held_out.get(split, {}))
    for split, masks in list(findings.held_out.items())[-1:]:
        counted_in = masks if findings.is_finding else {name: np.ones_like(mask) for name, mask in masks.items()}
        findings.analysis = analysis_tables(rows, ENSEMBLE, split, counted_in)
    findings.analysis.append(datasets_table(rows, ENSEMBLE))
    remedy = "Consider that member alone" + ("." if combination.method == "best" else ", or --method best.")
    findings.caution_if_below(rows.members, remedy)
    findings.add_disagreements(
        {name: rows.compared[name] for name in [rows.reference, *rows.runs, ENSEMBLE]},
        lambda row, dataset: dataset.texts(row.model.threshold),
        lambda texts: len(set(texts)) > 1 and len(set(map(normalize_answer, texts))) > 1,
        _case,
        lambda row, dataset: dataset.scores(row.model.threshold)[:, 1] == 0,
    )
    return findings


def compare_rows(split: str, rows: Mapping[str, ModelAnswers], reference: str) -> list[Comparison]:
    """F1 and exact match of every row against the reference, with contexts as the units."""
    tallies = {}
    for datasets in zip(*(row.labelled(split) for row in rows.values()), strict=True):
        questions, numbers = datasets[0].questions, dict[str, int]()
        contexts = [numbers.setdefault(key, len(numbers)) for key in questions.passage_keys]
        scores = [dataset.scores(row.model.threshold) for dataset, row in zip(datasets, rows.values(), strict=True)]
        earned = np.stack(scores, axis=-1)[:, ::-1]
        tallies[questions.name] = np.zeros((len(numbers), *earned.shape[1:], 2))
        np.add.at(tallies[questions.name], contexts, np.stack([earned, np.ones_like(earned)], axis=-1))
    return compare(split, ["F1", "EM"], list(rows), reference, tallies)


def weight_table(experts: Sequence[str], combinations: Mapping[str, Combination]) -> Table:
    """The experts' weights under the ensemble's method, and under any other fitted one."""
    shown = [
        combination
        for name, combination in combinations.items()
        if name == ENSEMBLE or combination.method in FITTED_METHODS
    ]
    rows = [
        ["method", *experts],
        *([combination.method, *(f"{weight:.2f}" for weight in combination.weights)] for combination in shown),
    ]
    note = f"The {ENSEMBLE} is the last row."
    for gate in filter(None, (combination.gate for combination in shown)):
        terms = " ".join(f"{value:+.2f} {feature}" for feature, value in zip(GATE_FEATURES, gate, strict=True))
        note += f" For each question the gate multiplies an expert's weight by exp({terms})."
    return Table("Weights:", rows, note)


def routing_table(answers: ModelAnswers, experts: Sequence[str]) -> Table:
    """For each dataset, the share of its questions that go to each expert alone, and to all of them."""
    rows = [["dataset", *experts, "unsure: all"]]
    for split in SPLITS:
        fits = iter(
            answers.model.folds.combinations if split == "eval" else itertools.repeat(answers.model.combination)
        )
        for dataset in answers.answered[split]:
            examples = dataset.questions.examples
            chosen = [next(fits).chosen(example, len(experts)) for example in examples]
            counts = np.bincount(
                [few[0] if len(few) == 1 else len(experts) for few in chosen], minlength=len(experts) + 1
            )
            rows.append(
                [
                    f"{SPLIT_TITLES[split].lower()}: {dataset.name}",
                    *(f"{count / len(examples):.0%}" for count in counts),
                ]
            )
    return Table("Where the router sends the questions:", rows)


def add_calibration(findings: Findings, answers: ModelAnswers) -> None:
    """Add the table of calibration, and what the plot of reliability shows: the test files, if they are scored."""
    rows = [["files", "error before", "error after", *(f"from {cut_off:g}" for cut_off in CUT_OFFS)]]
    temperature, splits = answers.model.temperature, answers.model.calibration(answers)
    for split, (sure, applied) in splits.items():
        after = answers.results[f"{split}_calibration_error"] = sure.error(applied)
        kept = (sure.above(cut_off, applied) for cut_off in CUT_OFFS)
        cells = ("none" if math.isnan(exact) else f"{share:.0f}%, EM {exact:.0f}" for share, exact in kept)
        rows.append([SPLIT_TITLES[split].lower(), f"{sure.error(1.0):.1f}", f"{after:.1f}", *cells])
        findings.reliability = {
            "temperature 1.00": (sure.at(1.0), sure.right),
            f"temperature {temperature:.2f}": (sure.at(applied), sure.right),
        }
    if splits:
        title = f"Calibration at temperature {temperature:.2f}, and the answers that reach each probability:"
        note = (
            "On the validation files it is cross-validated."
            if "eval" in splits
            else "There are no validation files to fit on."
        )
        findings.fitted.append(Table(title, rows, note))


def _case(
    label: str, number: int, answered: Mapping[str, AnsweredQuestions], texts: Mapping[str, str]
) -> dict[str, Any]:
    questions = answered[ENSEMBLE].questions
    example, answers = questions.examples[number], []
    (language,) = languages_of(replace(questions, examples=[example]))
    for name, text in texts.items():
        credit = question_scores(text, example.answers, questions.version_2, language)[1]
        answers.append(
            CaseAnswer(name, text, [credit], answered[name].predictions[number].spans[0][:2] if text else None)
        )
    gold = (example.answers, example.spans) if questions.labelled else None
    return make_case(label, example.id, example.question, example.context, gold, answers)
