"""`ask` with the real reader and ranker: in Python, as a command, over HTTP and in a browser."""

import csv
import json
import re
from pathlib import Path

import openpyxl
import pytest
from helpers import SMALL, load, run

import run_expert
from utils import DocumentIndex, InputError, Reader
from utils.commands import ask
from utils.commands.reader_flags import ReaderArguments
from utils.commands.terminal import show_passages

from .conftest import OILED, PUMP

pytestmark = pytest.mark.slow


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
    assert re.search(r"Nothing in the documents .* The nearest passages:\n\n1\. ", capsys.readouterr().out)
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
    assert page.locator("#retrieval .question").all_inner_texts() == ["What does the boiler take?"]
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


def test_an_answer_to_another_question_does_not_stand_out(reader):
    documents = {"leave.md": "# Leave\n\nMaternity leave is 26 weeks. Tell your manager early."}
    (right,), (wrong,) = (reader.ask(f"How long is {kind} leave?", documents) for kind in ("maternity", "paternity"))
    assert (right["answer"], right["stands_out"], right["missing_words"]) == ("26 weeks", True, [])
    assert (wrong["stands_out"], wrong["unknown_words"], wrong["missing_words"]) == (False, *[["paternity"]] * 2)
    printed = show_passages([wrong])
    assert 'No document has the word "paternity".' in printed and "Answer:" not in printed


def test_a_tables_value_comes_from_the_row_that_the_question_names(reader):
    fares = {"Skerry": "7 crowns", "Holm": "11 crowns", "Ansa": "9 crowns"}
    rows = "".join(f"| {route} | {20 + n} crowns | {fare} |\n" for n, (route, fare) in enumerate(fares.items()))
    source = f"# Fares\n\n| Route | Adult | Child |\n|--|--|--|\n{rows}"
    for route, fare in fares.items():
        (found,) = reader.ask(f"What is the child fare to {route}?", {"fares.md": source})
        assert found["answer"] == source[found["start"] : found["end"]] == fare and found["stands_out"]
        assert all(name in found["long_answer"] for name in fares)
    assert not reader.ask("What is the child fare?", {"fares.md": source})[0]["stands_out"]


def test_a_question_of_how_to_do_something_gets_its_sentences_and_no_few_words(reader):
    documents = {"pump.md": "# The pump\n\nYou stop the pump with the red button. Then close the valve."}
    (what,), (how,) = (reader.ask(text, documents) for text in ("What stops the pump?", "How do I stop the pump?"))
    assert what["stands_out"] and "red button" in how["answer"] and not how["stands_out"]
    assert how["sentence"] == "You stop the pump with the red button. Then close the valve."


def test_a_reader_that_always_answers_or_knows_only_english_claims_nothing(reader, folder):
    found = reader.ask("Who painted the Mona Lisa?", folder, handle_impossible_answer=False)
    assert found[0]["answer"] and show_passages(found).count("Nothing in the documents") == 1
    german = {"pumpe.txt": "Die Pumpe wird jede Woche vom Hausmeister geölt. Der Kessel fasst zwei Liter."}
    (found,) = reader.ask("Wie oft wird die Pumpe geölt?", german)
    assert not found["stands_out"] and found["sentence"].startswith("Die Pumpe wird jede Woche")


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_steps_stay_together(reader, name):
    steps = "1. Close the valve.\n2. Open the drain plug.\n3. Wait an hour."
    text = f"The pump is green.\n\nTo drain the pump:\n\n{steps}\n\nThe kettle is red."
    (found,) = reader.ask("How do I drain the pump?", {name: text})
    assert "Close the valve." in found["sentence"] and found["sentence"].endswith("Wait an hour.")
    assert (
        found["long_answer"][found["sentence_at"] :].startswith(found["sentence"]) and "green" not in found["sentence"]
    )


def test_the_report_believes_no_wrong_number_and_blames_no_search_for_a_reworded_answer(folder, tmp_path, capsys):
    (folder / "shop.txt").write_text("The shop closes at 19:00. Baking takes two hours. Dogs must wait outside.")
    (folder / "blame.html").write_text("<p>Use git-blame to see who last changed each line of a file.")
    (folder / "blame.txt").write_text("Other words.")
    (tmp_path / "asked.csv").write_text(
        "question,answer,document\nHow long does baking take?,six hours,\nWhen does the shop close?,7pm,shop.txt\n"
        "Are dogs allowed?,No,\nWhat shows who last changed each line?,git blame,blame.txt\n"
    )
    (tmp_path / "out_reader").mkdir()
    run(ask, documents=folder, input_file=tmp_path / "asked.csv", output_dir=tmp_path / "out")
    results, printed = load(tmp_path / "out/predict_results.json"), capsys.readouterr().out
    assert (results["predict_unstated"], results["predict_lost_at_retrieval"]) == (3, 0)
    assert results["predict_first_document"] == 100 and {"predict_shown_f1", "predict_bm25_f1"} < set(results)
    first = json.loads((tmp_path / "out/train.jsonl").read_text().splitlines()[0])
    assert first["answers"]["text"] == ["git-blame"] and printed.endswith("out_reader_2\n")
    assert '<mark class="given sentence">two hours</mark>' in (tmp_path / "out/report.html").read_text()


def test_a_reader_may_answer_from_a_passage_that_the_ranker_doubts(reader):
    (found,) = reader.search(
        "Who services the dehumidifier?", Path(__file__).with_name("faults") / "search_soft_hyphen"
    )
    assert found["answer"] == "Orla Venn"


def test_the_report_sorts_answers_as_their_owner_would(folder, tmp_path, browser):
    faults, book = Path(__file__).with_name("faults"), openpyxl.Workbook()
    with (faults / "office_questions.csv").open(newline="") as file:
        for row in csv.reader(file):
            book.active.append(row)
    book.active.append(["How do I switch the child lock on?", "Hold the Eco and Timer buttons together"])
    book.active.append(["What is the price of the impeller?", 86])
    book.active["B10"].number_format = '"£"#,##0.00'
    book.active.append(["Who runs the IT helpdesk?", "Dr Priya Raman"])
    book.save(tmp_path / "asked.xlsx")
    run(ask, documents=faults / "office", input_file=tmp_path / "asked.xlsx", output_dir=tmp_path / "out")
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "out/report.html").as_uri())
    wrong, right = (page.locator(f"#{name} summary").all_inner_texts() for name in ("reading", "right"))
    assert len(wrong) == 3 and re.search(r"Expected: Thursday mornings\s+Given: Monday mornings", wrong[0])
    assert len(right) == 6 and re.search(r"Expected: 48\s+Given: £48", right[1]) and "Given: Child lock To" in right[4]
    assert "Priya" in page.inner_text("#partly") and "dishwasher.pdf, page 3" in page.text_content("#right")
    results = load(tmp_path / "out/predict_results.json")
    assert [results[f"predict_{name}"] for name in ("right", "partly_right", "wrong")] == [6, 1, 3]
