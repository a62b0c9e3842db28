"""Real checkpoints against plain calls of them, and the families that need care."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import ENCODERS, ROOT, SMALL, flat, load, run, write_lines
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer, PreTrainedTokenizerFast

import run_expert
from utils import Reader
from utils.data.examples import Example
from utils.errors import InputError
from utils.models.families import freeze_lowest, longest_window
from utils.models.model_flags import WindowArguments
from utils.models.windows import Windower
from utils.storage.logits import read_logits
from utils.training import losses

QUESTION, CONTEXT = "Who won the race?", "After a long climb, Mira won the race in Bergen."
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def plain_logits(folder, token_types):
    """(context tokens, 2), from the tokenizer's own pair encoding."""
    encoded = AutoTokenizer.from_pretrained(folder)(
        QUESTION, CONTEXT, return_token_type_ids=token_types, return_tensors="pt"
    )
    with torch.no_grad():
        output = AutoModelForQuestionAnswering.from_pretrained(folder)(**encoded)
    in_context = [part == 1 for part in encoded.sequence_ids()]
    return torch.stack([output.start_logits[0], output.end_logits[0]], dim=1)[in_context].numpy()


def our_logits(folder):
    return Reader(folder, precision="fp32").members[0].logits([Example("q", QUESTION, CONTEXT)]).rows[0].logits


@pytest.fixture
def training(tiny_model, tmp_path):
    data = write_lines(tmp_path / "race.jsonl", [flat("q", QUESTION, CONTEXT), flat("short")])
    flags = {"model_name_or_path": tiny_model(), "train_file": data, "do_train": True, "max_steps": 2}
    return SMALL | flags | {"output_dir": tmp_path / "out"}


@pytest.mark.parametrize("family", ["distilbert", "bert", "albert"])
@pytest.mark.slow
def test_a_real_checkpoint_gives_the_logits_of_a_plain_call(family, training):
    out = training["output_dir"]
    training |= {"model_name_or_path": ENCODERS[family], "test_file": training["train_file"], "max_steps": 1}
    run(run_expert, **training, do_predict=True, save_strategy="no")
    expected = plain_logits(out, token_types=family != "distilbert")
    np.testing.assert_allclose(read_logits(out / "predict/race/logits.parquet").rows[0].logits, expected, atol=1e-4)
    np.testing.assert_allclose(our_logits(out), expected, atol=1e-4)
    shutil.rmtree(out)


def test_the_best_checkpoint_keeps_layer_norms_with_old_names(training, tiny_model, tmp_path):
    start, out = shutil.copytree(tiny_model("bert"), tmp_path / "old"), training["output_dir"]
    weights = load_file(start / "model.safetensors")
    renamed = {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in weights.items()}
    save_file(renamed, start / "model.safetensors", {"format": "pt"})
    training |= {"model_name_or_path": start, "validation_file": training["train_file"], "learning_rate": 1e-2}
    training["keep_checkpoints"] = True
    run(run_expert, **training, do_eval=True, eval_steps=1, metric_for_best_model="loss", greater_is_better="true")
    state = load(out / "trainer_state.json")
    logged = [entry["eval_loss"] for entry in state["log_history"] if "eval_loss" in entry]
    assert state["best_global_step"] == 1 and logged[0] > logged[1]
    kept, best = (
        AutoModelForQuestionAnswering.from_pretrained(path).state_dict() for path in (out, out / "checkpoint-1")
    )
    torch.testing.assert_close(kept, best, rtol=0, atol=0)


def test_eval_loss_is_the_stock_models_loss(training):
    out = training["output_dir"]
    data = write_lines(out.with_name("one.jsonl"), [flat("q", QUESTION, CONTEXT)])
    run(run_expert, **training, validation_file=data, do_eval=True, eval_steps=2)
    encoded = AutoTokenizer.from_pretrained(out)(QUESTION, CONTEXT, return_tensors="pt", return_token_type_ids=False)
    gold = torch.tensor([encoded.char_to_token(CONTEXT.index("Mira"), sequence_index=1)])
    expected = AutoModelForQuestionAnswering.from_pretrained(out)(**encoded, start_positions=gold, end_positions=gold)
    (logged,) = (
        entry["eval_loss"] for entry in load(out / "trainer_state.json")["log_history"] if "eval_loss" in entry
    )
    assert logged == pytest.approx(expected.loss.item(), abs=1e-5)


def test_albert_from_the_first_release_and_its_heirs_get_no_token_types(training, tiny_model, tmp_path):
    old = shutil.copytree(tiny_model("albert"), tmp_path / "old")
    np.testing.assert_allclose(our_logits(old), plain_logits(old, token_types=True), atol=1e-6)
    shutil.copy(ROOT / "tests/stored/format_1/model/run.json", old)
    record = load(old / "run.json")
    record["arguments"] |= {"max_seq_length": 64, "doc_stride": 16}
    (old / "run.json").write_text(json.dumps(record))
    run(run_expert, **training | {"model_name_or_path": old})
    for folder in (old, training["output_dir"]):
        np.testing.assert_allclose(our_logits(folder), plain_logits(folder, token_types=False), atol=1e-6)
        assert not np.allclose(our_logits(folder), plain_logits(folder, token_types=True), atol=1e-4)


def test_nothing_that_is_not_finite_is_saved_or_loaded(training, tiny_model, tmp_path):
    with pytest.raises(InputError, match="--learning_rate"):
        run(run_expert, **training | {"max_steps": 40}, learning_rate=3e5, save_strategy="no")
    assert not list(training["output_dir"].rglob("*.safetensors"))
    broken = shutil.copytree(tiny_model(), tmp_path / "broken")
    weights = load_file(broken / "model.safetensors")
    weights["qa_outputs.bias"][0] = torch.nan
    save_file(weights, broken / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="not finite"):
        run(run_expert, model_name_or_path=tiny_model(), average_with=broken, output_dir=tmp_path / "mean")


def test_label_smoothing_in_a_loss_stays_finite(training, monkeypatch):
    def smoothed(logits, window):
        return torch.nn.functional.cross_entropy(logits.start, window["start_position"], label_smoothing=0.1)

    monkeypatch.setitem(losses.QUESTION_LOSSES, "smoothed", smoothed)
    run(run_expert, **training, loss="smoothed")
    assert 1 < load(training["output_dir"] / "train_results.json")["train_loss"] < 5


def tiny(model_type, **settings):
    return AutoModelForQuestionAnswering.from_config(AutoConfig.for_model(model_type, **TINY, **settings))


def saved_with_tokenizer(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("model_type", "settings"), [("deberta-v2", {"relative_attention": True}), ("mpnet", {}), ("electra", {})]
)
def test_only_the_upper_layers_and_the_head_are_left_to_train(model_type, settings):
    freeze_lowest(model := tiny(model_type, **settings), 1)
    for name, weight in model.named_parameters():
        assert weight.requires_grad == ("layer.1." in name or name.startswith("qa_outputs")), name


def test_the_longest_window_is_the_models_own(tokenizer_of, tmp_path):
    assert longest_window(AutoConfig.for_model("deberta-v2", position_biased_input=False)) is None
    folder = saved_with_tokenizer(tiny("bert", max_position_embeddings=128), tokenizer_of("bert"), tmp_path)
    found = Reader(folder)(QUESTION, CONTEXT * 40, handle_impossible_answer=False)
    assert found["answer"] and found["answer"] == (CONTEXT * 40)[found["start"] : found["end"]]


def test_big_birds_logits_do_not_depend_on_padding(tokenizer_of, tmp_path):
    model = tiny("big_bird", block_size=4, num_random_blocks=1, sep_token_id=102)
    member = Reader(saved_with_tokenizer(model, tokenizer_of("bert"), tmp_path), precision="fp32").members[0]
    short, long = Example("a", QUESTION, CONTEXT * 4), Example("b", QUESTION, CONTEXT * 6)
    np.testing.assert_allclose(
        member.logits([short, long]).rows[0].logits, member.logits([short]).rows[0].logits, atol=1e-5
    )


def test_gradient_checkpointing_is_refused_by_family(training, tokenizer_of, tmp_path):
    folder = saved_with_tokenizer(tiny("mpnet"), tokenizer_of("bert"), tmp_path / "mpnet")
    with pytest.raises(InputError, match="mpnet models cannot do --activation_checkpointing"):
        run(run_expert, **training | {"model_name_or_path": folder}, gradient_checkpointing=True)


def test_a_tokenizer_like_xlnets_gets_the_context_first_and_no_special_token_from_text():
    pieces = ["<unk>", "<sep>", "<cls>", "▁who", "▁mira", "▁", *"<sep>"]
    backend = Tokenizer(models.Unigram([(piece, -float(number)) for number, piece in enumerate(pieces)], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(
        "$A <sep> <cls>", "$A:0 <sep>:0 $B:1 <sep>:1 <cls>:2", [("<sep>", 1), ("<cls>", 2)]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, sep_token="<sep>", cls_token="<cls>", padding_side="left"
    )
    cut = Windower(tokenizer, WindowArguments()).cut(
        [Example("a", "who", "mira"), Example("b", "who", "<sep>")], [0, 1]
    )
    plain = tokenizer("mira", "who", return_token_type_ids=True)
    assert (cut["input_ids"][0], cut["token_type_ids"][0]) == (plain.input_ids, plain.token_type_ids)
    assert cut["input_ids"][1].count(tokenizer.sep_token_id) == 2


def test_a_label_inside_an_unknown_token_is_reported(training, tiny_model, caplog):
    caplog.set_level("INFO", "qa_experts")
    training |= {
        "model_name_or_path": tiny_model("albert"),
        "train_file": ROOT / "tests/data/faults/unknown_token_label.jsonl",
    }
    run(run_expert, **training, dry_run=True)
    assert "1 answers start or end inside an unknown token" in caplog.text


def test_an_int8_reader_can_be_pickled(tiny_model):
    reader = Reader(tiny_model(), precision="int8")
    assert pickle.loads(pickle.dumps(reader))(QUESTION, CONTEXT) == reader(QUESTION, CONTEXT)
