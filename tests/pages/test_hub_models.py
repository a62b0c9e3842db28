"""Hub models on pages without training, beside plain calls of them; and the paper's whole-page baseline."""

import itertools
import shutil

import pytest
import torch
from helpers import OTHER, PAGES, SMALL, load, page, run, write_lines
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification, AutoTokenizer

import run_expert
import run_quesbelm
from utils.data.examples import AnswerType, Example
from utils.errors import InputError
from utils.pages.formats import read_predictions
from utils.pages.probabilities import type_probabilities
from utils.pages.reader_logits import ReaderLogits
from utils.pages.stack import Stack
from utils.serving.reader import Reader
from utils.storage.logits import read_logits
from utils.storage.member_runs import open_compared

pytestmark = pytest.mark.slow

RANKER, READER = "cross-encoder/ms-marco-MiniLM-L6-v2", "deepset/tinyroberta-squad2"
QUESTION, TEXTS = "who won the race", ["Mira won the race in June .", "Rain fell all day ."]


def untrained(model, folder):
    data = write_lines(folder / "pages.jsonl", [page(1, [f"<P> {text} </P>" for text in TEXTS], 0, ["Mira"])])
    run(run_expert, **SMALL, model_name_or_path=model, test_file=data, output_dir=folder / "run")
    return Reader(folder / "run", precision="fp32")


def chances(reader):
    examples = [Example("", QUESTION, text, answer_type=AnswerType.NONE) for text in TEXTS]
    return [1 - type_probabilities(row)[AnswerType.NONE] for row in reader.members[0].logits(examples).rows]


@torch.no_grad()
def test_a_cross_encoder_ranks_by_its_own_score(tmp_path):
    inputs = AutoTokenizer.from_pretrained(RANKER)([QUESTION] * 2, TEXTS, padding=True, return_tensors="pt")
    plain = AutoModelForSequenceClassification.from_pretrained(RANKER)(**inputs).logits[:, 0].sigmoid()
    assert chances(untrained(RANKER, tmp_path)) == pytest.approx(plain.tolist(), rel=1e-3)


def test_a_squad_2_model_reads_with_its_own_no_answer_score(tmp_path):
    tokenizer, model, plain = (
        AutoTokenizer.from_pretrained(READER),
        AutoModelForQuestionAnswering.from_pretrained(READER),
        [],
    )
    for text in TEXTS:
        output = model(**tokenizer(QUESTION, text, return_tensors="pt"))
        scores = (output.start_logits[0, :, None] + output.end_logits[0]).detach()
        best = max(scores[pair] for pair in itertools.combinations_with_replacement(range(1, len(scores)), 2))
        plain.append(((best - scores[0, 0]) / 2).sigmoid().item())
    reader = untrained(READER, tmp_path)
    assert chances(reader) == pytest.approx(plain, rel=1e-3)
    assert reader(question=QUESTION, context="\n\n".join(TEXTS[::-1]))["answer"] == "Mira"


def test_training_a_ranker_starts_from_its_own_scores(tmp_path):
    before = chances(untrained(RANKER, tmp_path))
    flags = {"train_file": tmp_path / "pages.jsonl", "learning_rate": 0, "max_steps": 1, "save_strategy": "no"}
    run(run_expert, "--do_train", **SMALL, **flags, model_name_or_path=RANKER, output_dir=tmp_path / "trained")
    assert chances(Reader(tmp_path / "trained", precision="fp32")) == pytest.approx(before, rel=1e-4)


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    long = page(7, [*[OTHER] * 30, "<Ul> <Li> then Mira won </Li> </Ul>"], 30, ["Mira"])
    data = write_lines(folder / "pages.jsonl", [PAGES[0], long, PAGES[4], PAGES[5]])
    flags = SMALL | {"train_file": data, "validation_file": data, "dropout": 0, "empty_window_rate": 1}
    flags |= {
        "max_steps": 50,
        "learning_rate": 2e-2,
        "eval_strategy": "no",
        "save_strategy": "no",
        "page_input": "whole",
    }
    run(
        run_expert, "--do_train", "--do_eval", **flags, model_name_or_path=tiny_model("bert"), output_dir=folder / "run"
    )
    return folder


def test_the_whole_page_baseline_answers_with_the_top_level_candidate_around_its_best_span(whole):
    results = load(whole / "run/eval_results.json")
    assert (results["eval_long_best_f1"], results["eval_short_best_f1"]) == (100, 100)
    row = read_logits(whole / "run/eval/pages/logits.parquet").rows[1]
    assert len(row.sizes) > 1
    margins = row.logits - row.null_logits.repeat(row.sizes, axis=0)
    saved = load(whole / "run/eval/pages/predictions.json")["predictions"][1]
    assert saved["long_answer_score"] == pytest.approx(torch.tensor(margins.max(axis=0).sum() / 4).sigmoid().item())
    answer = Reader(whole / "run")(QUESTION, "rain fell\n\nthen Mira won", handle_impossible_answer=False)
    assert (answer["answer"], answer["long_answer"]) == ("Mira", "then Mira won")


def test_it_is_a_row_beside_a_stack_and_the_first_paragraph(whole, trained, tmp_path):
    flags = SMALL | {"validation_file": whole / "pages.jsonl"}
    run(run_expert, **flags, model_name_or_path=trained / "bert", output_dir=tmp_path / "reader")
    compared = shutil.copytree(whole / "run", tmp_path / "whole")
    run(run_quesbelm, readers=tmp_path / "reader", compare=compared, output_dir=tmp_path / "stack")
    tables = (tmp_path / "stack/results.md").read_text()
    assert all(f"| {name} " in tables for name in ("first paragraph", "whole", "reader", "stack"))
    # A compared run is streamed, and only its answers are kept. Its own stage had all its logits at hand.
    own, row = load(compared / "eval_results.json"), load(tmp_path / "stack/run.json")["scores"]["whole"]
    assert {key: row[key] for key in row.keys() & own.keys()}.items() <= own.items() and row["eval_long_best_f1"] == 100
    stack = Stack.load(tmp_path / "stack")
    (kept,) = stack.predict_run(ReaderLogits.read([tmp_path / "reader"]), open_compared(compared, "pages")).answered[
        "eval"
    ]
    assert kept.answers == list(read_predictions(compared / "eval/pages/predictions.json").values())
    assert not any(candidate.context for each in kept.pages for candidate in each.candidates)
    with pytest.raises(InputError, match="whole pages"):
        run(run_quesbelm, readers=[tmp_path / "reader", compared], output_dir=tmp_path / "mixed")
    with pytest.raises(InputError, match="was not trained for --page_input whole"):
        run(run_expert, **flags, model_name_or_path=trained / "bert", page_input="whole", output_dir=tmp_path / "bad")
