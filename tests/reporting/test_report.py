"""The tables and report.html of both evaluation-only scripts. The page is opened in Chromium."""

import csv
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pypdfium2
import pytest
from helpers import SAMPLE, flat, load, run, write_lines

import run_ensemble
import run_quesbelm
from utils.data.normalization import normalize_answer
from utils.errors import InputError
from utils.reporting.findings import marked_segments
from utils.reporting.provenance import differing_flags

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> {{7*7}}"


@pytest.fixture
def open_report(browser):
    problems = []

    def open_page(folder):
        page = browser.new_page(offline=True)
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request))
        page.goto((folder / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    assert not problems


def spreadsheet(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return {(row["split"], row["measure"], row["dataset"], row["model"]): row for row in csv.DictReader(file)}


def test_every_row_is_what_a_run_of_its_own_gives(runs):
    experts = [runs / name for name in "abc"]
    run(run_ensemble, experts=experts, baseline=runs / "b", compare_methods=True, output_dir=runs / "all")
    run(run_ensemble, experts=experts[1:], output_dir=runs / "without a")
    for method in ("mixture", "weighted", "gate"):
        run(run_ensemble, experts=experts, method=method, output_dir=runs / method)
    rows, baseline = spreadsheet(runs / "all"), load(runs / "b/predict_results.json")["predict_f1"]
    for model in ("a", "mixture", "weighted", "gate", "without a"):
        own = load(runs / model / "predict_results.json")["predict_f1"]
        assert float(rows["predict", "F1", "stories", model]["score"]) == pytest.approx(own, abs=0.006)
        pooled = load(runs / model / "eval_results.json")["eval_exact_match"]
        assert float(rows["eval", "EM", "pooled", model]["score"]) == pytest.approx(pooled, abs=0.006)
    gate = rows["predict", "F1", "stories", "gate"]
    assert float(gate["gain"]) == pytest.approx(float(gate["score"]) - baseline, abs=0.011)
    assert "Cross-validated by context: weighted, gate, route, best." in (runs / "all/results.md").read_text(
        encoding="utf-8"
    )
    assert len(load(runs / "gate/ensemble.json")["gate"]) == 3


def test_nothing_is_fitted_on_the_test_files(runs, save_logits):
    for name, family in {"d": "distilbert", "e": "bert"}.items():
        save_logits(runs / name, family, test_file=SAMPLE / "train")
        save_logits(runs / f"only_{name}", family, do_predict=True)
    for out, names in {"one": "ab", "other": "de"}.items():
        run(run_ensemble, experts=[runs / name for name in names], method="gate", output_dir=runs / out)
    one, other = (load(runs / out / "ensemble.json") for out in ("one", "other"))
    assert one | {"members": 0} == other | {"members": 0} and one["temperature"] != 1
    with pytest.raises(InputError, match="fitted on validation files"):
        run(run_ensemble, experts=[runs / "only_d", runs / "only_e"], method="gate", output_dir=runs / "out")


def test_users_text_stays_text_and_the_list_can_be_filtered(save_logits, tmp_path, open_report, monkeypatch):
    monkeypatch.setattr("utils.reporting.findings.MOST_CASES", 60)
    records = [flat(f"q{n}", f"{n} {HOSTILE}", f"🙂 {'so ' * n}Mira won {HOSTILE}") for n in range(50)]
    name = "=1+$a^$ <b>東京"
    files = {"validation_file": write_lines(tmp_path / "plain", records[:9]), "test_file": f"{tmp_path}/data"}
    write_lines(tmp_path / "data" / name, records)
    experts = [save_logits(tmp_path / f"@{family}", family, **files) for family in ("bert", "roberta")]
    run(run_ensemble, experts=experts, output_dir=tmp_path / "out")
    assert ("predict", "F1", f"'{name}", "'@bert") in spreadsheet(tmp_path / "out")

    page = open_report(tmp_path / "out")
    assert page.title() == "out: report" and page.locator("th", has_text=name).count() >= 3
    assert "An evenly spaced" in page.inner_text("body") and page.locator("article").count() == 4
    page.select_option("#dataset", f"test: {name}")
    page.click("#more")
    page.click("#more")
    assert page.inner_text("#count") == "Showing 30 of 30."
    card = page.locator("article").last
    number = int(card.locator("h3").inner_text().split()[0])
    assert card.locator(".context").inner_text() == records[number]["context"]
    assert "".join(card.locator("mark.gold").all_inner_texts()) == "Mira"
    answer = load(tmp_path / "out/predict" / name / "predictions.json")[f"q{number}"]
    assert "".join(card.locator("mark.final").all_text_contents()) == answer
    page.fill("#search", f"q{number}")
    assert page.locator("article").count() == 1


def test_the_report_leads_with_its_finding_and_fits_a_phone(runs, save_logits, open_report):
    training = {"train_file": SAMPLE / "train/news.jsonl", "max_steps": 4, "eval_steps": 2, "logging_steps": 1}
    save_logits(runs / "trained", **training, do_train=True, do_eval=True, do_predict=True)
    names = ["trained", "b", "a"]
    run(run_ensemble, experts=[runs / name for name in names[:2]], baseline=runs / "a", output_dir=runs / "out")
    page = open_report(runs / "out")
    assert page.inner_text("h1") == (runs / "out/results.md").read_text(encoding="utf-8").splitlines()[0]
    text = page.inner_text("body")
    assert "trained on news: 4 steps of 16 windows" in text and "stories, 16 questions on 4 contexts" in text
    assert page.locator("table:visible").count() - page.locator("#analysis table").count() == 1
    captions = page.locator("figcaption:visible").all_inner_texts()
    assert [caption.split()[0] for caption in captions] == ["Test", "Training", "Validation", "How"]

    def is_wrong(model, record):
        answer = load(runs / model / "predict/stories/predictions.json")[record["id"]]
        return not set(normalize_answer(answer).split()) & set(normalize_answer(record["answers"]["text"][0]).split())

    records = map(json.loads, (SAMPLE / "unseen/stories.jsonl").read_text().splitlines())
    wrong = sum(all(is_wrong(model, record) for model in [*names, "out"]) for record in records)
    page.select_option("#dataset", "test: stories")
    page.select_option("#outcome", "all_wrong")
    assert wrong and page.inner_text("#count").endswith(f" of {wrong}.")
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_stacks_report(trained, tmp_path, open_report):
    readers = [trained / "bert", trained / "roberta"]
    flags = {"baseline": trained / "roberta", "long_threshold": 0, "short_threshold": 0.5}
    run(run_quesbelm, readers=readers, **flags, output_dir=tmp_path)
    rows, results = spreadsheet(tmp_path), load(tmp_path / "predict_results.json")
    assert results["predict_long_f1"] == pytest.approx(800 / 9)  # Four right, and one answer where there is none.
    row = rows["predict", "long F1", "pages", "stack"]
    assert (row["score"], row["gain"], row["gain_low"], row["gain_high"]) == ("88.89", "0.00", "0.00", "0.00")
    assert float(row["low"]) < 88 < float(row["high"]) and "(baseline)" in row["reference"]
    page = open_report(tmp_path)
    assert page.locator("figcaption", has_text="precision and recall").count() == 2
    assert page.locator("th", has_text="without bert").count() == 4


def test_the_papers_table_at_both_thresholds_under_the_users_name(trained, tmp_path):
    flags = {"readers": trained / "bert", "long_threshold": 0, "output_dir": tmp_path}
    with pytest.raises(InputError, match="another row"):
        run(run_quesbelm, **flags, name="first paragraph")
    run(run_quesbelm, **flags, name="Ours & co")
    rows = spreadsheet(tmp_path)
    # Four pages have a long answer, and all four are right. With no threshold a fifth is answered too.
    measures = [f"long {name}{best}" for best in ("", ", best threshold") for name in ("precision", "recall", "F1")]
    found = [rows["predict", measure, "pages", "Ours & co"] for measure in measures]
    assert [row["score"] for row in found] == ["80.00", "100.00", "88.89", "100.00", "100.00", "100.00"]
    assert found[-1]["fitted"] == "yes"
    for file, name in {"results.md": "Ours &amp; co", "results.tex": r"Ours \& co"}.items():
        fitted, best = (tmp_path / file).read_text("utf-8").split("Test pages: pages")[1:]
        figures = [re.findall(r"[\d.]+", table.split(name)[1])[:2] for table in (fitted, best)]
        assert figures == [["80.0", "100.0"], ["100.0", "100.0"]]


def test_a_long_context_is_shortened_between_words():
    [(shown, _)] = marked_segments("context " * 500, [])
    assert set(shown.split()) == {"context", "[…]"} and len(shown) < 610
    assert marked_segments("字" * 4000, []) == [(f"{'字' * 300} […] {'字' * 300}", "")]


def test_the_report_shows_the_flags_that_differ_and_compared_runs_answers(runs, open_report):
    for name, value in {"a": 1, "c": 2}.items():
        record = load(runs / name / "run.json")
        write_lines(runs / name / "run.json", [record | {"arguments": record["arguments"] | {"my_flag": value}}])
    run(run_ensemble, experts=runs / "a", baseline=runs / "b", compare=runs / "c", output_dir=runs / "out")
    page = open_report(runs / "out")
    rows = [row.split("\t") for row in page.locator("#flags tr").all_inner_texts()]
    assert [row[0] for row in rows] == ["flag", "--max_seq_length", "--model_name_or_path", "--my_flag"]
    assert (rows[0], rows[1][1:], rows[3][1:]) == (
        ["flag", "b (baseline)", "c", "a"],
        ["48", "64", "48"],
        ["", "2", "1"],
    )
    assert re.search(r"^(.*, )?c(, .*)?: ", page.locator("article ul").first.inner_text(), re.MULTILINE)


def test_a_run_that_did_not_train_shows_no_rate():
    flags = {"untouched": (False, 3e-6), "slow": (True, 1e-5), "fast": (True, 1e-4)}
    runs = {
        name: SimpleNamespace(own_flags={}, members=(), flags={"do_train": trained, "learning_rate": rate})
        for name, (trained, rate) in flags.items()
    }
    assert differing_flags(runs)[0].rows == [["flag", "slow", "fast"], ["--learning_rate", "1e-05", "0.0001"]]


def compiled(folder):
    if not shutil.which("pdflatex"):
        pytest.fail("No pdflatex on PATH.") if os.environ.get("CI") else pytest.skip("No pdflatex on PATH.")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "results.tex"], cwd=folder, check=True)
    assert b"Overfull \\hbox" not in (folder / "results.log").read_bytes()
    return " ".join(
        text
        for page in pypdfium2.PdfDocument(folder / "results.pdf")
        for text in page.get_textpage().get_text_range().split()
    )


def test_the_tables_compile_with_any_names_and_the_plots_are_files(runs, trained, open_report):
    odd = (runs / "a").rename(runs / "[x]_50%&$#{\\input}~^<Łé東>")
    run(run_ensemble, experts=[odd, runs / "c"], baseline=runs / "b", output_dir=runs / "out")
    text = compiled(runs / "out")
    assert (
        f"{load(runs / 'out/predict_results.json')['predict_f1']:.2f}" in text
        and "50%&$#{" in text
        and "[U+6771]" in text
    )
    run(run_quesbelm, readers=[trained / "bert", trained / "roberta"], output_dir=runs / "stack")
    assert "long F1" in compiled(runs / "stack")
    for folder, names in {
        "out": {"gains", "eval_f1", "predict_f1", "reliability"},
        "stack": {"predict_long_f1", "loss"},
    }.items():
        files = list((runs / folder / "plots").iterdir())
        assert names <= {file.stem for file in files} and all(len(pypdfium2.PdfDocument(file)) == 1 for file in files)
        assert {f"plots/{file.name}" for file in files} <= set(load(runs / folder / "run.json")["files"])

    run(
        run_quesbelm,
        summarize=[runs / "stack", shutil.copytree(runs / "stack", runs / "twin")],
        output_dir=runs / "pages",
    )
    assert "‡" in open_report(runs / "pages").inner_text("table") and "short F1" in compiled(runs / "pages")
    run(run_ensemble, summarize=runs / "out", output_dir=runs / "questions")
    assert "EM, mean" in compiled(runs / "questions") and odd.name in open_report(runs / "questions").inner_text(
        "table"
    )
