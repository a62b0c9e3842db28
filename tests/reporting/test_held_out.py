"""Scores that the questions flatter are marked, and the headline does without those questions."""

import csv
import json
import shutil

import pytest
from helpers import OTHER, SAMPLE, SMALL, flat, load, page, run, write_lines

import run_ensemble
import run_expert
import run_quesbelm
from utils.data.examples import context_folds
from utils.data.splits import DataArguments, read_splits
from utils.errors import InputError
from utils.postprocess.metrics import squad_v1
from utils.training.trainer import QuestionAnsweringTrainer

NAMES = "ann bob carl dan eve fred gus hal ian joe kim lee max ned otto pam ray sam tom val".split()  # noqa: SIM905
SEEN = [flat(name, context=f"{name} won in the rain", answer=name) for name in NAMES]
CLEAN = [flat(f"{name}2", context=f"then a man met {name}", answer=name) for name in NAMES]
TRAINED = SMALL | {"do_train": True, "max_steps": 20, "learning_rate": 2e-2, "dropout": 0}


def marks(folder, model="model"):
    return load(folder / "run.json")["marks"][model]


def spreadsheet(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return {(row["split"], row["measure"], row["model"]): row for row in csv.DictReader(file)}


def test_the_headline_is_of_the_questions_that_were_not_trained_on(tiny_model, tmp_path, capsys):
    respaced = [record | {"context": record["context"].upper() + " "} for record in SEEN]
    flags = SMALL | {"test_file": write_lines(tmp_path / "test", respaced + CLEAN), "do_predict": True}
    train = write_lines(tmp_path / "train", SEEN)
    run(run_expert, **flags | TRAINED, model_name_or_path=tiny_model(), train_file=train, output_dir=tmp_path / "leaky")
    run(run_expert, **flags, model_name_or_path=tiny_model(), output_dir=tmp_path / "base")
    assert "test: test, held out" in capsys.readouterr().out
    run(run_ensemble, experts=tmp_path / "leaky", baseline=tmp_path / "base", output_dir=tmp_path / "out")

    answers = load(tmp_path / "out/predict/test/predictions.json")
    clean, official = (
        squad_v1([answers[row["id"]] for row in rows], [row["answers"]["text"] for row in rows])["f1"]
        for rows in (CLEAN, SEEN + CLEAN)
    )
    assert official > clean + 20
    for results in (load(tmp_path / name / "predict_results.json") for name in ("leaky", "out")):
        assert [results[f"predict_{key}"] for key in ("f1", "f1_held_out", "samples_held_out")] == pytest.approx(
            [official, clean, 20]
        )
    assert capsys.readouterr().out.startswith(f"On 20 held-out test questions, ensemble scores {clean:.1f} F1.")
    assert (marks(tmp_path / "leaky")["predict"], marks(tmp_path / "base")["predict"]) == ("‡", "")
    rows = spreadsheet(tmp_path / "out")
    assert [rows["predict", measure, "ensemble"]["leaked"] for measure in ("F1", "F1, held out")] == ["yes", "no"]
    run(run_ensemble, summarize=tmp_path / "out")
    assert "‡ |" in capsys.readouterr().out


def test_few_shot_training_and_a_choice_of_checkpoint_have_their_own_marks(tiny_model, tmp_path, capsys):
    flags = TRAINED | {"model_name_or_path": tiny_model(), "train_file": write_lines(tmp_path / "news", SEEN)}
    flags |= {"max_steps": 4, "do_eval": True, "validation_file": write_lines(tmp_path / "tune", CLEAN)}
    run(run_expert, **flags, do_predict=True, test_file=SAMPLE / "validation/news.jsonl", output_dir=tmp_path / "a")
    assert marks(tmp_path / "a") == {"eval_tune": "§", "eval": "§", "predict_news": "†", "predict": "†"}
    run(run_expert, **flags, output_dir=tmp_path / "b")
    capsys.readouterr()
    run(run_ensemble, experts=tmp_path / "b", output_dir=tmp_path / "out")
    assert "This is no finding" in capsys.readouterr().out
    assert spreadsheet(tmp_path / "out")["eval", "F1", "ensemble"]["fitted"] == "yes"


def test_a_stopped_runs_checkpoint_knows_what_it_has_seen(tiny_model, tmp_path, monkeypatch):
    train = write_lines(tmp_path / "train", SEEN)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(QuestionAnsweringTrainer, "save_final_model", None)
        run(run_expert, **TRAINED, model_name_or_path=tiny_model(), train_file=train, output_dir=tmp_path / "stopped")
    flags = {"model_name_or_path": tmp_path / "stopped/checkpoint-20", "test_file": f"other={train}"}
    run(run_expert, **SMALL, **flags, output_dir=tmp_path / "out")
    assert marks(tmp_path / "out")["predict"] == "‡"
    shutil.rmtree(tmp_path / "stopped")
    run(run_ensemble, experts=tmp_path / "out", output_dir=tmp_path / "report")
    assert marks(tmp_path / "report", "ensemble")["predict"] == "‡"


def test_passages_that_differ_by_spacing_stay_on_one_side(tmp_path):
    twins = SEEN + [record | {"id": f"{record['id']}_", "context": record["context"] + " "} for record in SEEN]
    data = DataArguments(train_file=[str(write_lines(tmp_path / "train", twins))], validation_split=0.25)
    splits = read_splits(data, {"train", "eval"})
    kept, held = ({example.context.strip() for example in splits[split][0].examples} for split in ("train", "eval"))
    assert (len(kept), len(held), kept & held) == (15, 5, set())
    folds = context_folds([record["context"] for record in twins])
    assert folds[:20] == folds[20:]


def test_every_way_of_stacking_is_cross_validated(tiny_model, tmp_path):
    """Each page's answer is given or withheld at the threshold that is best on the other folds."""
    parts = [[f"<P> {name} {'won ' * (number % 5)}</P>", OTHER] for number, name in enumerate(NAMES)]
    pages = [page(number, part, None if number % 3 else 0) for number, part in enumerate(parts)]
    data = write_lines(tmp_path / "pages", pages)
    run(run_expert, **SMALL, model_name_or_path=tiny_model(), validation_file=data, output_dir=tmp_path / "reader")
    run(run_quesbelm, readers=tmp_path / "reader", output_dir=tmp_path / "stack")
    given = load(tmp_path / "stack/eval/pages/predictions.json")["predictions"]
    scores, fold = [row["long_answer_score"] for row in given], context_folds(list(map(str, range(20))))
    right = [number % 3 == 0 and row["long_answer"]["start_token"] == 3 for number, row in enumerate(given)]

    def f1(numbers, cut_of):
        answered = [number for number in numbers if scores[number] >= cut_of(number)]
        return 200 * sum(right[number] for number in answered) / (len(answered) + sum(n % 3 == 0 for n in numbers))

    def cut_without(number):
        others = [other for other in range(20) if fold[other] != fold[number]]
        return max(sorted((scores[other] for other in others), reverse=True), key=lambda cut: f1(others, lambda _: cut))

    for name in ("reader", "stack"):
        results = load(tmp_path / name / "eval_results.json")
        assert results["eval_long_f1"] == pytest.approx(f1(range(20), cut_without))
        assert results["eval_long_f1"] < results["eval_long_best_f1"]


def test_runs_that_scored_other_questions_are_not_averaged(save_logits, tmp_path):
    for name, records in {"a": SEEN, "b": [row | {"question": "Who lost?"} for row in SEEN]}.items():
        save_logits(tmp_path / name, test_file=write_lines(tmp_path / "test", records))
        run(run_ensemble, experts=tmp_path / name, output_dir=tmp_path / f"{name}_report")
    for ending in ("", "_report"):
        with pytest.raises(InputError, match="different questions in predict/test"):
            run(run_ensemble, summarize=[tmp_path / f"{name}{ending}" for name in "ab"])


def test_users_text_is_no_formula_and_no_markup(save_logits, tmp_path):
    hidden = [{"id": name, "question": "Sum?", "context": "="} for name in ("-5269", "=HYPERLINK(1)")]
    files = [write_lines(tmp_path / "hidden", hidden), write_lines(tmp_path / "<i>![a](b)", SEEN)]
    member = save_logits(tmp_path / "=a<svg onload=x>", test_file=files)
    assert (member / "predict/submission.csv").read_text() == "Id,Predicted\n-5269,'=\n'=HYPERLINK(1),'=\n"
    run(
        run_ensemble,
        experts=[member, save_logits(tmp_path / "b", "bert", test_file=files)],
        output_dir=tmp_path / "out",
    )
    for text in ((folder / "results.md").read_text(encoding="utf-8") for folder in (member, tmp_path / "out")):
        assert "<" not in text and "![" not in text and "=a&lt;svg onload=x>" in text


@pytest.mark.parametrize(
    ("context", "gold", "answer", "rule", "f1"),
    [
        ("米拉在北京赢得了比赛", "北京", "在北京", "zh", 80),
        ("ミラは東京で勝ちました", "東京", "東京で", "ja", 80),
        ("มิราชนะการแข่งขัน", "ชนะ", "ชนะก", "characters", 600 / 7),
        ("Mira won the race in Beijing (北京) in the rain.", "Beijing", "in Beijing", None, 200 / 3),
    ],
)
def test_the_script_chooses_the_rules_and_the_results_name_them(tmp_path, capsys, context, gold, answer, rule, f1):
    files = {"gold": write_lines(tmp_path / "gold", [flat(context=context, answer=gold)])}
    files["score"] = write_lines(tmp_path / "answers", [{"q1": answer}])
    run(run_ensemble, **files)
    figures = json.loads(capsys.readouterr().out)
    assert (figures["f1"], figures.get("language")) == (pytest.approx(f1), rule)
    run(run_ensemble, **files, language="squad")
    assert json.loads(capsys.readouterr().out)["f1"] == (0 if rule else pytest.approx(f1))


def test_a_stage_names_the_rules_too(save_logits, tmp_path):
    out = save_logits(
        tmp_path / "out", test_file=write_lines(tmp_path / "zh", [flat(context="米拉赢了", answer="米拉")])
    )
    assert load(out / "predict_results.json")["predict_zh_language"] == "zh"
    assert "zh by those for zh" in (out / "results.md").read_text(encoding="utf-8")
