"""The order in which training sees the windows of several datasets."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..models.window_tables import Windows
from ..numerics import Ints


@dataclass(frozen=True)
class Pool:
    """A dataset's trainable windows. A pass takes all the `required` ones, and a fresh draw of the `optional`."""

    required: Ints
    optional: Ints
    rate: float = 1.0

    def __len__(self) -> int:
        return len(self.required) + round(self.rate * len(self.optional))

    def one_pass(self, number: int, random: np.random.Generator) -> Ints:
        """The windows of one pass over the dataset, shuffled."""
        drawn = random.choice(self.optional, len(self) - len(self.required), replace=False)
        return random.permutation(np.concatenate([self.required, drawn]))


@dataclass(frozen=True)
class RedrawnPool:
    """A pool with other windows for each pass, cut or repeated to `size`: Trainer needs epochs of one length."""

    passes: Sequence[Pool]
    size: int

    def __len__(self) -> int:
        return self.size

    def one_pass(self, number: int, random: np.random.Generator) -> Ints:
        """The windows drawn for the pass with this number, shuffled."""
        return np.resize(self.passes[number % len(self.passes)].one_pass(number, random), self.size)


def at_most(count: int, groups: Ints, random: np.random.Generator) -> np.ndarray:
    """A mask that keeps `count` random members of each group, or all of a smaller one. `groups` must be sorted."""
    shuffled = np.lexsort([random.random(len(groups)), groups])  # Each group stays in its place.
    kept = np.zeros(len(groups), dtype=bool)
    kept[shuffled] = np.arange(len(groups)) - np.searchsorted(groups, groups) < count
    return kept


def bootstrap_counts(size: int, seed: int) -> Ints:
    """How often each of `size` items falls in a resample of that size, drawn with replacement."""
    return np.bincount(np.random.default_rng(seed).integers(size, size=size), minlength=size)


def trainable_questions(windows: Windows) -> np.ndarray:
    """For each question, whether it is unanswerable or has a window that holds its whole answer."""
    trainable = np.zeros(len(windows.questions), dtype=bool)
    trainable[windows.column("example")[windows.has_answer | ~windows.column("answerable")]] = True
    return trainable


def training_pool(windows: Windows, empty_window_rate: float, first_index: int = 0, counts: Ints | None = None) -> Pool:
    """The windows of a dataset that are trained on. `counts` says how often each question is in a resample.

    A question whose answer is in none of its windows is left out: it would only teach the model to abstain.
    """
    question = windows.column("example")
    if "is_required" in windows.rows.column_names:  # A teacher has labelled every window.
        required = windows.column("is_required")
        optional = ~required
    else:
        opens_question = np.diff(question, prepend=-1) != 0
        required = windows.has_answer | (opens_question & ~windows.column("answerable"))
        optional = trainable_questions(windows)[question] & ~required
    rows = np.repeat(np.arange(len(windows)), 1 if counts is None else counts[question])
    return Pool(rows[required[rows]] + first_index, rows[optional[rows]] + first_index, empty_window_rate)


class MixtureSampler:
    """Interleaves pools so that every stretch of an epoch, and so every batch, holds each in its share.

    An epoch is as many windows as the pools hold together. A pool is read pass after pass, across epochs,
    so a small one repeats and a large one is still seen whole. The order depends only on seed and epoch,
    which lets a resumed run, and every process of a launch, rebuild it.
    """

    def __init__(self, pools: Sequence[Pool | RedrawnPool], shares: np.ndarray, seed: int) -> None:
        self.pools, self.seed, self.epoch = pools, seed, 0
        self.counts = _apportion(sum(map(len, pools)), shares)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose order is given next."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        draws = [self._draw(number, int(count)) for number, count in enumerate(self.counts) if count]
        # A pool's k-th of n windows falls at (k + 1/2) / n of the way through the epoch.
        times = np.concatenate([(np.arange(len(draw)) + 0.5) / len(draw) for draw in draws])
        return iter(np.concatenate(draws)[np.argsort(times, kind="stable")].tolist())

    def _draw(self, number: int, count: int) -> Ints:
        pool = self.pools[number]
        first_pass, skipped = divmod(self.epoch * count, len(pool))
        passes = range(first_pass, first_pass + math.ceil((skipped + count) / len(pool)))
        order = np.concatenate([pool.one_pass(i, np.random.default_rng([self.seed, number, i])) for i in passes])
        return order[skipped : skipped + count]


@dataclass(frozen=True)
class Reordered:
    """A sampler whose epochs pass through a function, such as an idea's curriculum."""

    sampler: MixtureSampler
    order: Callable[[Ints], Ints]

    def __len__(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch whose order is given next."""
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        rows = np.asarray(self.order(np.array(list(self.sampler))))
        if len(rows) != len(self):
            raise InputError(f"`order` gave {len(rows):,} rows for an epoch of {len(self):,}. It must keep the number.")
        return iter(rows.tolist())


def _apportion(total: int, shares: np.ndarray) -> Ints:
    """Whole counts that sum to `total`, by largest remainder."""
    exact = np.round(total * shares, 6)
    counts = exact.astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
