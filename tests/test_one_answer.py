"""A score is what the user gets: a stage, `Reader`, a bundle and the server give the same answers with no flags."""

import json
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from helpers import PAGES, SAMPLE, SMALL, flat, load, request, run, write_lines

import run_answer
import run_ensemble
import run_expert
import run_quesbelm
from utils import Reader
from utils.commands import export
from utils.commands.serve import _bound_socket
from utils.documents.http_routes import Service

MIXED = [
    flat(str(i), context=f"Mira won race {i} in {'the ' * i}end.", answer=None if i % 4 else "Mira") for i in range(12)
]
ANSWERABLE = [flat(str(i), context=f"Mira lost game {i} at {'a ' * i}start.") for i in range(12)]


@contextmanager
def serving(model):
    with _bound_socket("127.0.0.1", 0) as listener:
        service = Service(Reader(model), None, None, 10**6, 4)
        server = uvicorn.Server(uvicorn.Config(service.application(), log_level="error", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield lambda question, context: request(
                listener.getsockname()[1], "/", {"question": question, "context": context}
            )[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def abstaining(save_logits, tmp_path_factory):
    """Only the validation file has questions without an answer."""
    folder = tmp_path_factory.mktemp("abstaining")
    files = {"validation_file": write_lines(folder / "v2", MIXED), "test_file": write_lines(folder / "v1", ANSWERABLE)}
    members = [save_logits(folder / family, family, **files) for family in ("distilbert", "bert")]
    run(run_ensemble, experts=members, output_dir=folder / "ensemble")
    return folder


@pytest.mark.parametrize("name", ["bert", "ensemble"])
@pytest.mark.slow
def test_a_model_and_an_ensemble_answer_as_they_were_scored(abstaining, name, tmp_path, capsys):
    scored = list(load(abstaining / name / "predict/v1/predictions.json").values())
    assert "" in scored
    run(run_answer, model=abstaining / name, input_file=abstaining / "v1", precision="fp32")
    assert [json.loads(line)["answer"] for line in capsys.readouterr().out.splitlines()] == scored
    run(export, model=abstaining / name, output_dir=tmp_path)
    assert [result["answer"] for result in Reader(tmp_path)(ANSWERABLE)] == scored
    with serving(tmp_path) as ask:
        assert [ask(record["question"], record["context"])["answer"] for record in ANSWERABLE] == scored


@pytest.mark.slow
def test_a_stack_answers_as_it_was_scored(trained, tmp_path):
    run(run_quesbelm, readers=trained / "bert", output_dir=tmp_path / "stack")
    rows = dict(line.split(",") for line in (tmp_path / "stack/predict/submission.csv").read_text().splitlines())
    # A threshold is one validation page's very score, which rounding may put on either side.
    cuts, given = (
        load(tmp_path / "stack/ensemble.json"),
        load(tmp_path / "stack/predict/hidden/predictions.json")["predictions"],
    )
    pages = [
        page
        for page, row in zip(PAGES, given, strict=True)
        if row["long_answer_score"] != cuts["long_threshold"] and row["short_answers_score"] != cuts["short_threshold"]
    ]
    scored = [[bool(rows[f"{page['example_id']}_{kind}"]) for kind in ("long", "short")] for page in pages]
    assert [True, True] in scored and [False, False] in scored
    run(export, model=tmp_path / "stack", output_dir=tmp_path / "bundle")
    stack, text = Reader(tmp_path / "stack", precision="fp32"), "rain fell\n\nthen Mira won"
    for reader in (stack, Reader(tmp_path / "bundle")):
        assert [[bool(result["long_answer"]), bool(result["answer"])] for result in reader(pages)] == scored
    with serving(tmp_path / "bundle") as ask:
        assert ask("who won the race", text) == pytest.approx(stack("who won the race", text), abs=1e-4)


def test_the_test_files_labels_decide_nothing(save_logits, tmp_path, capsys):
    files = {"validation_file": write_lines(tmp_path / "v1", ANSWERABLE), "null_score_diff_threshold": -100}
    out = save_logits(tmp_path / "out", **files, test_file=write_lines(tmp_path / "v2", MIXED))
    assert all(load(out / "predict/v2/predictions.json").values()) and all(row["answer"] for row in Reader(out)(MIXED))
    assert load(out / "predict_results.json")["predict_v2_NoAns_total"] == 9
    assert "The run always answers" in capsys.readouterr().out


def test_a_model_from_elsewhere_may_abstain_and_a_run_on_test_files_alone_follows_its_model(
    tiny_model, tmp_path, capsys
):
    flags = SMALL | {"test_file": write_lines(tmp_path / "v1", ANSWERABLE), "null_score_diff_threshold": -100}

    def answers(name, model, **changes):
        run(run_expert, **flags | changes, model_name_or_path=model, output_dir=tmp_path / name)
        scored = list(load(tmp_path / name / "predict/v1/predictions.json").values())
        assert [result["answer"] for result in Reader(tmp_path / name, precision="fp32")(ANSWERABLE)] == scored
        assert bool(Reader(tmp_path / name).search("Who lost?", {"notes": "Mira lost."})) == all(scored)
        return scored

    assert Reader(tiny_model()).combiner.abstains and not any(answers("untouched", tiny_model()))
    assert all(answers("told", tiny_model(), handle_impossible_answer="false"))
    training = {"train_file": SAMPLE / "train/news.jsonl", "do_train": True, "do_predict": True, "max_steps": 1}
    assert all(answers("tuned", tiny_model(), **training)) and all(answers("heir", tmp_path / "tuned"))
    assert load(tmp_path / "tuned/run.json")["abstains"] is False
    assert "It always answers" in (tmp_path / "tuned/README.md").read_text()
    assert '"is_impossible": true' in capsys.readouterr().out


def test_each_row_of_a_report_abstains_as_its_own_run_does(save_logits, tmp_path):
    never = save_logits(tmp_path / "never")
    free = save_logits(tmp_path / "free", version_2_with_negative=True)
    run(run_ensemble, experts=never, baseline=free, null_score_diff_threshold=-100, output_dir=tmp_path / "out")
    scores = load(tmp_path / "out/run.json")["scores"]
    assert scores["free (baseline)"]["eval_f1"] == 0 < scores["ensemble"]["eval_f1"]
