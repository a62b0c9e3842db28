"""One verdict on a change that was tried with several seeds. Its interval covers the luck of seeds and of questions."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import counted
from ..files import escape_formula
from ..numerics import Floats
from .intervals import FEWEST_UNITS

POWER = 0.9  # The chance of finding the `detectable` gain. It is nearer 0.8 where three seeds make most of the luck.


class Gain(NamedTuple):
    """A mean gain in F1, the half width of its 95% interval, and the least true gain that would probably be found."""

    mean: float
    margin: float
    detectable: float


def gain_over_seeds(gains: Floats, passages: Sequence[str]) -> Gain:
    """From the (seeds, questions) gains, and each question's passage. Those of one passage stand or fall together.

    The mean's variance has a part from the seeds and a part from the passages. Each is widened by its own t quantile,
    since three seeds tell little of theirs. The noise of each seed on each passage is in both, and counts once.
    """
    from scipy.stats import t

    numbers = np.unique(passages, return_inverse=True)[1]
    by_seed = gains.mean(axis=1)
    # (seeds, passages): how far each passage pulls a seed's mean.
    pulls = np.array([np.bincount(numbers, own) for own in gains - by_seed[:, None]]) / gains.shape[1]
    seeds, units = pulls.shape
    of_seeds = by_seed.var(ddof=1) / seeds
    in_both = pulls.var(axis=0, ddof=1).sum() / seeds
    of_passages = max((pulls.mean(axis=0) ** 2).sum() - in_both, 0) * units / (units - 1)
    degrees, variances = [seeds - 1, units - 1], [of_seeds, of_passages]
    edge = t.ppf(0.975, degrees)
    margin, detectable = (math.sqrt(widths**2 @ variances) for widths in (edge, edge + t.ppf(POWER, degrees)))
    return Gain(float(by_seed.mean()), margin, detectable)


def verdict(tables: Sequence[Path], model: str, baseline: str) -> str:
    """The sentences on a model's gain over the baseline, from the `questions.csv` of each seed."""
    gains: list[dict[tuple[str, str, str], float]] = []
    for path in tables:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["held_out"] == "yes"]
        own, other = (escape_formula(f"{name} F1") for name in (model, baseline))
        gains.append({(row["passage"], row["dataset"], row["id"]): float(row[own]) - float(row[other]) for row in rows})
    shared = sorted(set(gains[0]).intersection(*gains))
    passages = [passage for passage, *_ in shared]
    if len(gains) < 2 or len(set(passages)) < FEWEST_UNITS:
        return f"No verdict: that needs two seeds, and {FEWEST_UNITS} contexts that no model was trained or chosen on."
    gain = gain_over_seeds(np.array([[own[key] for key in shared] for own in gains]), passages)
    word = "No difference is shown" if abs(gain.mean) <= gain.margin else "A gain" if gain.mean > 0 else "A loss"
    return (
        f"{word}: over {len(gains)} seeds and {counted(len(shared), 'questions')}, the F1 differs from that of "
        f"{baseline} by {gain.mean:+z.1f} (95% interval: {gain.mean - gain.margin:+z.1f} to "
        f"{gain.mean + gain.margin:+z.1f}, for the luck of both). This test would most likely find a true gain of "
        f"{gain.detectable:.1f}, and may miss a smaller one."
    )
