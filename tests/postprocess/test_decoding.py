import numpy as np
import pytest
from helpers import question_logits

from utils.errors import InputError
from utils.postprocess.combining import PRODUCT
from utils.postprocess.decoding import DecodingArguments


def decode(row, **settings):
    return PRODUCT.predict([row], DecodingArguments(**settings))


def test_best_span_is_found_when_the_top_logits_are_outside_the_context():
    prediction = decode(question_logits([(0, 4, 1, 1), (5, 8, 0, 0)], null=[(9, 9)]), n_best_size=2)
    assert prediction.text("Mira won") == "Mira"
    assert prediction.null_margin == 16


def test_an_end_before_the_start_is_never_chosen():
    assert decode(question_logits([(0, 4, 0, 5), (5, 8, 6, 0)])).text("Mira won") == "won"


def test_empty_context_gives_the_empty_answer():
    prediction = decode(question_logits([]))
    assert (prediction.text(""), prediction.null_margin) == ("", np.inf)


def test_white_space_neither_starts_nor_ends_an_answer():
    row = question_logits([(0, 4, 1, 0), (5, 5, 9, 9), (6, 9, 0, 1)])
    assert decode(row).text("Mira  won") == "Mira  won"


def test_overlapping_windows_give_one_entry_a_span():
    row = question_logits([(0, 2, 0, 0), (3, 7, 5, 5)], [(3, 7, 4, 4), (8, 11, 0, 0)])
    spans = decode(row).spans
    assert spans[0] == (3, 7, 10)
    assert sorted(span[:2] for span in spans) == [(0, 2), (0, 7), (3, 7), (3, 11), (8, 11)]


def test_many_copies_of_the_best_span_do_not_crowd_out_the_second():
    row = question_logits(*[[(0, 4, 5, 5)]] * 30, [(5, 8, 1, 1)])
    assert decode(row, n_best_size=2).spans == [(0, 4, 10), (5, 8, 2)]


def test_max_answer_length_counts_both_ends():
    row = question_logits([(0, 1, 5, 0), (2, 3, 0, 1), (4, 5, 0, 5)])
    assert decode(row, max_answer_length=3).text("a b c") == "a b c"
    assert decode(row, max_answer_length=2).text("a b c") == "a b"


def test_windows_are_compared_by_logits_unless_told_otherwise():
    # The second window has low logits, but nothing in it competes with its one token.
    row = question_logits([(0, 4, 5, 5), (5, 8, 4, 4)], [(9, 12, 1, 1)], null=[(0, 0), (-9, -9)])
    assert decode(row).text("Mira won big") == "Mira"
    assert decode(row, window_scores="log_probabilities").text("Mira won big") == "big"


def test_null_score_is_that_of_the_window_most_sure_of_an_answer():
    assert decode(question_logits([(0, 1, 0, 0)], [(2, 3, 0, 0)], null=[(4, 4), (1, 2)])).null_score == 3


@pytest.mark.parametrize("flag", [{"n_best_size": 0}, {"max_answer_length": 0}, {"null_score_diff_threshold": np.nan}])
def test_impossible_settings_are_refused(flag):
    with pytest.raises(InputError, match=next(iter(flag))):
        DecodingArguments(**flag)
