"""run_answer.py --output_dir writes what the stages write for the same pages."""

import pytest
from helpers import PAGES, flat, load, run, write_lines

import run_answer
import run_quesbelm
from utils import InputError, Reader


@pytest.fixture
def flags(trained, tmp_path):
    # A fitted threshold would be the very score of one of these pages, so rounding would decide that one.
    thresholds = {"long_threshold": 0.6, "short_threshold": 0.6}
    run(run_quesbelm, readers=[trained / "bert", trained / "roberta"], **thresholds, output_dir=tmp_path / "stack")
    flags = {"model": tmp_path / "stack", "input_file": trained / "hidden.jsonl", "precision": "fp32"}
    return flags | {"output_dir": tmp_path / "out"}


def test_kaggles_file_is_the_stacks_and_is_not_replaced_unasked(flags, tmp_path):
    run(run_answer, **flags)
    written = (tmp_path / "out/submission.csv").read_text()
    assert written == (tmp_path / "stack/predict/submission.csv").read_text()
    assert "2_short,YES\n" in written and "_long,\n" in written
    flags["input_file"] = write_lines(tmp_path / "one.jsonl", PAGES[:1])
    with pytest.raises(InputError, match="the input pages has changed"):
        run(run_answer, **flags)
    run(run_answer, **flags, overwrite_output_dir=True)
    assert [each["example_id"] for each in load(tmp_path / "out/predictions.json")["predictions"]] == [
        PAGES[0]["example_id"]
    ]
    with pytest.raises(InputError, match="holds a run of run_quesbelm"):
        run(run_answer, **flags | {"output_dir": flags["model"]}, overwrite_output_dir=True)


def test_bad_input_is_refused_before_any_page_is_answered(flags, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Reader, "answer", None)
    last_records = {
        "is used twice": PAGES[0],
        "this is not one": flat(),
        "question": PAGES[0] | {"example_id": 77, "question_text": "why " * 400},
    }
    for message, record in last_records.items():
        with pytest.raises(InputError, match=f"line 7.*{message}"):
            run(run_answer, **flags | {"input_file": write_lines(tmp_path / "bad.jsonl", [*PAGES, record])})
    with pytest.raises(InputError, match="needs a QuesBELM stack"):
        run(run_answer, **flags | {"model": tiny_model()})
    with pytest.raises(InputError, match="needs a file of pages"):
        run(run_answer, **flags | {"input_file": "-"})
