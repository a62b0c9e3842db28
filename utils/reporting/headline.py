"""What a report leads with, and a stage prints: one sentence and one table, from the test files if they are scored."""

from collections.abc import Sequence

from ..errors import counted
from .findings import Findings
from .intervals import FEWEST_UNITS, POOLED, Comparison
from .tables import SPLIT_TITLES, Table, cut_note, interval_cell, marked

MOST_DATASETS = 6  # That get a column of their own.
UNSCORED = "None of the files has answers, so there are no scores."
NO_FINDING = (
    "This is no finding, since the models were trained, chosen or fitted on these very passages. "
    "Score them on a --test_file that they have not met."
)


def finding(findings: Findings) -> str:
    """The combination's score, and whether it differs from the reference's and from that of its closest rival."""
    if not findings.headline:
        return UNSCORED
    comparison, own = findings.headline[0], findings.combined
    scores = {model: estimate.score for model, estimate in comparison.estimates[comparison.overall].items()}
    sentences = [f"On {_data(findings, comparison)}, {own} scores {scores[own]:.1f} {comparison.measure}."]
    if not findings.is_finding:
        return f"{sentences[0]} {NO_FINDING}"
    for rival in _rivals(findings, comparison.reference):
        lead, (low, high) = scores[own] - scores[rival], comparison.behind[rival]
        gap = f"It is {abs(lead):.1f} {'above' if lead > 0 else 'below'} {rival}"
        if abs(lead) < 0.05:
            gap = f"It is level with {rival}"
        if not comparison.has_interval(comparison.overall):
            sentences.append(f"{gap}.")
            continue
        verdict = ", which is significant" if low > 0 or high < 0 else ", which is not significant"
        sentences.append(f"{gap}{verdict * (abs(lead) >= 0.05)} (95% interval: {low:+z.1f} to {high:+z.1f}).")
    if len(sentences) > 1 and not comparison.has_interval(comparison.overall):
        sentences.append(f"{counted(comparison.units[comparison.overall], findings.unit)} cannot rule out chance.")
    return " ".join(sentences)


def _rivals(findings: Findings, reference: str) -> list[str]:
    """The reference, and the best other row on the validation files, or else the first. Test scores choose nothing."""
    others = [name for name in findings.results if name not in (findings.combined, *findings.twins)]
    best = max(others, key=lambda name: findings.results[name].get("eval_f1", 0), default=None)
    if best == reference and len(others) > 1 and "eval_f1" not in findings.results[reference]:
        best = others[1]
    return [name for name in dict.fromkeys([reference, best]) if name in others]


def _data(findings: Findings, comparison: Comparison) -> str:
    noun = "pages" if findings.unit == "pages" else "questions"
    count = comparison.questions or findings.results[findings.combined][f"{comparison.split}_samples"]
    return counted(count, f"{'held-out ' * comparison.is_held_out}{SPLIT_TITLES[comparison.split].lower()} {noun}")


def lead_tables(findings: Findings) -> list[Table]:
    """The one table: each model's scores and gains on all the data, then its F1 on each dataset. None if unscored."""
    if not (comparisons := findings.headline):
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
            marked(cell, first.marks(findings.marks), split, model, name)
            for cell, name in zip(by_dataset, datasets, strict=True)
        )
        rows.append([model, *_overall_cells(findings, comparisons, model), *cells])
    on_contexts = "" if findings.unit == "pages" else f" on {counted(first.units[overall], findings.unit)}"
    too_few = f". There are too few {findings.unit} for an interval, which needs {FEWEST_UNITS}."
    notes = [
        f"Gains are over {first.reference}" + (", with 95% intervals." if first.has_interval(overall) else too_few)
    ]
    notes.append(cut_note(split, findings.results[findings.combined]))
    if first.questions:
        own, total = findings.combined, findings.results[findings.combined][f"{split}_samples"]
        official = next(each for each in findings.comparisons if (each.split, each.measure) == (split, first.measure))
        score = marked(f"{official.estimates[official.overall][own].score:.1f}", findings.marks, split, own, POOLED)
        notes.append(
            f"Of all {total:,}, {total - first.questions:,} are left out, since a model was trained, chosen or fitted "
            f"on their passages. With them, {own} has the official score {score}."
        )
    notes.append(findings.note)
    return [Table(f"Scores on {_data(findings, first)}{on_contexts}:", rows, " ".join(filter(None, notes)))]


def _overall_cells(findings: Findings, comparisons: Sequence[Comparison], model: str) -> list[str]:
    cells = []
    for comparison in comparisons:
        score = f"{comparison.estimates[comparison.overall][model].score:.1f}"
        cells.append(marked(score, comparison.marks(findings.marks), comparison.split, model, comparison.overall))
        if _is_f1(comparison):
            is_reference = model == comparison.reference
            cells.append("" if is_reference else interval_cell(comparison, comparison.overall, model, True, decimals=1))
    return cells


def _is_f1(comparison: Comparison) -> bool:
    return "F1" in comparison.measure
