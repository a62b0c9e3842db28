"""`ask` with the real reader and ranker: in Python, as a command, over HTTP and in a browser."""

import json
import re
import threading
from pathlib import Path

import openpyxl
import pytest
import uvicorn
from helpers import SMALL, free_port, load, request, run

import run_expert
from utils import DocumentIndex, InputError, Reader
from utils.commands import ask
from utils.commands.reader_flags import ReaderArguments
from utils.search.cascade import DEFAULT_READER
from utils.serving.http_routes import Service

HOSTILE = "<img src=x onerror=\"document.title='run'\">"
PUMP = f"""# Pump manual

## Care

😀 `{HOSTILE}` Check it every week. The pump is oiled **every week**, by the porter.

## Frost

The pump must be drained before a frost. It cannot run with ice inside.
"""
OILED = "How often is the pump oiled?"


@pytest.fixture(scope="module")
def reader():
    return Reader(DEFAULT_READER, precision="fp32")


@pytest.fixture
def folder(tmp_path, reader, monkeypatch):
    monkeypatch.setattr(ReaderArguments, "load", lambda arguments: reader)
    (folder := tmp_path / "docs").mkdir()
    (folder / "pump.md").write_text(PUMP, encoding="utf-8")
    (folder / "kettle.txt").write_text("The kettle holds two litres.")
    return folder


def test_a_passage_with_its_source_and_its_short_answer(reader, folder):
    first, *others = reader.ask(OILED, folder)
    assert (first["document"], first["headings"]) == (str(folder / "pump.md"), ["Pump manual", "Care"])
    assert PUMP[first["start"] - 8 : first["end"]] == "oiled **every week" and first["answer"] == "every week"
    assert PUMP[first["long_start"] : first["long_end"]].endswith("by the porter.")
    assert first["long_answer"][: first["answer_at"]].endswith("oiled ")
    assert first["long_score"] > 0.9 and not any(other["answer"] for other in others)
    assert reader.search(OILED, folder)[0].items() < first.items()


def test_a_yes_or_no_question_gets_the_sentence(reader, folder):
    found = reader.ask("Must the pump be drained in a frost?", folder, handle_impossible_answer=False)
    assert found[0]["answer"] == "The pump must be drained before a frost."


def test_headings_tell_like_passages_apart(reader):
    folder = Path(__file__).with_name("faults") / "search_title_context"
    assert reader.ask("What is the tank capacity of the Osprey?", folder)[0]["answer"] == "55 litres"


def test_the_command_marks_the_answer_or_says_that_nothing_is_relevant(reader, folder, capsys):
    run(ask, documents=folder, question=OILED)
    printed = capsys.readouterr().out
    assert "pump.md > Pump manual > Care" in printed and "oiled [[every week]]" in printed
    run(ask, documents=folder, question="Who painted the Mona Lisa?")
    assert re.match(r"Nothing in the documents .* The nearest passages:\n\n1\. ", capsys.readouterr().out)
    run(ask, documents=folder, question=OILED, json=True, exclude="*.md")
    assert [Path(found["document"]).name for found in json.loads(capsys.readouterr().out)] == ["kettle.txt"]
    (folder / "list.csv").write_text(f"Question\nSay, how much does the kettle hold?\n{OILED}\n")
    run(ask, documents=folder, input_file=folder / "list.csv")
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(row["id"], row["answers"][0]["answer"]) for row in lines] == [
        ("list-1", "two litres"),
        ("list-2", "every week"),
    ]


def test_scores_a_report_and_a_file_that_tunes_the_reader(folder, tiny_model, tmp_path, capsys, monkeypatch, browser):
    for number in range(30):
        (folder / f"{number}.txt").write_text(
            f"The pump number {number} is oiled by hand." if number < 6 else f"Line {number}."
        )
    (tmp_path / "asked.csv").write_text(
        "id;Question;Answer;Document\n"
        "right;How much does the kettle hold?;two litres;kettle.txt\n"
        "reading;How much does the kettle hold? <img src=x>;The kettle;\n"
        "retrieval;What does the boiler take?;two litres;docs/kettle.txt\n"
        "ranking;How is a pump oiled by hand?;with ice inside;pump.md\n"
    )
    flags = {"documents": folder, "input_file": tmp_path / "asked.csv"}
    run(ask, **flags, output_dir=(out := folder / "scored"))
    results = load(out / "predict_results.json")
    assert [results[f"predict_lost_at_{step}"] for step in ("retrieval", "ranking", "reading")] == [1, 1, 1]
    assert (results["predict_exact_match"], results["predict_answer_shown"]) == (25, 50)
    page = browser.new_page(offline=True)
    page.goto((out / "report.html").as_uri())
    assert page.locator("#retrieval summary").all_inner_texts() == ["What does the boiler take?"]
    assert "<img" in page.inner_text("#reading summary") and not page.locator("img").count()

    records = [json.loads(line) for line in (out / "train.jsonl").read_text().splitlines()]
    assert [record["is_impossible"] for record in records if record["id"].startswith("ranking")] == [False, True, True]
    words = capsys.readouterr().out.splitlines()[-1].split()[2:]
    assert not any(Path(name).is_relative_to(out) for name in DocumentIndex(folder))
    run(run_expert, *words, **SMALL, model_name_or_path=tiny_model())
    assert load(f"{out}_reader/run.json")["abstains"]
    monkeypatch.setattr(ReaderArguments, "load", lambda arguments: Reader(arguments.model, reranker="none"))
    run(ask, **flags, model=f"{out}_reader", output_dir=tmp_path / "again")
    assert "was trained on the passages of 2" in capsys.readouterr().out


def test_a_spreadsheet_of_the_questions_is_not_searched(folder, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    book.active.append(["Who painted the pump?", "Orla Venn"])
    book.save(folder / "questions.xlsx")
    run(ask, documents=folder, input_file=folder / "questions.xlsx", output_dir=tmp_path / "out")
    assert load(tmp_path / "out/predict_results.json")["predict_answer_shown"] == 0


def test_mistakes(folder, tmp_path):
    files = {
        "has no answers": "question\nWho?",
        "a column named question": "Who?,Mira",
        "not among those searched": "question,answer,document\nWho?,Mira,pump",
        "--blank_answers": "question,answer\nWho?,Mira\nWhy?,",
    }
    for message, text in files.items():
        (tmp_path / "a.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            run(ask, documents=folder, input_file=tmp_path / "a.csv", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_page_by_keyboard_on_a_phone(reader, folder, browser):
    port, service = free_port(), Service(reader, reader.index(folder), None, 10_000, 4)
    server = uvicorn.Server(uvicorn.Config(service.application(), port=port, log_level="error", lifespan="off"))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    while not server.started:
        thread.join(0.05)
    page, asked = browser.new_page(viewport={"width": 320, "height": 600}), []
    page.on("request", lambda sent: asked.append(sent.url))

    def status_after(question):
        page.fill("input", question)
        page.keyboard.press("Enter")
        page.locator("#status", has_not_text="Searching").wait_for()
        return page.inner_text("#status")

    try:
        page.goto(f"http://127.0.0.1:{port}/")
        assert page.evaluate("document.activeElement.id") == "question"
        assert "may answer this" in status_after(OILED)
        assert page.inner_text("li .source") == "pump.md › Pump manual › Care"
        assert page.evaluate("document.querySelector('mark').previousSibling.data").endswith("oiled ")
        assert page.inner_text("mark") == "every week" and HOSTILE in page.inner_text("li")
        assert not page.locator("img").count() and page.evaluate("document.documentElement.scrollWidth") <= 320
        assert "nearest passages" in status_after("Who painted the Mona Lisa?")
        assert "blank" in status_after(" ")
        for path, method in [("/", "GET"), ("/ask", "POST")]:
            for headers in [{"Host": "example.org"}, {"Origin": "https://example.org"}]:
                assert request(port, path, {"question": OILED}, method, headers=headers)[0] == 403
    finally:
        server.should_exit = True
        thread.join()
    assert "did not answer" in status_after(OILED)
    assert {url.removeprefix(f"http://127.0.0.1:{port}") for url in asked} == {"/", "/ask"}


def test_a_reader_may_answer_from_a_passage_that_the_ranker_doubts(reader):
    (found,) = reader.search(
        "Who services the dehumidifier?", Path(__file__).with_name("faults") / "search_soft_hyphen"
    )
    assert found["answer"] == "Orla Venn"
