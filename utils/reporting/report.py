"""`report.html`: one page that needs no network."""

from pathlib import Path

import jinja2

from ..errors import counted
from .findings import Findings
from .headline import finding, lead_tables
from .plots import curve_plot, gain_plot, learning_plots, reliability_plot, score_plot
from .provenance import describe_run, describe_setting, history_of
from .tables import SPLIT_TITLES


def render_report(name: str, findings: Findings) -> str:
    """The page's HTML."""
    # The test files come first: nothing was chosen on them.
    comparisons = sorted(findings.comparisons, key=lambda comparison: comparison.split != "predict")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    files = SPLIT_TITLES[comparisons[0].split].lower() if comparisons else ""
    reliability = f"How far the {findings.combined}'s probabilities can be trusted, on the {files} files."
    return environment.get_template("report.html.jinja").render(
        name=name,
        findings=findings,
        finding=finding(findings),
        models={model: describe_run(run) for model, run in findings.runs.items()},
        setting=describe_setting(findings),
        lead=lead_tables(findings),
        score_plots=[score_plot(findings.headline)] if comparisons else [],
        learning_plots=learning_plots({model: history_of(run) for model, run in findings.runs.items()}),
        reliability_plots=[reliability_plot(reliability, findings.reliability)] if findings.reliability else [],
        scores=findings.intervals(comparisons, gains=False),
        gains=findings.intervals(comparisons),
        gain_plots=[gain_plot(comparison, findings.marks) for comparison in comparisons if "F1" in comparison.measure],
        curve_plots=[curve_plot(split, curves) for split, curves in reversed(findings.curves.items())],
        left_out=findings.intervals(sorted(findings.left_out, key=lambda comparison: comparison.split != "predict")),
        datasets=list(dict.fromkeys(case["dataset"] for case in findings.cases)),
        counted=counted,
    )
