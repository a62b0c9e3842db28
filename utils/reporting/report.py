"""`report.html`: one page that needs no network."""

from pathlib import Path

import jinja2

from .findings import Findings
from .plots import curve_plot, gain_plot


def render_report(name: str, findings: Findings) -> str:
    """The page's HTML."""
    # The test files come first: nothing was chosen on them.
    comparisons = sorted(findings.comparisons, key=lambda comparison: comparison.split != "predict")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report.html.jinja").render(
        name=name,
        findings=findings,
        scores=findings.intervals(comparisons, gains=False),
        gains=findings.intervals(comparisons),
        gain_plots=[
            gain_plot(comparison, findings.few_shot) for comparison in comparisons if "F1" in comparison.measure
        ],
        curve_plots=[curve_plot(split, curves) for split, curves in reversed(findings.curves.items())],
        left_out=findings.intervals(sorted(findings.left_out, key=lambda comparison: comparison.split != "predict")),
        datasets=list(dict.fromkeys(case["dataset"] for case in findings.cases)),
    )
