"""The report's plots: SVG images for the page, and PDF files for a paper."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..numerics import Floats
from ..pages.metrics import Point
from ..postprocess.base import FEW_SHOT
from ..postprocess.fitting import reliability_bins
from .intervals import Comparison, Gain
from .provenance import History
from .tables import SPLIT_TITLES, Marks, marks_of, shown_name

# Names are users' text: dollar signs are no mathematics, and the browser has fonts for more scripts than matplotlib.
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "report", "pdf.fonttype": 42, "font.size": 9}
COLOURS = {"gain": "#1a7f37", "loss": "#b42318", "": "#57606a"}
MOST_PANELS = 5
PHONE_WIDTH = 4.2  # Inches. The plots that are not folded away keep the size of their text on a phone.


class Plot(NamedTuple):
    """The name of its file, which is one of PLOTS; a caption; the image as a data URL; and the same as a PDF."""

    name: str
    title: str
    image: str
    pdf: bytes


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def learning_plots(histories: Mapping[str, History]) -> list[Plot]:
    """The loss, and the validation F1, by step. A plot for which nothing was logged is left out."""
    plots, validated = [], any(history.validation_loss for history in histories.values())
    losses = (
        "Training loss (solid) and validation loss (dashed)."
        if validated
        else "Training loss. No model was validated while it trained."
    )
    for file, title, label, styles in (
        ("loss", losses, "loss", {"loss": "-", "validation_loss": "--"}),
        ("validation_f1", "Validation F1 during training.", "F1", {"validation_f1": "-"}),
    ):
        figure = Figure(figsize=(PHONE_WIDTH, 3), layout="constrained")
        axes, lines = figure.subplots(), dict[str, Any]()
        for number, (name, history) in enumerate(histories.items()):
            for kind, style in styles.items():
                if series := getattr(history, kind):
                    (line,) = axes.plot(*zip(*series, strict=True), style, marker=".", color=f"C{number}", linewidth=1)
                    lines.setdefault(name, line)
        if lines:
            axes.set(xlabel="step of the model's own stage", ylabel=label)
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            _legend(figure, lines, columns=2)
            plots.append(_plot(file, title, figure))
    return plots


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def reliability_plot(title: str, answers: Mapping[str, tuple[Floats, np.ndarray]]) -> Plot:
    """The share of right answers against their probability, in bins. `answers` has both for each question, by label."""
    figure = Figure(figsize=(PHONE_WIDTH, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#8c959f", linewidth=0.6)
    for label, (probabilities, right) in answers.items():
        means, shares, counts = reliability_bins(probabilities, right)
        (line,) = axes.plot(means, shares, linewidth=1, label=label)
        axes.scatter(means, shares, 8 + 250 * counts / max(counts.sum(), 1), color=line.get_color())
    axes.set(xlabel="probability of the answer", ylabel="share exactly right", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    legend = "Below the diagonal it is too sure. A dot's area shows how many answers it has."
    return _plot("reliability", f"{title} {legend}", figure)


def _legend(figure: Figure, lines: Mapping[str, Any], columns: int) -> None:
    figure.legend(
        list(lines.values()), list(map(_label, lines)), loc="outside lower center", ncols=columns, frameon=False
    )


def _label(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def gain_plot(comparisons: Sequence[Comparison], marks: Marks, by_dataset: bool) -> Plot:
    """Each model's gain over the reference with its interval: a panel for each comparison, or for one's datasets."""
    first = comparisons[0]
    datasets = list(first.estimates) if by_dataset and len(first.estimates) <= MOST_PANELS else [first.overall]
    panels = [(comparison, dataset) for comparison in comparisons for dataset in datasets]
    models = [model for model in first.estimates[first.overall] if model != first.reference]
    width = max(6, 2 + 2 * len(panels)) if by_dataset else PHONE_WIDTH
    figure = Figure(figsize=(width, 1.1 + 0.28 * len(models)), layout="constrained")
    for (comparison, dataset), axes in zip(
        panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True
    ):
        for row, model in enumerate(models):
            estimate = comparison.estimates[dataset][model]
            wide = comparison.among(len(panels) * len(models), dataset, estimate)
            colour = COLOURS["gain" if wide.gain_low > 0 else "loss" if wide.gain_high < 0 else ""]
            own, references = (
                marks_of(comparison.marks(marks), comparison.split, name, dataset)
                for name in (model, comparison.reference)
            )
            if not comparison.has_interval(dataset) or set(own + references) - {FEW_SHOT}:
                colour = COLOURS[""]
            if comparison.has_interval(dataset):
                axes.plot([estimate.gain_low, estimate.gain_high], [row, row], color=colour)
            axes.plot(estimate.gain, row, "D" if own else "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=shown_name(dataset), xlabel=f"gain in {comparison.measure}", ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), list(map(_label, models)))
    title = f"{SPLIT_TITLES[first.split]} files: gain over {first.reference}"
    title += ", with 95% intervals." if any(each.has_interval(dataset) for each, dataset in panels) else "."
    legend = (
        "Grey may be chance, among so many comparisons, or is on questions that were met before. "
        "A diamond has a mark in the tables."
    )
    name = f"{first.split}_{first.measure.lower().replace(' ', '_')}" if by_dataset else "gains"
    return _plot(name, f"{title} {legend}", figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def verdict_plot(panels: Mapping[str, Mapping[str, Gain]], judged: str, baseline: str) -> Plot:
    """Each change's gain with its interval, in a panel for each group of questions. That of the verdict has colours."""
    names = list(panels[judged])
    figure = Figure(figsize=(max(PHONE_WIDTH, 1.5 + 2 * len(panels)), 1.1 + 0.3 * len(names)), layout="constrained")
    for title, axes in zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True):
        for row, gain in enumerate(panels[title].values()):
            colour = COLOURS.get(gain.verdict if title == judged else "", COLOURS[""])
            axes.plot([gain.mean - gain.margin, gain.mean + gain.margin], [row, row], color=colour)
            axes.plot(gain.mean, row, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=title, xlabel=f"gain in F1 over {_label(baseline)}", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), list(map(_label, names)))
    return _plot("gains", f"Gains over {baseline}, with 95% intervals for the luck of seeds and questions.", figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def curve_plot(split: str, curves: Mapping[str, Mapping[str, tuple[Sequence[Point], Point]]]) -> Plot:
    """Precision against recall. `curves[kind][model]` is a curve, and the point of that model's threshold."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for (kind, models), axes in zip(curves.items(), figure.subplots(1, len(curves)), strict=True):
        lines = []
        for points, chosen in models.values():
            lines += axes.plot(
                [100 * point.recall for point in points], [100 * point.precision for point in points], lw=1
            )
            axes.plot(100 * chosen.recall, 100 * chosen.precision, "o", color=lines[-1].get_color())
        lines[-1].set_linewidth(2.2)
        axes.set(title=f"{kind} answers", xlabel="recall", ylabel="precision", xlim=(0, 101), ylim=(0, 101))
        axes.legend(lines, [f"{model}, at {chosen.threshold:.2f}" for model, (_, chosen) in models.items()])
    title = f"{SPLIT_TITLES[split]} pages: precision and recall. A dot is a model's threshold."
    return _plot(f"{split}_precision_recall", title, figure)


def _plot(name: str, title: str, figure: Figure) -> Plot:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of glyphs that only the browser has.
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")  # It is laid out already.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(name, title, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), pdf.getvalue())
