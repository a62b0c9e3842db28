from collections import Counter

import numpy as np
import pytest

from utils.data.examples import Example, QuestionSet
from utils.models.model_flags import WindowArguments
from utils.models.window_tables import build_windows
from utils.models.windows import Windower
from utils.training.flags import SamplingArguments
from utils.training.sampling import MixtureSampler, Pool, training_pool

NONE = np.array([], dtype=int)


def sampler_over(sizes, seed=0, **settings):
    """An index's millions say which dataset it is from."""
    pools = [Pool(np.arange(size) + number * 10**6, NONE) for number, size in enumerate(sizes)]
    return MixtureSampler(pools, SamplingArguments(**settings).shares(sizes), seed)


def epoch(sampler, number):
    sampler.set_epoch(number)
    return list(sampler)


@pytest.mark.parametrize("sizes", [(5000, 300, 7), (1, 1000), (100, 101, 103, 2000, 9)])
@pytest.mark.parametrize("batch_size", [6, 16])
def test_every_batch_is_balanced(sizes, batch_size):
    order = epoch(sampler_over(sizes), 1)
    assert len(order) == sum(sizes)
    for start in range(0, len(order), batch_size):
        counts = np.bincount([index // 10**6 for index in order[start : start + batch_size]], minlength=len(sizes))
        assert counts.max() - counts.min() <= 1


def test_proportional_sampling_sees_every_window_once():
    order = epoch(sampler_over((70, 30), sampling="proportional"), 0)
    assert sorted(order) == [*range(70), *range(10**6, 10**6 + 30)]
    assert sum(index < 10**6 for index in order[:10]) == 7


def test_temperature_two_goes_by_the_square_root():
    order = epoch(sampler_over((900, 100), sampling="temperature", sampling_temperature=2), 0)
    assert Counter(index // 10**6 for index in order) == {0: 750, 1: 250}


def test_a_large_dataset_is_seen_whole_before_any_of_it_repeats():
    sampler = sampler_over((100, 10))
    large = [index for number in range(2) for index in epoch(sampler, number) if index < 10**6]
    assert sorted(large[:100]) == list(range(100))


def test_order_depends_on_seed_and_epoch_alone():
    used = sampler_over((50, 20))
    assert epoch(used, 0) != epoch(used, 3)
    assert epoch(used, 3) == epoch(sampler_over((50, 20)), 3) != epoch(sampler_over((50, 20), seed=1), 3)


def test_empty_windows_are_drawn_afresh_each_epoch():
    sampler = MixtureSampler([Pool(np.arange(10), np.arange(10, 110), rate=0.2)], np.ones(1), seed=0)
    first, second = set(epoch(sampler, 0)), set(epoch(sampler, 1))
    assert len(first) == len(second) == 30
    assert first != second and set(range(10)) <= first & second


def test_pool_keeps_unanswerable_questions_and_drops_lost_answers(tokenizer_of):
    context = "a b c d e f g h i j k l"  # Two windows.
    examples = [
        Example("found", "Who won?", context, ("a",), ((0, 1),)),
        Example("lost", "Who won?", context, ("z",)),
        Example("unanswerable", "Who won?", context),
    ]
    windows = build_windows(QuestionSet("set", examples), Windower(tokenizer_of("bert"), WindowArguments(16, 4)))
    pool = training_pool(windows, 1.0, first_index=100)
    assert (pool.required.tolist(), pool.optional.tolist()) == ([100, 104], [101, 105])
