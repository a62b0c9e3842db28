"""From the answers of an ensemble and its rivals to intervals, tables and cases."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.languages import languages_of
from ..data.normalization import normalize_answer
from ..postprocess.calibration import CUT_OFFS, Confidences
from ..postprocess.combining import CHOOSING_METHODS, FITTED_METHODS, GATE_FEATURES, Combination
from ..postprocess.metrics import question_scores
from ..postprocess.scoring import Answered, score_split
from ..storage.saved_runs import SPLITS, SavedRun
from .disagreements import ModelAnswer, make_case
from .findings import Findings, Row, choose_reference
from .intervals import Comparison, compare
from .tables import SPLIT_TITLES, Table, rules_note, score_tables

ENSEMBLE = "ensemble"


def ensemble_findings(
    rows: Mapping[str, Row],
    without_one: Mapping[str, Row],
    runs: Sequence[SavedRun],
    names: Sequence[str],
    baseline: bool,
) -> Findings:
    """Tables, intervals and cases of `rows`, which end with the ensemble. `names` are those of `runs`."""
    ensemble, datasets = rows[ENSEMBLE], runs[0].datasets
    experts = [names[member] for member in ensemble.members]
    findings = Findings("contexts", ENSEMBLE, {name: row.results for name, row in rows.items()})
    findings.twins = experts if len(experts) == 1 else ()
    findings.note = rules_note(dataset.questions for split in SPLITS for dataset in ensemble.answered[split])
    for row in {**rows, **without_one}.values():
        row.lineage = functools.reduce(operator.or_, (runs[member].lineage for member in row.members))
    reference = choose_reference(findings.results, [names[len(experts)]] if baseline else [], experts)
    findings.add_comparisons(
        rows,
        without_one,
        reference,
        compare_rows,
        lambda split, row, parts: score_split(parts, split, row.thresholds[split]),
    )
    for split in filter(ensemble.labelled, SPLITS):
        note = f"{_cross_validation_note(rows) if split == 'eval' else ''} {findings.note}".strip()
        findings.scores += score_tables(split, datasets[split], findings.results, findings.marks, note)
    findings.fitted.append(weight_table(experts, {name: row.combination for name, row in rows.items()}))
    if ensemble.combination.router:
        findings.fitted.append(routing_table(ensemble, experts))
    is_best = ensemble.combination.method == "best"
    findings.caution_if_below(experts, "Consider that member alone" + ("." if is_best else ", or --method best."))
    add_cases(findings, {name: rows[name] for name in [reference, *experts, ENSEMBLE]})
    return findings


def _cross_validation_note(rows: Mapping[str, Row]) -> str:
    choosing = [name for name, row in rows.items() if row.combination.method in CHOOSING_METHODS]
    weighted = [name for name, row in rows.items() if row.fold_fits and name not in choosing]
    notes = {"Cross-validated by context": weighted, "With experts that were chosen on other contexts": choosing}
    return " ".join(f"{note}: {', '.join(names)}." for note, names in notes.items() if names)


def compare_rows(split: str, rows: Mapping[str, Row], reference: str) -> list[Comparison]:
    """F1 and exact match of every row against the reference, resampling contexts."""
    tallies = {}
    for datasets in zip(*(row.labelled(split) for row in rows.values()), strict=True):
        questions, numbers = datasets[0].questions, dict[str, int]()
        contexts = [numbers.setdefault(key, len(numbers)) for key in questions.passage_keys]
        scores = [dataset.scores(row.thresholds[split]) for dataset, row in zip(datasets, rows.values(), strict=True)]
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


def routing_table(ensemble: Row, experts: Sequence[str]) -> Table:
    """For each dataset, the share of its questions that go to each expert alone, and to all of them."""
    rows = [["dataset", *experts, "unsure: all"]]
    for split in SPLITS:
        fits = ensemble.fold_fits if split == "eval" else {}
        for dataset in ensemble.answered[split]:
            examples = dataset.questions.examples
            chosen = [
                fits.get(example.context, ensemble.combination).chosen(example, len(experts)) for example in examples
            ]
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


def add_calibration(findings: Findings, splits: Mapping[str, Confidences]) -> float:
    """Fit the temperature, and add the table of calibration. Returns it; 1 without validation files."""
    temperature = splits["eval"].fit_temperature() if "eval" in splits else 1.0
    rows = [["files", "error before", "error after", *(f"from {cut_off:g}" for cut_off in CUT_OFFS)]]
    for split, answers in splits.items():
        before, after = answers.error(1.0), answers.error(temperature)
        findings.results[ENSEMBLE][f"{split}_calibration_error"] = after
        kept = (answers.above(cut_off, temperature) for cut_off in CUT_OFFS)
        cells = ("none" if math.isnan(exact) else f"{share:.0f}%, EM {exact:.0f}" for share, exact in kept)
        name = SPLIT_TITLES[split].lower() + (" (fitted)" if split == "eval" else "")
        rows.append([name, f"{before:.1f}", f"{after:.1f}", *cells])
    if splits:
        shown = splits.get("predict") or splits["eval"]
        for each in dict.fromkeys([1.0, temperature]):
            findings.reliability[f"temperature {each:.2f}"] = shown.at(each), shown.right
        title = f"Calibration at temperature {temperature:.2f}, and the answers that reach each probability:"
        findings.fitted.append(
            Table(title, rows, "" if "eval" in splits else "There are no validation files to fit on.")
        )
    return temperature


def add_cases(findings: Findings, rows: Mapping[str, Row]) -> None:
    """Add the questions on which the rows disagree or all fail. `rows` goes from the reference to the ensemble."""
    findings.add_disagreements(
        rows,
        lambda split, row, dataset: dataset.texts(row.thresholds[split]),
        _differ,
        _case,
        lambda split, row, dataset: dataset.scores(row.thresholds[split])[:, 1] == 0,
    )


def _differ(texts: Sequence[str]) -> bool:
    return len(set(texts)) > 1 and len(set(map(normalize_answer, texts))) > 1


def _case(label: str, number: int, answered: Mapping[str, Answered], texts: Mapping[str, str]) -> dict[str, Any]:
    questions = answered[ENSEMBLE].questions
    example, answers = questions.examples[number], []
    (language,) = languages_of(replace(questions, examples=[example]))
    for name, text in texts.items():
        credit = question_scores(text, example.answers, questions.version_2, language)[1]
        answers.append(
            ModelAnswer(name, text, credit, answered[name].predictions[number].spans[0][:2] if text else None)
        )
    gold = (example.answers, example.spans) if questions.labelled else None
    return make_case(label, example.id, example.question, example.context, gold, answers)
