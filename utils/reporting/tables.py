"""Tables of scores, as Markdown that also reads well in a terminal, and as rows for a spreadsheet."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .intervals import POOLED, Comparison, Estimate

SPLIT_TITLES = {"eval": "Validation", "predict": "Test"}
MARK = "†"
MARK_NOTE = f"{MARK} Not zero-shot: labelled questions of this dataset were trained or fitted on."

FewShot = Mapping[str, Collection[str]]
"""For each model, the datasets on which it is not zero-shot: a test set's name, or `eval/NAME`."""


@dataclass(frozen=True)
class Table:
    """A table of text. The first row is the header."""

    title: str
    rows: Sequence[Sequence[str]]
    note: str = ""

    @property
    def notes(self) -> str:
        """Its note, and the meaning of the mark if a cell has it."""
        marked = any(cell.endswith(MARK) for row in self.rows[1:] for cell in row[1:])
        return f"{self.note} {MARK_NOTE}".strip() if marked else self.note


def markdown(tables: Iterable[Table]) -> str:
    """Tables with their titles and notes."""
    parts = (part for table in tables for part in (table.title, markdown_table(table.rows), table.notes) if part)
    return "\n".join(f"{part}\n" for part in parts)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. The first column is set left and the others right."""
    cells = [[cell.replace("|", r"\|").replace("<", r"\<") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def is_few_shot(few_shot: FewShot, split: str, model: str, dataset: str) -> bool:
    """Whether a model's score on a dataset is marked as not zero-shot."""
    seen = [name.removeprefix("eval/") for name in few_shot.get(model, ()) if ("/" in name) == (split == "eval")]
    return bool(seen) if dataset == POOLED else dataset in seen


def shown_name(dataset: str) -> str:
    """A dataset's name in a table's header."""
    return "pooled" if dataset == POOLED else dataset


def scored_groups(split: str, datasets: Sequence[str], results: Mapping[str, float]) -> dict[str, str]:
    """The prefix in `results` of each dataset that has scores, and of POOLED if several have."""
    groups = {name: f"{split}_{name}" for name in datasets if f"{split}_{name}_f1" in results}
    return groups | {POOLED: split} if len(groups) > 1 else groups


def score_tables(
    split: str, datasets: Sequence[str], results: Mapping[str, Mapping[str, float]], few_shot: FewShot, note: str = ""
) -> list[Table]:
    """F1 / EM with a row for each model in `results` and a column for each scored dataset, if there is one."""
    first = next(iter(results.values()))
    if not (columns := scored_groups(split, datasets, first)):
        return []
    rows = [["model", *(f"{shown_name(name)} ({first[f'{key}_samples']:,})" for name, key in columns.items())]]
    for model, figures in results.items():
        cells = {
            name: f"{figures[f'{key}_f1']:.2f} / {figures[f'{key}_exact_match']:.2f}" for name, key in columns.items()
        }
        rows.append([model, *(_marked(cell, few_shot, split, model, name) for name, cell in cells.items())])
    table = Table(f"{SPLIT_TITLES[split]} files, F1 / EM (questions):", rows, note)
    return [table, *_abstention_tables(split, columns, results)]


def _abstention_tables(
    split: str, columns: Mapping[str, str], results: Mapping[str, Mapping[str, float]]
) -> list[Table]:
    """Each model's no-answer threshold, and its F1 on the questions with and without an answer."""
    first = next(iter(results.values()))
    kinds = {"HasAns": "answerable", "NoAns": "unanswerable"}
    keys = {f"{key}_{kind}": f"{name}, {kinds[kind]}" for name, key in columns.items() for kind in kinds}
    keys = {key: title for key, title in keys.items() if f"{key}_f1" in first}
    if not keys:
        return []
    rows = [["model", "threshold", *(f"{title} ({first[f'{key}_total']:,})" for key, title in keys.items())]]
    for model, figures in results.items():
        shown = [f"{split}_null_score_diff_threshold", *(f"{key}_f1" for key in keys)]
        rows.append([model, *(f"{figures[key]:.2f}" for key in shown)])
    note = "Unless it was given, the threshold is tuned on these files, and scores are cross-validated by context."
    return [Table(f"{SPLIT_TITLES[split]} files, abstaining, F1 (questions):", rows, note if split == "eval" else "")]


def interval_table(comparison: Comparison, unit: str, few_shot: FewShot, gains: bool = True) -> Table:
    """Each model's gain over the reference, or else its own score, with the interval."""
    split, columns = comparison.split, comparison.estimates
    rows = [["model", *(f"{shown_name(name)} ({comparison.units[name]:,})" for name in columns)]]
    for model in next(iter(columns.values())):
        if not gains or model != comparison.reference:
            cells = {name: _interval(estimates[model], gains) for name, estimates in columns.items()}
            rows.append([model, *(_marked(cell, few_shot, split, model, name) for name, cell in cells.items())])
    what = f"gain in {comparison.measure} over {comparison.reference}" if gains else comparison.measure
    return Table(f"{SPLIT_TITLES[split]} files, {what}, with 95% intervals ({unit} resampled):", rows)


def _interval(estimate: Estimate, gains: bool) -> str:
    value, low, high = estimate[3:] if gains else estimate[:3]
    form = "+z.2f" if gains else ".2f"
    return f"{value:{form}}" + ("" if math.isnan(low) else f" ({low:{form}}, {high:{form}})")


def _marked(cell: str, few_shot: FewShot, split: str, model: str, dataset: str) -> str:
    return f"{cell} {MARK}" if is_few_shot(few_shot, split, model, dataset) else cell


def spreadsheet_rows(
    comparisons: Iterable[Comparison], few_shot: FewShot, fitted_on_validation: bool
) -> Iterator[list[str]]:
    """The rows of `results.csv`: one for each split, measure, dataset and model."""
    yield ["split", "measure", "dataset", "model", "reference", "few_shot", "fitted", *Estimate._fields]
    rows: dict[tuple[str, ...], tuple[str, Estimate]] = {}  # A model in two comparisons has the row of the first.
    for comparison in comparisons:
        for dataset, estimates in comparison.estimates.items():
            for model, estimate in estimates.items():
                rows.setdefault(
                    (comparison.split, comparison.measure, dataset, model), (comparison.reference, estimate)
                )
    for (split, measure, dataset, model), (reference, estimate) in rows.items():
        names = map(escape_formula, (split, measure, shown_name(dataset), model, reference))
        marks = (is_few_shot(few_shot, split, model, dataset), fitted_on_validation and split == "eval")
        yield [
            *names,
            *("yes" if mark else "no" for mark in marks),
            *("" if math.isnan(figure) else f"{figure:z.2f}" for figure in estimate),
        ]


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def page_tables(split: str, datasets: Sequence[str], results: Mapping[str, Mapping[str, float]]) -> list[Table]:
    """The paper's table for each scored dataset, with a row for each model in `results`."""
    *_, last = results.values()  # The stage's own row. A baseline may have read other candidates.
    keys = [f"{kind}_{name}" for kind in ("long", "short") for name in ("precision", "recall", "f1")]
    tables = []
    for name, prefix in scored_groups(split, datasets, last).items():
        rows = [["model", "long P", "long R", "long F1", "short P", "short R", "short F1"]]
        rows += [[model, *(f"{figures[f'{prefix}_{key}']:.1f}" for key in keys)] for model, figures in results.items()]
        title = "Validation pages, on which fitting is done" if split == "eval" else "Test pages"
        title += f": {shown_name(name)} ({last[f'{prefix}_samples']:,})."
        if f"{prefix}_candidate_recall" in last:
            title += f" The candidates read hold {last[f'{prefix}_candidate_recall']:.1f}% of the gold long answers."
        tables.append(Table(title, rows))
    return tables
