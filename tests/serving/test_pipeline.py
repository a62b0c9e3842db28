"""`pipeline` against what transformers 4.57.1 returned for the same calls."""

from pathlib import Path

import pytest
from helpers import load

from utils import InputError, pipeline

from .pipeline_forms import CALLS, ONE, TASK, outcome

pytestmark = pytest.mark.slow

RECORDED = load(Path(__file__).with_name("pipeline_4_57.json"))


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_the_old_pipeline_gave(call):
    assert outcome(call, pipeline) == roughly(RECORDED[call])


def test_a_generator_is_read_only_as_far_as_it_is_asked(tiny_model):
    taken = []

    def records():
        while True:
            taken.append(1)
            yield ONE

    answers = pipeline(TASK, model=tiny_model())(records(), batch_size=2)
    assert not taken
    assert set(next(answers)) == {"score", "start", "end", "answer"} and len(taken) == 2


def test_a_saved_pipeline_loads_and_an_ensemble_is_sent_to_reader(tiny_model, tmp_path):
    first = pipeline(TASK, model=tiny_model("albert"))
    first.save_pretrained(tmp_path)
    assert pipeline(model=str(tmp_path))(**ONE) == first(**ONE)
    (tmp_path / "ensemble.json").write_text("{}")
    with pytest.raises(InputError, match="Use Reader"):
        pipeline(TASK, model=tmp_path)
