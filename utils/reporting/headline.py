"""What a report leads with, and a stage prints: its finding and tables, from the test files if they are scored."""

from collections.abc import Sequence
from dataclasses import replace

from ..errors import counted
from .findings import Findings
from .intervals import POOLED, Comparison, Estimate, why_no_interval
from .tables import SPLIT_TITLES, Table, cut_note, interval_cell, marked

MOST_DATASETS = 6  # That get a column of their own.
UNSCORED = "None of the files has answers, so there are no scores."
NO_FINDING = (
    "This is no finding, since the models were trained, chosen or fitted on these very passages. "
    "Score them on a --test_file that they have not met."
)


def finding(findings: Findings) -> str:
    """The combination's scores, and how far it is above or below the reference and its closest rivals."""
    if not findings.headline:
        return UNSCORED
    comparisons, own = list(filter(_is_f1, findings.headline)), findings.combined
    first = comparisons[0]
    scores = " and ".join(f"{each.estimates[each.overall][own].score:.1f} {each.measure}" for each in comparisons)
    sentences = [f"On {_data(findings, first)}, {own} scores {scores}."]
    if not findings.is_finding:
        return f"{sentences[0]} {NO_FINDING}"
    rivals = _rivals(findings, first.reference)
    for rival in rivals:
        if len(comparisons) == 1:
            sentences.append(f"It is {_lead_over(rival, first.leads[first.overall][rival], first)}.")
        else:  # The table below has the numbers of each measure.
            sentences.append(_leads_in_words(rival, comparisons))
    for comparison in comparisons if rivals else ():
        sentences += _datasets_against_the_trend(comparison, len(comparisons))
    if rivals and not first.has_interval(first.overall):
        sentences.append(f"Chance cannot be ruled out, since {_doubt(first, findings.unit)}.")
    return " ".join(sentences)


def _doubt(comparison: Comparison, unit: str) -> str:
    return why_no_interval(comparison.units[comparison.overall], comparison.effective[comparison.overall], unit)


def _leads_in_words(rival: str, comparisons: Sequence[Comparison]) -> str:
    """Such as "Against reader, it is significantly better in long F1, and not clearly different in short F1."."""
    parts: dict[str, list[str]] = {}
    for comparison in comparisons:
        lead = comparison.leads[comparison.overall][rival]
        if comparison.has_interval(comparison.overall):
            verdict = _verdict(comparison.among(len(comparisons), comparison.overall, lead))
            words = ("not clearly different", "significantly better", "significantly worse")[verdict]
        else:
            words = "level" if abs(lead.gain) < 0.05 else "ahead" if lead.gain > 0 else "behind"
        parts.setdefault(words, []).append(comparison.measure)
    said = ", and ".join(f"{words} in {' and '.join(measures)}" for words, measures in parts.items())
    return f"Against {rival}, it is {said}."


def _lead_over(rival: str, lead: Estimate, comparison: Comparison, interval: str = "95% interval") -> str:
    """Such as "1.2 above multi, which is not significant (95% interval: -0.3 to +2.6)"."""
    is_level = abs(lead.gain) < 0.05
    words = (
        f"level with {rival}" if is_level else f"{abs(lead.gain):.1f} {'above' if lead.gain > 0 else 'below'} {rival}"
    )
    if not comparison.has_interval(comparison.overall):
        return words
    if not is_level:
        words += ", which is significant" if _verdict(lead) else ", which is not significant"
    return f"{words} ({interval}: {lead.gain_low:+z.1f} to {lead.gain_high:+z.1f})"


def _verdict(lead: Estimate) -> int:
    """1 for a significant gain, -1 for a significant loss, and else 0."""
    return (lead.gain_low > 0) - (lead.gain_high < 0)


def _datasets_against_the_trend(comparison: Comparison, measures: int) -> list[str]:
    """A sentence for each dataset with a significant gain or loss that the pooled score hides.

    Among many datasets one would often stand out by chance, so the intervals are wide enough to hold together.
    """
    reference, overall = comparison.reference, comparison.overall
    datasets = [name for name in comparison.leads if name != overall and comparison.has_interval(name)]
    if not comparison.has_interval(overall):
        return []
    sentences = []
    for dataset in datasets:
        lead = comparison.among(measures * len(datasets), dataset, comparison.leads[dataset][reference])
        if _verdict(lead) not in (0, _verdict(comparison.leads[overall][reference])):
            words = _lead_over(reference, lead, comparison, f"95% interval, allowing for {len(datasets)} datasets")
            sentences.append(f"On {dataset} alone, its {comparison.measure} is {words}.")
    return sentences


def _rivals(findings: Findings, reference: str) -> list[str]:
    """The reference, the first of --compare, and the best other row on the validation files, or else the first.

    Test scores choose nothing.
    """
    others = [name for name in findings.results if name not in (findings.combined, *findings.twins)]
    best = max(others, key=lambda name: findings.results[name].get("eval_f1", 0), default=None)
    if best == reference and len(others) > 1 and "eval_f1" not in findings.results[reference]:
        best = others[1]
    return [name for name in dict.fromkeys([reference, *findings.outsiders[:1], best]) if name in others]


def _data(findings: Findings, comparison: Comparison) -> str:
    noun = "pages" if findings.unit == "pages" else "questions"
    count = comparison.questions or findings.results[findings.combined][f"{comparison.split}_samples"]
    return counted(
        count, f"{'held-out ' if comparison.is_held_out else ''}{SPLIT_TITLES[comparison.split].lower()} {noun}"
    )


def lead_tables(findings: Findings) -> list[Table]:
    """Each model's scores and gains on all the data, and its F1 on each dataset. Then the leads over compared runs."""
    if not (comparisons := findings.headline):
        return []
    first = comparisons[0]
    split, overall = first.split, first.overall
    datasets = [name for name in first.estimates if name != POOLED]
    datasets = datasets if 1 < len(datasets) <= MOST_DATASETS and findings.unit != "pages" else []
    rows = [["model"]]
    for comparison in comparisons:
        rows[0] += [comparison.measure, "gain"] if _is_f1(comparison) else [comparison.measure]
    rows[0] += [f"{name} F1" for name in datasets]
    for model in first.estimates[overall]:
        by_dataset = (f"{first.estimates[name][model].score:.1f}" for name in datasets)
        cells = (
            marked(cell, first.marks(findings.marks), split, model, name)
            for cell, name in zip(by_dataset, datasets, strict=True)
        )
        rows.append([model, *_overall_cells(findings, comparisons, model), *cells])
    on_contexts = "" if findings.unit == "pages" else f" on {counted(first.units[overall], findings.unit)}"
    too_few = f". There are no intervals, since {_doubt(first, findings.unit)}."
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
    table = Table(f"Scores on {_data(findings, first)}{on_contexts}:", rows, " ".join(filter(None, notes)))
    return [table, _leads_table(findings)] if findings.outsiders else [table]


def _leads_table(findings: Findings) -> Table:
    """The combination's lead over the reference and over each run of --compare, such as a control."""
    comparisons = [replace(each, estimates=each.leads) for each in findings.headline if _is_f1(each)]
    rows = [["over", *(each.measure for each in comparisons)]]
    for model in [comparisons[0].reference, *findings.outsiders]:
        rows.append([model, *(interval_cell(each, each.overall, model, True, decimals=1) for each in comparisons)])
    return Table(f"The lead of {findings.combined}:", rows)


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
