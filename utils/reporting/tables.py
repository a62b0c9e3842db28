"""Tables of scores: as Markdown that also reads well in a terminal, as rows for a spreadsheet, and as LaTeX."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..data.examples import QuestionSet
from ..data.languages import named_rules
from ..errors import counted, some_of
from ..files import escape_formula
from ..postprocess.base import CHOSEN, FEW_SHOT, HELD_OUT, LEAKED, MARKS, joined_marks, marks_if_held_out
from .intervals import POOLED, Comparison, Estimate, why_no_interval

BEST_THRESHOLDS = (
    "Each row has the thresholds that are best for these very pages, so it is optimistic. "
    "The official scorer and the paper report this."
)
SPLIT_TITLES = {"eval": "Validation", "predict": "Test"}
ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", "\n": " ", "\r": " "} | {sign: f"\\{sign}" for sign in "\\|[*`"})

Marks = Mapping[str, Mapping[str, str]]
"""For each model, the marks of its scores, by their prefix in the results: `predict_NAME`, or `predict` for all."""

LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # At the start of a row they would belong to the \\ before it.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "±": r"$\pm$"}
    | {"×": r"$\times$"}
    | dict.fromkeys(map(chr, [*range(32), *range(127, 161)]), " ")
)
PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape, margin=2cm]{geometry}
\usepackage{booktabs, graphicx}
"""
SHRINK_IF_TOO_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclass(frozen=True)
class Table:
    """A table of text. The first row is the header."""

    title: str
    rows: Sequence[Sequence[str]]
    note: str = ""

    @property
    def notes(self) -> str:
        """The table's note, and the meaning of each mark that a cell has."""
        used = joined_marks(cell for row in self.rows[1:] for cell in row[1:])
        return " ".join([self.note, *(f"{mark} {MARKS[mark]}" for mark in used)]).strip()


def as_text(text: str) -> str:
    """Keep Markdown from taking a user's names for markup."""
    return text.translate(ESCAPES)


def markdown(tables: Iterable[Table]) -> str:
    """Tables with their titles and notes."""
    parts = ((as_text(table.title), markdown_table(table.rows), as_text(table.notes)) for table in tables)
    return "\n".join(f"{part}\n" for three in parts for part in three if part)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. The first column is set left and the others right."""
    cells = [list(map(as_text, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def marks_of(marks: Marks, split: str, model: str, dataset: str) -> str:
    """The marks of a model's score on a dataset."""
    return marks.get(model, {}).get(split if dataset == POOLED else f"{split}_{dataset}", "")


def shown_name(dataset: str) -> str:
    """A dataset's name in a table's header."""
    return "pooled" if dataset == POOLED else dataset


def scored_groups(split: str, datasets: Sequence[str], results: Mapping[str, float]) -> dict[str, str]:
    """The prefix in `results` of each dataset that has scores, and of POOLED if several have."""
    groups = {name: f"{split}_{name}" for name in datasets if f"{split}_{name}_f1" in results}
    return groups | {POOLED: split} if len(groups) > 1 else groups


def score_tables(
    split: str, datasets: Sequence[str], results: Mapping[str, Mapping[str, float]], marks: Marks, note: str = ""
) -> list[Table]:
    """F1 / EM with a row for each model in `results` and a column for each scored dataset, if there is one."""
    first = next(iter(results.values()))
    if not (columns := scored_groups(split, datasets, first)):
        return []
    rows = [
        [
            "model",
            *(f"{shown_name(name)}, {counted(first[f'{key}_samples'], 'questions')}" for name, key in columns.items()),
        ]
    ]
    for model, figures in results.items():
        cells = {
            name: f"{figures[f'{key}_f1']:.2f} / {figures[f'{key}_exact_match']:.2f}" for name, key in columns.items()
        }
        rows.append([model, *(marked(cell, marks, split, model, name) for name, cell in cells.items())])
    table = Table(f"{SPLIT_TITLES[split]} files, F1 / EM:", rows, note)
    return [table, *_abstention_tables(split, columns, results)]


def _abstention_tables(
    split: str, columns: Mapping[str, str], results: Mapping[str, Mapping[str, float]]
) -> list[Table]:
    """Each model's no-answer threshold, and its F1 on the questions with and without an answer."""
    first = next(iter(results.values()))
    kinds = {"HasAns": "answerable", "NoAns": "unanswerable"}
    keys = {f"{key}_{kind}": f"{name}, {kinds[kind]}" for name, key in columns.items() for kind in kinds}
    keys = {key: title for key, title in keys.items() if all(f"{key}_f1" in each for each in results.values())}
    if not any(key.endswith("NoAns") for key in keys):
        return []
    rows = [
        [
            "model",
            "threshold",
            *(f"{title}, {counted(first[f'{key}_total'], 'questions')}" for key, title in keys.items()),
        ]
    ]
    for model, figures in results.items():
        threshold = figures.get(f"{split}_null_score_diff_threshold")
        cells = (f"{figures[f'{key}_f1']:.2f}" for key in keys)
        rows.append([model, "always answers" if threshold is None else f"{threshold:.2f}", *cells])
    note = "Unless it was given, the threshold is tuned on these files, and scores are cross-validated by context."
    return [Table(f"{SPLIT_TITLES[split]} files, abstaining, F1:", rows, note if split == "eval" else "")]


def interval_table(comparison: Comparison, unit: str, marks: Marks, gains: bool = True) -> Table:
    """Each model's gain over the reference, or else its own score, with the interval."""
    split, columns = comparison.split, comparison.estimates
    rows = [["model", *(f"{shown_name(name)}, {counted(comparison.units[name], unit)}" for name in columns)]]
    for model in next(iter(columns.values())):
        if not gains or model != comparison.reference:
            cells = {name: interval_cell(comparison, name, model, gains) for name in columns}
            rows.append([model, *(marked(cell, marks, split, model, name) for name, cell in cells.items())])
    what = f"gain in {comparison.measure} over {comparison.reference}" if gains else comparison.measure
    without: dict[str, list[str]] = {}
    for name in (name for name in columns if not comparison.has_interval(name)):
        doubt = why_no_interval(comparison.units[name], comparison.effective[name], unit)
        without.setdefault(doubt, []).append(shown_name(name))
    note = " ".join(f"There is none for {some_of(names)}, since {doubt}." for doubt, names in without.items())
    return Table(f"{SPLIT_TITLES[split]} files, {what}, with 95% intervals:", rows, note)


def interval_cell(comparison: Comparison, dataset: str, model: str, gains: bool, decimals: int = 2) -> str:
    """A model's gain or its score, with the interval if there is one."""
    estimate = comparison.estimates[dataset][model]
    value, low, high = estimate[3:] if gains else estimate[:3]
    form = f"{'+z' if gains else ''}.{decimals}f"
    return f"{value:{form}}" + (f" ({low:{form}}, {high:{form}})" if comparison.has_interval(dataset) else "")


def marked(cell: str, marks: Marks, split: str, model: str, dataset: str) -> str:
    """The cell, with the marks of the model's score on the dataset."""
    return f"{cell} {marks_of(marks, split, model, dataset)}".rstrip()


def spreadsheet_rows(comparisons: Iterable[Comparison], marks: Marks) -> Iterator[list[str]]:
    """The rows of `results.csv`: one for each split, measure, dataset and model."""
    yield ["split", "measure", "dataset", "model", "reference", "few_shot", "fitted", *Estimate._fields, "leaked"]
    done = set()  # A model in two comparisons has the row of the first.
    for comparison in comparisons:
        split, measure = comparison.split, comparison.measure + (", held out" if comparison.is_held_out else "")
        for dataset, estimates in comparison.estimates.items():
            for model, estimate in estimates.items():
                if (names := (split, measure, shown_name(dataset), model)) not in done:
                    done.add(names)
                    found = marks_of(comparison.marks(marks), split, model, dataset)
                    yield _spreadsheet_row((*names, comparison.reference), found, estimate)


def _spreadsheet_row(names: Sequence[str], marks: str, estimate: Estimate) -> list[str]:
    few_shot, fitted, leaked = ("yes" if mark in marks else "no" for mark in (FEW_SHOT, CHOSEN, LEAKED))
    figures = ("" if math.isnan(figure) else f"{figure:z.2f}" for figure in estimate)
    return [*map(escape_formula, names), few_shot, fitted, *figures, leaked]


def page_tables(
    split: str, datasets: Sequence[str], results: Mapping[str, Mapping[str, float]], marks: Marks, note: str = ""
) -> list[Table]:
    """The paper's Table II for each scored dataset, at the fitted thresholds and at the best ones."""
    *_, last = results.values()  # The stage's own row. A baseline may have read other candidates.
    tables = []
    for (name, prefix), is_best in itertools.product(scored_groups(split, datasets, last).items(), (False, True)):
        keys = page_measures(is_best)
        rows = [["model", "long P", "long R", "long F1", "short P", "short R", "short F1"]]
        for model, figures in results.items():
            cells = {key: f"{figures[f'{prefix}_{key}']:.1f}" for key in keys}
            rows.append(
                [model, *(marked(cells[key], marks, split, model, name) if "f1" in key else cells[key] for key in keys)]
            )
        title = f"{SPLIT_TITLES[split]} pages: {shown_name(name)}, {counted(last[f'{prefix}_samples'], 'pages')}"
        if is_best:
            tables.append(Table(f"{title}, at the best thresholds.", rows, BEST_THRESHOLDS))
        else:
            tables.append(Table(f"{title}. {cut_note(prefix, last)}".strip(), rows, note))
    return tables


def page_measures(is_best: bool) -> dict[str, str]:
    """The keys of long and short precision, recall and F1 in a row's results, each with its name in `results.csv`."""
    in_key, in_name = ("_best", ", best threshold") if is_best else ("", "")
    return {
        f"{kind}{in_key}_{key}": f"{kind} {name}{in_name}"
        for kind in ("long", "short")
        for key, name in {"precision": "precision", "recall": "recall", "f1": "F1"}.items()
    }


def page_spreadsheet_rows(
    split: str, datasets: Sequence[str], results: Mapping[str, Mapping[str, float]], marks: Marks
) -> Iterator[list[str]]:
    """The rows of `results.csv` for the figures of `page_tables` that have no interval."""
    for name, prefix in scored_groups(split, datasets, next(iter(results.values()))).items():
        for is_best, (model, figures) in itertools.product((False, True), results.items()):
            found = marks_of(marks, split, model, name) + (CHOSEN if is_best else "")
            for key, measure in page_measures(is_best).items():
                if key not in ("long_f1", "short_f1"):
                    estimate = Estimate(figures[f"{prefix}_{key}"], *[math.nan] * 5)
                    yield _spreadsheet_row((split, measure, shown_name(name), model, ""), found, estimate)


def cut_note(prefix: str, results: Mapping[str, float]) -> str:
    """How many gold answers a cut of the candidates or of the windows has kept. Empty if there was no cut."""
    if f"{prefix}_candidate_recall" in results:
        return f"The candidates read hold {results[f'{prefix}_candidate_recall']:.1f}% of the gold long answers."
    if f"{prefix}_gold_kept" in results:
        return f"The windows read hold {results[f'{prefix}_gold_kept']:.1f}% of the gold answers."
    return ""


def rules_note(datasets: Iterable[QuestionSet]) -> str:
    """Which datasets are scored by other rules than SQuAD's."""
    rules = [f"{name} by those for {code}" for name, code in named_rules(datasets).items()]
    return f"Not scored by SQuAD's rules: {'; '.join(rules)}. See --language." if rules else ""


def stage_table(
    datasets: Mapping[str, Sequence[str]], results: Mapping[str, float], marks: Mapping[str, str], note: str
) -> Table:
    """One model's scores, with a row for each scored dataset of either split. It has only a header if none is."""
    for_pages = any(f"{split}_long_f1" in results for split in SPLIT_TITLES)
    measures = {"long_f1": "long F1", "short_f1": "short F1"} if for_pages else {"f1": "F1", "exact_match": "EM"}
    rows, cut = [["files", "pages" if for_pages else "questions", *measures.values()]], ""
    for split, title in SPLIT_TITLES.items():
        for name, prefix in scored_groups(split, datasets[split], results).items():
            label, size, own = f"{title.lower()}: {shown_name(name)}", results[f"{prefix}_samples"], marks[prefix]
            if 0 < (held_out := results.get(f"{prefix}_samples{HELD_OUT}", 0)) < size:
                cells = (f"{results[f'{prefix}_{key}{HELD_OUT}']:.2f} {marks_if_held_out(own)}" for key in measures)
                rows.append([f"{label}, held out", f"{held_out:,}", *map(str.rstrip, cells)])
            rows.append([label, f"{size:,}", *(f"{results[f'{prefix}_{key}']:.2f} {own}".rstrip() for key in measures)])
            cut = cut_note(split, results)
    return Table("", rows, f"{cut} {note}".strip())


def latex(tables: Sequence[Table], finding: str = "") -> str:
    """A LaTeX document with these tables, and what they show."""
    body = "\n".join(filter(None, [_escaped(finding), *map(_table, tables)])) or "There are no scores."
    # pdflatex stops at a letter that it has no font for, so it is told to print the code. xelatex needs none of this.
    codes = sorted({f"{ord(sign):04X}" for sign in body if ord(sign) > 0xFF})
    unknown = "".join(
        rf"\ifdefined\pdftexversion\ifcsname u8:\detokenize{{{chr(int(code, 16))}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\fi\fi" + "\n"
        for code in codes
    )
    return f"{PREAMBLE}{unknown}\\begin{{document}}\n\n{body}\n\\end{{document}}\n"


def _table(table: Table) -> str:
    header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in table.rows)
    caption = _escaped(f"{table.title.rstrip(':.')}. {table.notes}".strip())
    lines = [r"\begin{table}[!htp]", r"\centering\small", rf"\caption{{{caption}}}", SHRINK_IF_TOO_WIDE]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def _escaped(text: str) -> str:
    return text.translate(LATEX_ESCAPES).replace("--", "-{}-")
