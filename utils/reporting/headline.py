"""What a report leads with, and a stage prints: one sentence and one table, from the test files if they are scored."""

from collections.abc import Sequence

from ..errors import counted, some_of
from .findings import FITTED_HERE, Findings
from .intervals import FEWEST_UNITS, POOLED, Comparison
from .tables import SPLIT_TITLES, Table, cut_note, interval_cell, marked

MOST_DATASETS = 6  # That get a column of their own.
UNSCORED = "None of the files has answers, so there are no scores."


def leading(findings: Findings) -> list[Comparison]:
    """The comparisons of one split: F1 and EM, or long and short F1."""
    tested = [comparison for comparison in findings.comparisons if comparison.split == "predict"]
    return tested or findings.comparisons


def finding(findings: Findings) -> str:
    """Which model is best, by how much over the reference and over the next, and whether the data can tell."""
    if not findings.comparisons:
        return UNSCORED
    comparison = leading(findings)[0]
    scores = {model: estimate.score for model, estimate in comparison.estimates[comparison.overall].items()}
    if findings.unit != "pages" and len(findings.definition.get("weights", ())) == 1:
        del scores[findings.combined]  # An ensemble of one is its member.
    top = max(scores.values())
    best = [model for model in scores if top - scores[model] < 1e-9]
    others = sorted((model for model in scores if model not in best), key=lambda model: -scores[model])
    where, score = f"On {_data(findings, comparison)}", f"{top:.1f} {comparison.measure}"
    if len(scores) == 1:
        return f"{where}, {best[0]} scores {score}."
    if not others:
        return f"{where}, every model scores {score}, so these data show no difference."
    has_interval, gaps = comparison.has_interval(comparison.overall), []
    for rival in dict.fromkeys(model for model in (comparison.reference, others[0]) if model in others):
        gap, (low, high) = top - scores[rival], comparison.behind[rival]
        verdict = f", which these data {'can' if low > 0 else 'cannot'} tell from chance ({low:+z.1f} to {high:+z.1f})"
        gaps.append(
            f"{f'{gap:.1f}' if gap >= 0.05 else 'less than 0.1'} above {rival}{verdict if has_interval else ''}"
        )
    winners = f"{best[0]} is best" if len(best) == 1 else f"{some_of(best[:-1])} and {best[-1]} are best"
    few = f", but {counted(comparison.units[comparison.overall], findings.unit)} cannot show whether that is chance"
    return f"{where}, {winners} with {score}: {', and '.join(gaps)}{'' if has_interval else few}."


def _data(findings: Findings, comparison: Comparison) -> str:
    noun = "pages" if findings.unit == "pages" else "questions"
    count = findings.results[findings.combined][f"{comparison.split}_samples"]
    return counted(count, f"{SPLIT_TITLES[comparison.split].lower()} {noun}")


def lead_tables(findings: Findings) -> list[Table]:
    """The one table: each model's scores and gains on all the data, then its F1 on each dataset. None if unscored."""
    if not (comparisons := leading(findings)):
        return []
    first = comparisons[0]
    split, overall = first.split, first.overall
    datasets = [name for name in first.estimates if name != POOLED]
    datasets = datasets if 1 < len(datasets) <= MOST_DATASETS and findings.unit != "pages" else []
    rows = [["model"]]
    for comparison in comparisons:
        rows[0] += [comparison.measure, *["gain"] * _is_f1(comparison)]
    rows[0] += [f"{name} F1" for name in datasets]
    for model in first.estimates[overall]:
        by_dataset = (f"{first.estimates[name][model].score:.1f}" for name in datasets)
        cells = (
            marked(cell, findings.few_shot, split, model, name) for cell, name in zip(by_dataset, datasets, strict=True)
        )
        rows.append([model, *_overall_cells(findings, comparisons, model), *cells])
    on_contexts = "" if findings.unit == "pages" else f" on {counted(first.units[overall], findings.unit)}"
    too_few = f". There are too few {findings.unit} for an interval, which needs {FEWEST_UNITS}."
    notes = [
        f"Gains are over {first.reference}" + (", with 95% intervals." if first.has_interval(overall) else too_few)
    ]
    notes.append(cut_note(split, findings.results[findings.combined]))
    if split == "eval" and findings.fitted_on_validation:
        notes.append(FITTED_HERE)
    return [Table(f"Scores on {_data(findings, first)}{on_contexts}:", rows, " ".join(filter(None, notes)))]


def _overall_cells(findings: Findings, comparisons: Sequence[Comparison], model: str) -> list[str]:
    cells = []
    for comparison in comparisons:
        score = f"{comparison.estimates[comparison.overall][model].score:.1f}"
        cells.append(marked(score, findings.few_shot, comparison.split, model, comparison.overall))
        if _is_f1(comparison):
            is_reference = model == comparison.reference
            cells.append("" if is_reference else interval_cell(comparison, comparison.overall, model, True, decimals=1))
    return cells


def _is_f1(comparison: Comparison) -> bool:
    return "F1" in comparison.measure
