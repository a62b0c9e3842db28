"""From the answers of an ensemble and its rivals to intervals, tables and cases."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.languages import languages_of
from ..data.normalization import normalize_answer
from ..errors import counted
from ..postprocess.answered import AnsweredQuestions
from ..postprocess.base import ModelAnswers, Rows
from ..postprocess.calibration import CUT_OFFS
from ..postprocess.combining import FITTED_METHODS, GATE_FEATURES, Combination
from ..postprocess.ensemble import Ensemble
from ..postprocess.metrics import question_scores
from ..storage.saved_run import SPLITS
from .disagreements import CaseAnswer, make_case
from .error_analysis import analysis_tables, datasets_table, question_rows
from .findings import Findings
from .intervals import Comparison, compare
from .tables import SPLIT_TITLES, Table, rules_note, score_tables

ENSEMBLE = Ensemble.ROW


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
