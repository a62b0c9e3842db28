"""The report's plots, as SVG images."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from ..pages.metrics import Point
from .intervals import Comparison
from .tables import MARK, SPLIT_TITLES, FewShot, is_few_shot, shown_name

# Names are users' text: dollar signs are no mathematics, and the browser has fonts for more scripts than matplotlib.
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 9}
MOST_PANELS = 5


class Plot(NamedTuple):
    """A caption, and an image as a data URL."""

    title: str
    image: str


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def gain_plot(comparison: Comparison, few_shot: FewShot) -> Plot:
    """Each model's gain over the reference with its interval, in a panel for each dataset."""
    panels = list(comparison.estimates)
    panels = panels if len(panels) <= MOST_PANELS else panels[-1:]
    models = [model for model in comparison.estimates[panels[0]] if model != comparison.reference]
    figure = Figure(figsize=(max(6, 2 + 2 * len(panels)), 1 + 0.28 * len(models)), layout="constrained")
    for dataset, axes in zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True):
        for row, model in enumerate(models):
            estimate = comparison.estimates[dataset][model]
            colour = "#1a7f37" if estimate.gain_low > 0 else "#b42318" if estimate.gain_high < 0 else "#57606a"
            shape = "D" if is_few_shot(few_shot, comparison.split, model, dataset) else "o"
            axes.plot([estimate.gain_low, estimate.gain_high], [row, row], color=colour)
            axes.plot(estimate.gain, row, shape, color=colour)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=shown_name(dataset), ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), models)
    title = f"{SPLIT_TITLES[comparison.split]} files: gain in {comparison.measure} over {comparison.reference}."
    diamonds = f" A diamond is not zero-shot ({MARK})." if any(few_shot.values()) else ""
    return Plot(f"{title} A grey interval includes zero.{diamonds}", _image(figure))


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
