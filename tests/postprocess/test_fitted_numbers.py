"""Fitted numbers go with what the data and the members are, and not with the objects or the order that hold them."""

import pytest
from helpers import ROOT

from utils import Ensemble, ExpertLogits, InputError, ReaderLogits, Stack

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("method", ["weighted", "route", "best"])
def test_logits_that_are_read_again_in_another_order_give_the_same(saved, method):
    runs = [saved / name for name in "abc"]
    ensemble = Ensemble.fit(method, logits := ExpertLogits.read(runs))
    first, again = ensemble.predict(logits), ensemble.predict(ExpertLogits.read(runs[::-1]))
    assert again.results == first.results
    for split in ("eval", "predict"):
        assert [each.predictions for each in again.answered[split]] == [
            each.predictions for each in first.answered[split]
        ]
    with pytest.raises(InputError, match="other models"):
        ensemble.predict(ExpertLogits.read(runs[:2]))


@pytest.mark.parametrize(
    ("kind", "reader", "method", "runs"),
    [
        (Ensemble, ExpertLogits, "route", ["format_2/one", "format_2/two"]),
        (Stack, ReaderLogits, "learned", ["format_3/reader"]),
    ],
)
def test_cross_validation_is_kept_for_logits_that_are_read_again(kind, reader, method, runs):
    paths = [STORED / name for name in runs]
    fitted = kind.fit(method, logits := reader.read(paths))
    assert fitted.predict(reader.read(paths)).results == fitted.predict(logits).results


def test_a_stack_takes_its_readers_in_any_order(trained):
    runs = [trained / "bert", trained / "roberta"]
    stack = Stack.fit("learned", logits := ReaderLogits.read(runs))
    assert stack.predict(ReaderLogits.read(runs[::-1])).results == stack.predict(logits).results


def test_the_wrong_class_is_named():
    with pytest.raises(InputError, match=r"load it with Ensemble\.load"):
        Stack.load(STORED / "format_3/ensemble")
    with pytest.raises(InputError, match=r"load it with Stack\.load"):
        Ensemble.load(STORED / "format_3/stack")
