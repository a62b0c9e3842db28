"""Input that cannot be read rightly is refused, and what can be is read whole."""

import pytest
from helpers import ROOT, SAMPLE, SMALL, flat, load, run, write_lines
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModel, AutoModelForQuestionAnswering, AutoModelForSequenceClassification

import run_expert
from utils import InputError, Reader, pipeline
from utils.data.examples import AnswerType, Example
from utils.models.loaded_runs import LoadedRun, Runtime, load_ranker
from utils.models.model_flags import WindowArguments
from utils.models.windows import Windower
from utils.storage.logits import answer_log_odds
from utils.storage.saved_run import SavedRun


@pytest.mark.parametrize(("length", "overlap"), [(384, 128), (512, 368), (24, 10)])
def test_a_question_of_half_a_window_is_read_whole_and_so_is_its_context(tokenizer_of, length, overlap):
    tokenizer, question = tokenizer_of("bert"), "so " * (length // 2 - 1) + "oil"
    windower = Windower(tokenizer, WindowArguments(length, overlap))
    rows = list(windower.windows([Example("q", question, "pump " * 900)], [0]))
    assert all(row["input_ids"][: length // 2 + 2] == tokenizer(question).input_ids for row in rows)
    assert max(row["length"] for row in rows) == length
    assert {start for row in rows for start in row["offsets"][::2]} == set(range(0, 4500, 5))


def test_past_that_reader_refuses_and_a_stage_counts(tiny_model, save_logits, tmp_path, capsys):
    reader = Reader(tiny_model())
    reader("so " * 192, "Mira won.")
    with pytest.raises(InputError, match=r"193 tokens.* room for 192"):
        reader("so " * 193, "Mira won.")
    with pytest.raises(InputError, match="too long"):
        reader.search("so " * 193, {"notes": "Mira won."})
    assert "answer" in reader("so " * 193, "Mira won.", max_question_len=64)
    out = save_logits(
        tmp_path / "out", test_file=write_lines(tmp_path / "wordy", [flat(question="so " * 25), flat("q2")])
    )
    assert load(out / "run.json")["questions_cut"] == {"predict/wordy": 1} and "too long" in capsys.readouterr().out


@pytest.mark.parametrize("stored", ["format_1/model", "format_2/routed", "bundle_1"])
def test_stored_runs_no_longer_cut_at_64(stored):
    assert Reader(ROOT / "tests/stored" / stored).members[0].window_settings.max_query_length is None


def test_a_model_without_a_trained_head_is_refused(tiny_model, tiny_tokenizer, tmp_path):
    bare, adapter = tmp_path / "bare", tmp_path / "adapter"
    AutoModel.from_pretrained(tiny_model()).save_pretrained(bare)
    tiny_tokenizer("distilbert").save_pretrained(bare)
    get_peft_model(
        AutoModelForQuestionAnswering.from_pretrained(bare), LoraConfig(target_modules=["q_lin"])
    ).save_pretrained(adapter)
    for use in (
        lambda: Reader(bare),
        lambda: Reader(adapter),
        lambda: pipeline("question-answering", model=bare),
        lambda: run(
            run_expert, **SMALL, model_name_or_path=bare, test_file=SAMPLE / "unseen", output_dir=tmp_path / "out"
        ),
    ):
        with pytest.raises(InputError, match="not trained for question answering: it lacks qa_outputs"):
            use()


def test_pefts_wrapper_for_question_answering_keeps_the_token_types(tiny_model, tmp_path):
    config = LoraConfig(task_type="QUESTION_ANS", target_modules=["query"], init_lora_weights=False)
    get_peft_model(AutoModelForQuestionAnswering.from_pretrained(tiny_model("albert")), config).save_pretrained(
        tmp_path
    )
    runtime, example = Runtime.choose("cpu", "fp32"), Example("q", "Who won?", "Then Mira won.")
    shared, merged = (
        LoadedRun(SavedRun.open(tmp_path), runtime, bases=bases).logits([example]).rows[0] for bases in ({}, None)
    )
    assert shared.logits == pytest.approx(merged.logits, abs=1e-5)


def test_a_reranker_gets_the_token_types(tiny_model, tokenizer_of, tmp_path):
    config = AutoConfig.from_pretrained(tiny_model("albert"), num_labels=1, initializer_range=0.5)
    model, tokenizer = AutoModelForSequenceClassification.from_config(config).eval(), tokenizer_of("albert")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = model(
        **tokenizer("Who won?", "Mira won.", return_token_type_ids=True, return_tensors="pt")
    ).logits.item()
    candidate = Example("", "Who won?", "Mira won.", answer_type=AnswerType.NONE)
    (row,) = load_ranker(str(tmp_path), "cpu", "fp32", {}).logits([candidate]).rows
    assert answer_log_odds(row) == pytest.approx(expected, abs=1e-6)
