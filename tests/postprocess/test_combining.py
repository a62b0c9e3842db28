import itertools

import numpy as np
import pytest
from helpers import question_logits

from utils.postprocess.combining import PRODUCT
from utils.postprocess.decoding import DecodingArguments


def random_experts(random, experts, windows):
    """Overlapping windows of one-character tokens, and each expert's (null, *tokens) logits for them."""
    layout = [range(first, first + random.integers(1, 14)) for first in range(0, 5 * windows, 5)]
    logits = [[random.normal(0, 3, (len(own) + 1, 2)).astype(np.float32) for own in layout] for _ in range(experts)]
    rows = [
        question_logits(
            *[
                [(at, at + 1, *pair) for at, pair in zip(own, x[1:], strict=True)]
                for own, x in zip(layout, xs, strict=True)
            ],
            null=[x[0] for x in xs],
        )
        for xs in logits
    ]
    return layout, logits, rows


def brute_force(layout, logits, longest, normalise):
    """Every span of every window, scored by the sum over experts of log p_start(i) + log p_end(j)."""
    scores = {}
    for number, tokens in enumerate(layout):
        own = [expert[number].astype(float) for expert in logits]
        own = [np.log(np.exp(x) / np.exp(x).sum(axis=0)) for x in own] if normalise else own
        for i, j in itertools.combinations_with_replacement(range(len(tokens)), 2):
            if j - i < longest:
                span = (tokens[i], tokens[j] + 1)
                scores[span] = max(scores.get(span, -np.inf), sum(x[i + 1, 0] + x[j + 1, 1] for x in own))
    return sorted(scores.items(), key=lambda item: -item[1])


@pytest.mark.parametrize("window_scores", ["logits", "log_probabilities"])
def test_search_equals_brute_force(window_scores):
    random = np.random.default_rng(0)
    for _ in range(300):
        layout, logits, rows = random_experts(random, random.integers(1, 5), random.integers(1, 5))
        longest, count = int(random.integers(1, 16)), int(random.integers(1, 25))
        found = PRODUCT.predict(rows, DecodingArguments(longest, count, window_scores)).spans
        expected = brute_force(layout, logits, longest, window_scores == "log_probabilities")[:count]
        assert [span[:2] for span in found] == [span for span, _ in expected]
        assert [span.score for span in found] == pytest.approx([score for _, score in expected], abs=1e-4)


def test_within_a_window_summed_logits_pick_the_papers_span():
    random = np.random.default_rng(1)
    for _ in range(200):
        layout, logits, rows = random_experts(random, 3, 1)
        best = PRODUCT.predict(rows, DecodingArguments()).spans[0]
        assert best[:2] == brute_force(layout, logits, 30, normalise=True)[0][0]


def test_one_expert_can_veto_what_two_prefer():
    mild = question_logits([(0, 4, 1, 1), (9, 14, 0, 0)])
    firm = question_logits([(0, 4, -9, -9), (9, 14, 0, 0)])
    assert PRODUCT.predict([mild, mild, firm], DecodingArguments()).text("Mira and Tomas") == "Tomas"


def test_different_tokenizers_meet_on_characters():
    # By token position, the second model's "ira" would be added to the first one's "beat".
    whole = question_logits([(0, 4, 3, 3), (5, 9, 0, 2), (10, 13, 0, 0)], null=[(1, 1)])
    split = question_logits([(0, 1, 4, -2), (1, 4, -2, 4), (5, 9, 0, 0), (10, 13, 0, 0)], null=[(2, 0)])
    for rows in ([whole, split], [split, whole]):
        prediction = PRODUCT.predict(rows, DecodingArguments())
        assert (prediction.spans[0], prediction.null_score) == ((0, 4, 14), 4)


def test_a_coarse_tokenizer_does_not_force_a_long_answer():
    coarse = question_logits([(0, 8, 1, 1)])
    fine = question_logits([(at, at + 1, 5 * (at == 3), 5 * (at == 4)) for at in range(8)])
    assert PRODUCT.predict([coarse, fine], DecodingArguments()).text("首都は東京です。") == "東京"


def test_an_expert_that_saw_no_tokens_has_no_say():
    rows = [question_logits([]), question_logits([(0, 1, 1, 1)])]
    assert PRODUCT.predict(rows, DecodingArguments()).spans == [(0, 1, 2)]
    assert PRODUCT.predict([question_logits([]), question_logits([(1, 1, 0, 0)])], DecodingArguments()).spans == []


def test_meeting_on_characters_equals_a_search_over_every_pair_of_characters():
    random = np.random.default_rng(2)
    size, longest = 24, 4
    for _ in range(100):
        experts = []
        for _ in range(random.integers(2, 4)):
            cuts = [0, *sorted(random.choice(range(1, size), random.integers(4, 12), replace=False)), size]
            tokens = list(itertools.pairwise(cuts))
            experts.append([[(*t, *random.normal(0, 3, 2)) for t in part] for part in (tokens[:4], tokens[2:])])
        rows = [question_logits(*windows) for windows in experts]

        def score(start, end, experts=experts):
            total = 0
            for tokens in (first + second for first, second in experts):
                if len({token[:2] for token in tokens if token[0] < end and token[1] > start}) > longest:
                    return -np.inf
                total += max(token[2] for token in tokens if token[0] <= start < token[1])
                total += max(token[3] for token in tokens if token[0] < end <= token[1])
            return total

        best = PRODUCT.predict(rows, DecodingArguments(max_answer_length=longest)).spans[0]
        assert best.score == pytest.approx(score(best.start, best.end), abs=1e-4)
        assert best.score == pytest.approx(
            max(score(*pair) for pair in itertools.combinations(range(size + 1), 2)), abs=1e-4
        )
