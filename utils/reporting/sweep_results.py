"""A sweep's table and plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files import escape_formula, replacing, write_csv, write_text
from .tables import Table, markdown

SWEEP_FILES = ("results.md", "results.csv", "sweep.png")
MOST_PRINTED = 10
NOTE = "The best was chosen on these questions, so its score is too high. Report it on test files."


@dataclass
class Trial:
    """The name of a trial's folder, the values of the searched flags, and its validation score; None if it failed."""

    name: str
    settings: dict[str, Any]
    score: float | None = None


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that have a score. Of equal ones, the earlier comes first."""
    return sorted((trial for trial in trials if trial.score is not None), key=lambda trial: -(trial.score or 0))


def write_trials(
    output: Path, trials: Sequence[Trial], metric: str, start: float | None, ranges: Mapping[str, Any]
) -> str:
    """Write SWEEP_FILES, and return the top of the table. `start` is the score of the untouched checkpoint."""
    rows = [["trial", *ranges, metric]]
    rows += [] if start is None else [["untouched", *[""] * len(ranges), f"{start:.2f}"]]
    for trial in best_first(trials) + [trial for trial in trials if trial.score is None]:
        score = "failed" if trial.score is None else f"{trial.score:.2f}"
        rows.append([trial.name, *(str(trial.settings[name]) for name in ranges), score])
    title = "Validation scores, best trial first:"
    write_text(output / "results.md", markdown([Table(title, rows, NOTE)]))
    write_csv(output / "results.csv", [list(map(escape_formula, row)) for row in rows], "utf-8-sig")
    _plot(output / "sweep.png", trials, metric, start, ranges)
    return markdown([Table(title, rows[: 2 + MOST_PRINTED], NOTE)])


def _plot(path: Path, trials: Sequence[Trial], metric: str, start: float | None, ranges: Mapping[str, Any]) -> None:
    """The score against the trial's number, and against each searched flag."""
    import matplotlib
    from matplotlib.figure import Figure

    scored = best_first(trials)
    panels: dict[str, list[Any]] = {"trial": [trials.index(trial) + 1 for trial in scored]}
    for name in ranges:
        values = [trial.settings[name] for trial in scored]
        panels[name] = values if all(type(value) in (int, float) for value in values) else list(map(str, values))
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure(figsize=(3.2 * len(panels), 3), layout="constrained")
        for (name, values), axes in zip(panels.items(), figure.subplots(1, len(panels), sharey=True), strict=True):
            axes.scatter(values, [trial.score for trial in scored], color=["#b42318", *["#0969da"] * (len(scored) - 1)])
            if start is not None:
                axes.axhline(start, color="#57606a", linewidth=0.8, linestyle="--")
            if getattr(ranges.get(name), "log", False):
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter("")
            axes.set(xlabel=name, ylabel=f"validation {metric}" if name == "trial" else "")
        figure.suptitle("The best trial is red" + ("." if start is None else ", and the untouched checkpoint dashed."))
        with replacing(path) as scratch:
            figure.savefig(scratch, format="png", dpi=120)
