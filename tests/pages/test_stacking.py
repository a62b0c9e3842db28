import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import page, question_logits

from utils.data.examples import QuestionSet
from utils.pages.draws import prepare_page
from utils.pages.formats import parse_page
from utils.pages.page_logits import PageLogits
from utils.pages.probabilities import Weights, fit_weights, gold_likelihoods, stack_pages, type_probabilities
from utils.pages.stack import Stack, StackingArguments
from utils.storage.logits import DatasetLogits

# Both contexts have words at the characters 0:3, 4:8 and 9:12.
PAGE = parse_page(page(1, ["<P> Mira won </P>", "<P> Ines ran </P>"], 0, ["Mira"]), "test")


def row(tokens, *types):
    """Tokens are (start, end, p_start, p_end), and each of `types` is a window's five probabilities."""
    window = [(start, end, np.log(first), np.log(last)) for start, end, first, last in tokens]
    return replace(question_logits(*[window] * len(types), null=[(-50, -50)] * len(types)), type_logits=np.log(types))


def reader(rows):
    read, examples = prepare_page(PAGE, rows, "bare")
    return PageLogits([read], DatasetLogits(QuestionSet("set", examples), list(rows.values())))


WHOLE = [(0, 3, 0.5, 0.5), (4, 8, 0.2, 0.2), (9, 12, 0.3, 0.3)]
SPLIT = [(0, 3, 0.1, 0.1), (4, 5, 0.5, 0.1), (5, 8, 0.2, 0.6), (9, 12, 0.2, 0.2)]
NO_ANSWER = (0.025, 0.025, 0.025, 0.025, 0.9)
ONE = reader({0: row(WHOLE, (0.5, 0.1, 0.1, 0.1, 0.2)), 1: row(WHOLE, NO_ANSWER)})
TWO = reader({0: row(SPLIT, (0.1, 0.1, 0.3, 0.1, 0.4))})


def best(weights, short_score="max", words=None):
    weights = Weights(np.array(weights), np.array(words or weights))
    stack = Stack(weights=weights, settings=StackingArguments(short_score=short_score))
    return stack.rank(stack_pages([ONE, TWO])[0], 5)[0][1:]


def test_readers_are_stacked_on_the_candidates_that_all_have_read():
    assert [each.index for each in stack_pages([ONE, TWO])[0].page.candidates] == [0]


def test_a_worked_example_with_two_tokenizers():
    answer, text = best([0.5, 0.5])
    assert (text, answer.long[:2], [span[:2] for span in answer.shorts]) == ("Mira", (3, 7), [(4, 5)])
    assert (answer.long_score, answer.short_score) == pytest.approx((0.7, 0.3))
    assert best([0.5, 0.5], "sum")[0].short_score == pytest.approx(0.6)


def test_markup_is_never_a_short_answer():
    assert best([1, 0])[1] == "won"


def test_one_reader_can_give_the_types_and_another_the_words():
    answer, text = best([1, 0], words=[0, 1])
    assert (text, answer.long_score, answer.short_score) == ("Mira", pytest.approx(0.8), pytest.approx(0.5))


def test_yes_wins_where_it_is_the_likeliest():
    answer, _ = best([0, 1])
    assert (answer.yes_no, answer.shorts, answer.short_score) == ("YES", (), pytest.approx(0.3))


def test_a_candidate_scores_as_its_best_window():
    windows = row(WHOLE, NO_ANSWER, (0.02, 0.91, 0.01, 0.01, 0.05), (0.7, 0.08, 0.01, 0.01, 0.2))
    assert type_probabilities(windows) == pytest.approx([0.7, 0.23, 0.01, 0.01, 0.05])


def test_likelihoods_are_those_of_the_gold_type_and_words():
    of_types, of_words = gold_likelihoods(stack_pages([ONE, TWO]))
    np.testing.assert_allclose(of_types, [[0.5, 0.1]], atol=1e-6)
    np.testing.assert_allclose(of_words, [[0.2, 0.7], [0.2, 0.7]], atol=1e-6)


def test_fitted_weights_are_at_least_as_likely_as_any_on_a_grid():
    likelihoods = np.random.default_rng(0).beta([1, 0.6, 0.3], 1, size=(200, 3))
    grid = [(a / 50, b / 50, 1 - (a + b) / 50) for a, b in itertools.product(range(51), repeat=2) if a + b <= 50]
    weights = fit_weights(likelihoods)
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0
    assert np.log(likelihoods @ weights).sum() >= np.log(likelihoods @ np.array(grid).T).sum(axis=0).max() - 1e-6
