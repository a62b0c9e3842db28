"""`report.html`, one page that needs no network, and its plots as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..errors import counted
from ..files import replacing, write_text
from .findings import Findings
from .headline import finding, lead_tables
from .plots import Plot, curve_plot, gain_plot, learning_plots, reliability_plot
from .provenance import describe_run, describe_setting, differing_flags, history_of
from .tables import SPLIT_TITLES, Table


def write_report(folder: Path, name: str, findings: Findings) -> None:
    """Write a stage's page and plots."""
    # The test files come first: nothing was chosen on them.
    comparisons = sorted(findings.comparisons, key=lambda comparison: comparison.split != "predict")
    files = SPLIT_TITLES[comparisons[0].split].lower() if comparisons else ""
    reliability = f"How far the {findings.combined}'s probabilities can be trusted, on the {files} files."
    leading = [comparison for comparison in findings.headline if "F1" in comparison.measure]
    plots = {
        "lead_plots": [gain_plot(leading, findings.marks, by_dataset=False)] if leading else [],
        "learning_plots": learning_plots({model: history_of(run) for model, run in findings.runs.items()}),
        "reliability_plots": [reliability_plot(reliability, findings.reliability)] if findings.reliability else [],
        "gain_plots": [
            gain_plot([each], findings.marks, by_dataset=True) for each in comparisons if "F1" in each.measure
        ],
        "curve_plots": [curve_plot(split, curves) for split, curves in reversed(findings.curves.items())],
    }
    _write_plots(folder, [plot for listed in plots.values() for plot in listed])
    _write_page(
        folder,
        name=name,
        findings=findings,
        finding=finding(findings),
        models={model: describe_run(run) for model, run in findings.runs.items()},
        setting=describe_setting(findings),
        differing=differing_flags(findings.runs),
        lead=lead_tables(findings),
        scores=findings.intervals(comparisons, gains=False),
        gains=findings.intervals(comparisons),
        left_out=findings.intervals(sorted(findings.left_out, key=lambda comparison: comparison.split != "predict")),
        datasets=list(dict.fromkeys(case["dataset"] for case in findings.cases)),
        counted=counted,
        **plots,
    )


def write_tables_page(folder: Path, name: str, heading: str, tables: Sequence[Table], plots: Sequence[Plot]) -> None:
    """Write a page that has only these tables and plots."""
    _write_plots(folder, plots)
    _write_page(folder, name=name, findings=None, finding=heading, lead=tables, lead_plots=plots)


def _write_plots(folder: Path, plots: Sequence[Plot]) -> None:
    for plot in plots:
        with replacing(folder / "plots" / f"{plot.name}.pdf") as scratch:
            scratch.write_bytes(plot.pdf)


def _write_page(folder: Path, **parts: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    write_text(folder / "report.html", environment.get_template("report.html.jinja").render(**parts))
