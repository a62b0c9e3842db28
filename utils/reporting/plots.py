"""The report's plots, as SVG images."""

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
from ..postprocess.calibration import reliability_bins
from ..postprocess.held_out import FEW_SHOT
from .intervals import Comparison
from .provenance import History
from .tables import SPLIT_TITLES, Marks, marks_of, shown_name

# Names are users' text: dollar signs are no mathematics, and the browser has fonts for more scripts than matplotlib.
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 9}
MOST_PANELS = 5
PHONE_WIDTH = 4.2  # Inches. The plots that are not folded away keep the size of their text on a phone.
MARKERS = "sv^DP<>X"


class Plot(NamedTuple):
    """A caption, and an image as a data URL."""

    title: str
    image: str


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def score_plot(comparisons: Sequence[Comparison]) -> Plot:
    """Each model's F1 on all the data with its interval, and on each dataset. For pages, its long and short F1."""
    shown = [comparison for comparison in comparisons if "F1" in comparison.measure]
    first = shown[0]
    models = list(first.estimates[first.overall])
    figure = Figure(figsize=(PHONE_WIDTH, 1.2 + 0.32 * len(models)), layout="constrained")
    axes, rows, lines = figure.subplots(), np.arange(len(models)), dict[str, Any]()
    for number, (comparison, colour) in enumerate(zip(shown, ("black", "#0969da"), strict=False)):
        scores, lows, highs = np.array([estimate[:3] for estimate in comparison.estimates[first.overall].values()]).T
        heights = rows + 0.25 * (number - (len(shown) - 1) / 2)
        if comparison.has_interval(first.overall):
            axes.hlines(heights, lows, highs, color=colour)
        (lines[comparison.measure if len(shown) > 1 else shown_name(first.overall)],) = axes.plot(
            scores, heights, "o", color=colour, zorder=3
        )
    datasets = list(first.estimates)[:-1] if len(shown) == 1 and len(first.estimates) <= len(MARKERS) else []
    for name, marker in zip(datasets, MARKERS, strict=False):
        scores = [estimate.score for estimate in first.estimates[name].values()]
        (lines[name],) = axes.plot(scores, rows + 0.22, marker, markersize=4)
    axes.set(xlabel="F1", ylim=(len(models) - 0.4, -0.6))
    axes.set_yticks(rows, list(map(_label, models)))
    axes.grid(axis="x", linewidth=0.3)
    _legend(figure, lines, columns=3)
    bars = " A bar is a 95% interval." if first.has_interval(first.overall) else ""
    return Plot(f"F1 on the {SPLIT_TITLES[first.split].lower()} files.{bars}", _image(figure))


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def learning_plots(histories: Mapping[str, History]) -> list[Plot]:
    """The loss, and the validation F1, by step. A plot for which nothing was logged is left out."""
    plots, validated = [], any(history.validation_loss for history in histories.values())
    losses = (
        "Training loss (solid) and validation loss (dashed)."
        if validated
        else "Training loss. No model was validated while it trained."
    )
    for title, label, styles in (
        (losses, "loss", {"loss": "-", "validation_loss": "--"}),
        ("Validation F1 during training.", "F1", {"validation_f1": "-"}),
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
            plots.append(Plot(title, _image(figure)))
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
    return Plot(
        f"{title} Below the diagonal it is too sure. A dot's area shows how many answers it has.", _image(figure)
    )


def _legend(figure: Figure, lines: Mapping[str, Any], columns: int) -> None:
    figure.legend(
        list(lines.values()), list(map(_label, lines)), loc="outside lower center", ncols=columns, frameon=False
    )


def _label(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def gain_plot(comparison: Comparison, marks: Marks) -> Plot:
    """Each model's gain over the reference with its interval, in a panel for each dataset."""
    panels = list(comparison.estimates)
    panels = panels if len(panels) <= MOST_PANELS else panels[-1:]
    models = [model for model in comparison.estimates[panels[0]] if model != comparison.reference]
    figure = Figure(figsize=(max(6, 2 + 2 * len(panels)), 1 + 0.28 * len(models)), layout="constrained")
    for dataset, axes in zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True):
        for row, model in enumerate(models):
            estimate = comparison.estimates[dataset][model]
            colour = "#1a7f37" if estimate.gain_low > 0 else "#b42318" if estimate.gain_high < 0 else "#57606a"
            own, references = (
                marks_of(marks, comparison.split, name, dataset) for name in (model, comparison.reference)
            )
            if not comparison.has_interval(dataset) or set(own + references) - {FEW_SHOT}:
                colour = "#57606a"
            if comparison.has_interval(dataset):
                axes.plot([estimate.gain_low, estimate.gain_high], [row, row], color=colour)
            axes.plot(estimate.gain, row, "D" if own else "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=shown_name(dataset), ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), models)
    title = f"{SPLIT_TITLES[comparison.split]} files: gain in {comparison.measure} over {comparison.reference}."
    legend = "Grey shows no difference, or questions that were met before. A diamond has a mark in the tables."
    return Plot(f"{title} {legend}", _image(figure))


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
    return Plot(f"{SPLIT_TITLES[split]} pages: precision and recall. A dot is a model's threshold.", _image(figure))


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of glyphs that only the browser needs.
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
