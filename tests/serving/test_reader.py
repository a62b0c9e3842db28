"""`Reader` and run_answer.py give the answers of the other scripts."""

import io
import json
import shutil
import sys

import pytest
from helpers import OTHER, PAGES, ROOT, SAMPLE, SMALL, flat, load, page, run, write_lines

import run_answer
import run_ensemble
import run_expert
import run_quesbelm
from utils import InputError, Reader
from utils.data.formats import read_questions
from utils.data.records import read_records
from utils.data.sources import resolve_sources
from utils.models import windows as windowing
from utils.postprocess import decoding

CONTEXT = "After the rain, Mira won the race in Oslo."


def reader_of(path):
    return Reader(path, precision="fp32")


def ask_all(reader, source, **options):
    examples = read_questions(resolve_sources([str(source)])[0])[0].examples
    answers = reader(question=[e.question for e in examples], context=[e.context for e in examples], **options)
    return {example.id: answer for example, answer in zip(examples, answers, strict=True)}


@pytest.fixture(scope="module")
def reader(tiny_model):
    return reader_of(tiny_model())


@pytest.fixture(scope="module")
def stack(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    run(
        run_quesbelm,
        readers=[trained / "bert", trained / "roberta"],
        long_threshold=0.5,
        short_threshold=0.5,
        output_dir=folder,
    )
    return folder


@pytest.mark.parametrize("method", ["product", "mixture", "weighted", "gate"])
def test_answers_and_scores_are_those_of_the_ensemble(runs, method):
    run(run_ensemble, experts=[runs / name for name in "abc"], method=method, output_dir=runs / "out")
    saved = load(runs / "out/predict/stories/nbest_predictions.json")
    for key, found in ask_all(reader_of(runs / "out"), SAMPLE / "unseen", top_k=2).items():
        listed = {(entry["text"], entry["start"], entry["end"]): entry["probability"] for entry in saved[key]}
        assert found[0]["answer"] == saved[key][0]["text"]
        for answer in found:
            expected = listed[answer["answer"], answer["start"], answer["end"]]
            assert answer["score"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_real_questions_get_the_ensembles_answers(real_data, save_logits, tmp_path):
    data = real_data / "robustqa/oodomain_val"
    flags = {"test_file": data, "max_seq_length": 384, "doc_stride": 128}
    experts = [save_logits(tmp_path / family, family, **flags) for family in ("bert", "roberta")]
    run(run_ensemble, experts=experts, output_dir=tmp_path / "out")
    reader = reader_of(tmp_path / "out")
    for file in data.iterdir():
        found = {key: answer["answer"] for key, answer in ask_all(reader, file).items()}
        assert found == load(tmp_path / "out/predict" / file.name / "predictions.json")


def test_it_abstains_at_the_tuned_threshold_unless_told_not_to(save_logits, tmp_path):
    records = [flat(str(i), context=word, answer=None if i % 3 == 0 else word) for i, word in enumerate("bcdefghijklm")]
    data = write_lines(tmp_path / "v2", records)
    reader = reader_of(save_logits(tmp_path / "run", validation_file=data, test_file=data))
    found = {key: each["answer"] for key, each in ask_all(reader, data).items()}
    assert found == load(tmp_path / "run/predict/v2/predictions.json")
    assert all(each["answer"] for each in ask_all(reader, data, handle_impossible_answer=False).values())


def test_it_is_called_as_the_pipeline_was(reader):
    one = reader(question="Who won?", context=CONTEXT)
    assert list(one) == ["answer", "score", "start", "end"] and one["answer"] == CONTEXT[one["start"] : one["end"]]
    assert json.loads(json.dumps(one)) == one == reader("Who won?", CONTEXT)
    assert one == reader({"question": "Who won?", "context": CONTEXT})
    assert reader(["Who won?"], CONTEXT) == reader([{"question": "Who won?", "context": CONTEXT}]) == [one]
    assert reader("Who won?", CONTEXT, top_k=30)[0] == pytest.approx(one)
    letters = " ".join("abcdefghijkl")  # No span of these cuts a word, so none is left out.
    one, many = (reader("Who won?", letters, top_k=count, handle_impossible_answer=False) for count in (1, 30))
    assert len(many) == 30 and many[0] == pytest.approx(one)
    assert sum(each["score"] for each in many[:20]) == pytest.approx(1)
    assert all(" " not in each["answer"] for each in reader("Who?", CONTEXT, top_k=5, max_answer_len=1))
    assert reader("Who?", "")["answer"] == "" and reader([], []) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"question": "Who?"}, "a question and a context"),
        ({"question": ["a", "b"], "context": ["c"]}, "2 questions and 1 contexts"),
        ({"question": " ", "context": "c"}, "is blank"),
        ({"question": ["a", 3.5], "context": "c"}, "item 1: `question` must be text"),
        ({"question": "a", "context": "c", "top_k": 0}, "at least 1"),
        ({"question": "a", "context": "c", "max_seq_len": 9000}, "at most 512"),
        ({"question": PAGES[0]}, "needs a QuesBELM"),
    ],
)
def test_wrong_calls(reader, call, message):
    with pytest.raises(InputError, match=message):
        reader(**call)


@pytest.mark.parametrize("family", ["bert", "roberta", "albert", "modernbert"])
def test_a_long_document_read_in_pieces_gives_the_same_answers(tiny_model, monkeypatch, family):
    reader, text = reader_of(tiny_model(family)), " ".join(f"{n}  {CONTEXT}\n東京 🙂" for n in range(60))
    whole = reader("Who won?", text, top_k=10)
    monkeypatch.setattr(windowing, "CHARACTERS_AT_ONCE", 100)
    monkeypatch.setattr(decoding, "STARTS_A_BLOCK", 50)
    assert reader("Who won?", text, top_k=10) == whole


def test_a_moved_folder_works_and_changed_weights_are_refused(save_logits, tiny_model, tmp_path):
    shutil.copytree(tiny_model(), tmp_path / "here/model")
    expert = save_logits(tmp_path / "here/expert", model_name_or_path=tmp_path / "here/model")
    run(run_ensemble, experts=expert, output_dir=tmp_path / "here/ensemble")
    before = reader_of(tmp_path / "here/ensemble")("Who won?", CONTEXT)
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert reader_of(moved / "ensemble")("Who won?", CONTEXT) == before
    weights = (moved / "model/model.safetensors").read_bytes()
    (moved / "model/model.safetensors").write_bytes(weights[:-4] + b"\0\0\x80\x3f")
    with pytest.raises(InputError, match=r"have changed since .*expert was scored"):
        Reader(moved / "ensemble")
    (moved / "ensemble/ensemble.json").write_text(
        json.dumps(load(moved / "ensemble/ensemble.json") | {"format_version": 9})
    )
    with pytest.raises(InputError, match=r"format version 9.*Upgrade"):
        Reader(moved / "ensemble")


def test_an_ensemble_stored_in_format_1_still_answers():
    stored = ROOT / "tests/stored/format_1"
    kept = load(stored / "ensemble/predict/tiny/nbest_predictions.json")["q1"][0]
    found = reader_of(stored / "ensemble")("Who won?", "Mira won in Oslo")
    assert (found["answer"], found["score"]) == (kept["text"], pytest.approx(kept["probability"], abs=1e-4))


def test_a_stack_stored_in_format_1_still_answers():
    stored = ROOT / "tests/stored/format_1/stack"
    (kept,) = load(stored / "eval/tiny/predictions.json")["predictions"]
    found = reader_of(stored)(PAGES[0], handle_impossible_answer=False)
    assert (found["answer"], found["score"]) == ("Mira", pytest.approx(kept["short_answers_score"], abs=1e-4))


def as_stored(results):
    """The stored samples lack precision and recall at the best thresholds."""
    return {key: value for key, value in results.items() if "best_precision" not in key and "best_recall" not in key}


def test_runs_stored_in_format_2_still_answer_and_combine(tmp_path):
    stored = ROOT / "tests/stored/format_2"
    kept = load(stored / "stack/predict/tiny/predictions.json")["predictions"][0]
    found = reader_of(stored / "stack")(PAGES[0])["prediction"]
    assert found["long_answer"] == kept["long_answer"]
    assert found["long_answer_score"] == pytest.approx(kept["long_answer_score"], abs=1e-4)
    run(run_quesbelm, readers=stored / "reader", method="learned", output_dir=tmp_path)
    kept = load(stored / "stack/predict_results.json") | {"predict_samples_held_out": 0}
    assert as_stored(load(tmp_path / "predict_results.json")) == pytest.approx(kept, abs=1e-3)
    kept = load(stored / "one/eval/one/nbest_predictions.json")["q0"][0]
    assert reader_of(stored / "routed")("Who won?", "Mira won in Oslo")["answer"] == kept["text"]


def test_pages_and_plain_text_with_a_stack(stack):
    reader = reader_of(stack)
    found = reader(PAGES)
    assert [each["answer"] for each in found] == ["Mira", "YES", "NO", "", "", ""]
    assert [bool(each["long_answer"]) for each in found] == [True] * 4 + [False] * 2
    text = "rain fell\n\n\nthen  Mira\nwon\n"
    found = reader("who won the race", text)
    assert (found["answer"], found["start"], found["long_answer"]) == ("Mira", 18, "then  Mira\nwon")
    assert reader("who won the race", " ")["long_answer"] == ""


@pytest.mark.slow
def test_real_pages_get_the_stacks_answers_after_a_move(trained, real_data, tmp_path):
    data, here = real_data / "nq/dev_pages.original.jsonl.gz", shutil.copytree(trained, tmp_path / "here")
    flags = SMALL | {"test_file": f"dev={data}", "top_level_only": True, "max_seq_length": 384}
    cuts = {"ranker": {}, "first": {"candidates_from": here / "ranker", "top_k": 10, "max_seq_length": 128}}
    cuts["second"] = {"candidates_from": here / "first", "top_k": 4}
    for name, cut in cuts.items():
        run(
            run_expert,
            **flags | cut,
            model_name_or_path=here / ("roberta" if name == "first" else "bert"),
            output_dir=here / name,
        )
    weights = {"weights": [2, 1], "word_weights": [1, 3]}
    run(run_quesbelm, readers=[here / "first", here / "second"], **weights, output_dir=here / "stack")
    assert load(here / "stack/ensemble.json")["word_weights"] == [0.25, 0.75]
    moved = here.rename(tmp_path / "there")
    found = reader_of(moved / "stack")([record for _, record in read_records(data)])
    for ours, theirs in zip(found, load(moved / "stack/predict/dev/predictions.json")["predictions"], strict=True):
        scores = {key: pytest.approx(value, abs=1e-4) for key, value in theirs.items() if key.endswith("score")}
        assert ours["prediction"] == theirs | scores
    run(run_answer, model=moved / "stack", input_file=data, precision="fp32", output_dir=tmp_path / "kaggle")
    assert load(tmp_path / "kaggle/predictions.json") == {"predictions": [each["prediction"] for each in found]}


def test_one_question_is_shown_in_its_passage(reader, tiny_model, stack, tmp_path, capsys):
    expected = reader("Who won?", CONTEXT)
    (tmp_path / "text").write_text(CONTEXT, encoding="utf-16")
    asking = {"model": tiny_model(), "question": "Who won?", "precision": "fp32"}
    run(run_answer, **asking, context_file=tmp_path / "text", json=True)
    assert json.loads(capsys.readouterr().out) == expected
    run(run_answer, **asking, context=CONTEXT)
    assert (
        f"{CONTEXT[: expected['start']]}[[{expected['answer']}]]{CONTEXT[expected['end'] :]}" in capsys.readouterr().out
    )
    for context, shown in {"rain fell\nthen Mira won": "\nthen [[Mira]] won\n", "rain fell": "No long answer."}.items():
        run(run_answer, model=stack, question="who won the race", context=context)
        assert shown in capsys.readouterr().out


def test_lines_in_give_lines_out_up_to_a_bad_one(stack, tmp_path, monkeypatch, capsys):
    records = [PAGES[0], {"id": "007", "Question": "who won the race", "context": "then Mira won"}, page(9, [OTHER])]
    data = write_lines(tmp_path / "lines", records)
    run(run_answer, model=stack, input_file=data)
    printed = capsys.readouterr().out
    assert [(row["id"], row["answer"]) for row in map(json.loads, printed.splitlines())] == [
        (PAGES[0]["example_id"], "Mira"),
        ("007", "Mira"),
        (9, ""),
    ]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data.read_bytes() + b"{oops"))))
    with pytest.raises(InputError, match="standard input, line 4"):
        run(run_answer, model=stack)
    assert capsys.readouterr().out == printed


def test_revision_and_token_reach_the_hub(tiny_model, monkeypatch):
    from transformers import AutoConfig

    asked, original = [], AutoConfig.from_pretrained
    monkeypatch.setattr(
        AutoConfig, "from_pretrained", lambda name, **options: asked.append(options) or original(name, **options)
    )
    Reader(tiny_model(), revision="v2", token="secret")
    assert (asked[0]["revision"], asked[0]["token"]) == ("v2", "secret")


def test_runs_stored_in_format_3_still_answer_and_combine(tmp_path):
    stored = ROOT / "tests/stored/format_3"
    kept = load(stored / "ensemble/predict/tiny/nbest_predictions.json")["q3"][0]
    for model in (stored / "model", stored / "ensemble", stored.with_name("bundle_2")):
        reader = reader_of(model)
        assert reader("Who won?", "Mira won in Oslo 3")["answer"] == kept["text"]
        assert reader.members[0].window_settings.max_query_length == 8
    run(run_ensemble, experts=stored / "model", output_dir=tmp_path / "ensemble")
    run(run_quesbelm, readers=stored / "reader", output_dir=tmp_path / "stack")
    for name in ("ensemble", "stack"):
        again, before = (load(folder / name / "run.json") for folder in (tmp_path, stored))
        assert again["marks"] == before["marks"]
        assert as_stored(again["scores"][name]) == pytest.approx(before["scores"][name])
    kept = load(stored / "stack/predict/tiny/predictions.json")["predictions"][0]
    assert reader_of(stored / "stack")(PAGES[0])["prediction"]["long_answer"] == kept["long_answer"]


def test_runs_stored_in_format_4_still_answer_combine_and_know_a_near_copy(tmp_path):
    stored = ROOT / "tests/stored/format_4"
    kept = load(stored / "ensemble/predict/tiny/predictions.json")["q3"]
    assert kept and reader_of(stored / "ensemble")("Who won?", "Mira won in Oslo 3")["answer"] == kept
    run(run_ensemble, experts=stored / "model", output_dir=tmp_path / "ensemble")
    run(run_quesbelm, readers=stored / "reader", output_dir=tmp_path / "stack")
    for name in ("ensemble", "stack"):
        again, before = (load(folder / name / "run.json") for folder in (tmp_path, stored))
        assert again["marks"] == before["marks"]
        assert again["scores"][name] == pytest.approx(before["scores"][name])
    # Of its five passages, one was trained on, and one is a near copy of another that was.
    assert load(tmp_path / "ensemble/predict_results.json")["predict_samples_held_out"] == 3


@pytest.mark.parametrize("name", ["format_1/ensemble", "format_1/stack", "format_2/routed", "format_2/stack"])
def test_an_old_ensemble_is_summarized_also_without_its_members(name, tmp_path, capsys):
    stored = ROOT / "tests/stored" / name
    run(run_ensemble, summarize=[stored, shutil.copytree(stored, tmp_path / "alone")])
    assert "± 0.00" in capsys.readouterr().out
