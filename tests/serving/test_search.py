"""One question over a folder of documents."""

import gzip
import json
import os
import shutil

import pytest
import torch
from helpers import run, write_pdf
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import run_answer
from utils import DocumentIndex, InputError, Reader
from utils.documents import document_index
from utils.documents.document_files import read_document

READER, RERANKER = "deepset/tinyroberta-squad2", "cross-encoder/ms-marco-MiniLM-L6-v2"
KETTLE = "The kettle must be descaled every six weeks. Its café model holds two litres."
PUMP = "<html><head><title>x</title></head><nav>Home</nav><p>The pump was built by <b>Hale &amp; Sons</b> in Leeds.</p>"


@pytest.fixture(scope="module")
def reader():
    return Reader(READER, precision="fp32")


@pytest.fixture(scope="module")
def manuals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manuals")
    (folder / "more/.git").mkdir(parents=True)
    (folder / "more/.git/HEAD").write_text("The kettle must be descaled every day.")
    (folder / "kettle.txt").write_text(KETTLE, encoding="utf-8")
    (folder / "contents.md").write_text("Contents")
    (folder / "more/lamp.MD").write_text("# Lamp\n\nThe lamp takes a bulb of 40 watts.\n")
    (folder / "more/pump.html").write_text(PUMP)
    write_pdf(folder / "boiler.pdf", [["Boiler manual"], None, ["The boiler's warranty lasts", "for seven years."]])
    return folder


@pytest.fixture
def folder(manuals, tmp_path):
    return shutil.copytree(manuals, tmp_path / "manuals")


@pytest.mark.slow
def test_each_kind_of_file_gives_its_answer_and_its_place(reader, manuals):
    (text,) = reader.search("How often must the kettle be descaled?", manuals)
    assert text["document"] == str(manuals / "kettle.txt") and set(text) == {
        "answer",
        "score",
        "document",
        "start",
        "end",
    }
    assert KETTLE[text["start"] : text["end"]] == text["answer"] == "every six weeks"
    (markdown,) = reader.search("What bulb does the lamp take?", str(manuals))
    assert (
        "40 watts" in markdown["answer"] == (manuals / "more/lamp.MD").read_text()[markdown["start"] : markdown["end"]]
    )
    (html,) = reader.search("Who built the pump?", [manuals / "more", manuals / "more/pump.html"])
    assert html["answer"] == "Hale & Sons" and PUMP[html["start"] : html["end"]] == "Hale &amp; Sons"
    (pdf,) = reader.search("How long does the boiler's warranty last?", manuals)
    assert (pdf["answer"], pdf["page"]) == ("seven years", 3)


@pytest.mark.slow
def test_scores_compare_across_passages_and_no_answer_gives_nothing(reader):
    documents, question = {"contents": "Contents", "kettle": KETTLE}, "How often must the kettle be descaled?"
    assert reader(question, "Contents")["score"] > 0.5
    found = reader.search(question, documents, top_k=20, handle_impossible_answer=False)
    scores = [each["score"] for each in found]
    assert found[0]["document"] == "kettle" and scores == sorted(scores, reverse=True) and sum(scores) <= 1
    assert [each["score"] < 0.01 for each in found if each["document"] == "contents"] == [True]
    assert reader.search(question, documents)[0]["score"] == pytest.approx(scores[0])
    assert reader.search("Who painted the Mona Lisa?", documents) == reader.search("Who?", {}) == []


@pytest.mark.slow
def test_one_passage_scores_as_the_same_context_does(reader):
    question = "How many litres does the café model hold?"
    (found,) = reader.search(question, {"kettle": KETTLE})
    assert found == pytest.approx(reader(question, KETTLE, handle_impossible_answer=True) | {"document": "kettle"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "gzip"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    saved = f"Kettle\r\n\r\n{KETTLE}"
    (tmp_path / "a.txt").write_bytes(gzip.compress(saved.encode()) if encoding == "gzip" else saved.encode(encoding))
    assert read_document(tmp_path / "a.txt").text == f"Kettle\n\n{KETTLE}"


def test_what_cannot_be_read_is_named_once_and_passed_over(folder, caplog):
    (folder / "cut.pdf").write_bytes((folder / "boiler.pdf").read_bytes()[:300])
    write_pdf(folder / "scan.pdf", [None])
    (folder / "binary.txt").write_bytes(b"ab\0\0\0\1cd")
    (folder / "empty.md").write_text("")
    (folder / "letter.docx").write_bytes(b"PK")
    (folder / "gone.txt").symlink_to(folder / "nowhere")
    os.mkfifo(folder / "pipe.txt")
    index = DocumentIndex(folder)
    index.best("kettle", 1)
    assert len(index) == 5 and "no text layer" in caplog.text and "more/.git" in caplog.text
    for name in ("cut.pdf", "scan.pdf", "binary.txt", "empty.md", "letter.docx", "gone.txt", "pipe.txt"):
        assert caplog.text.count(f"/{name}") == 1, name


def test_the_index_is_built_once_and_follows_the_files(folder, monkeypatch):
    read, index = [], DocumentIndex(folder)
    monkeypatch.setattr(document_index, "read_document", lambda path, _: read.append(path.name) or read_document(path))
    with monkeypatch.context() as patch:
        patch.setattr(document_index, "cut_sections", None)
        cached = DocumentIndex(folder)
        for word in ("pump", "boiler"):
            assert cached.best(word, 1)[0][1:] == index.best(word, 1)[0][1:]
    html, pdf = str(folder / "more/pump.html"), str(folder / "boiler.pdf")
    assert not read and (cached[html].places.runs == index[html].places.runs).all() and cached[pdf] == index[pdf]

    before = (folder / "kettle.txt").stat()
    (folder / "kettle.txt").write_text(KETTLE.replace("six", "ten"), encoding="utf-8")
    os.utime(folder / "kettle.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "more/pump.html").unlink()
    (folder / "fan.txt").write_text("The fan has three blades.")
    assert "ten weeks" in index.best("kettle", 1)[0].text and "blades" in index.best("fan", 1)[0].text
    assert index.best("pump", 1) == [] and read == ["fan.txt", "kettle.txt"]


def test_a_damaged_or_unwritable_cache_costs_only_time(folder, tmp_path, caplog):
    DocumentIndex(folder, cache_dir=tmp_path / "cache")
    for file in (files := sorted((tmp_path / "cache").glob("*/*.parquet"))):
        file.write_bytes(file.read_bytes()[:20])
        assert "kettle" in DocumentIndex(folder, cache_dir=tmp_path / "cache").best("kettle", 1)[0].text
    assert files and len(DocumentIndex(folder, cache_dir=folder / "kettle.txt")) == 5 and "not kept" in caplog.text


@pytest.mark.slow
def test_the_reranker_chooses_what_the_cross_encoder_itself_would(tiny_model):
    question = "How much water does the kettle hold?"
    texts = {
        "words": "Hold the door, much like the band Water Kettle.",
        "answer": "Our kettle has a capacity of two litres.",
        "c": "A fan.",
    }
    with torch.no_grad():
        inputs = AutoTokenizer.from_pretrained(RERANKER)(
            [question] * 3, list(texts.values()), padding=True, return_tensors="pt"
        )
        best = list(texts)[AutoModelForSequenceClassification.from_pretrained(RERANKER)(**inputs).logits.argmax()]
    options = {"max_windows": 1, "handle_impossible_answer": False}
    assert Reader(tiny_model(), reranker="none").search(question, texts, **options)[0]["document"] == "words" != best
    assert Reader(tiny_model(), reranker=RERANKER).search(question, texts, **options)[0]["document"] == best
    with pytest.raises(InputError, match="no cross-encoder"):
        Reader(tiny_model(), reranker=str(tiny_model()))


def test_a_stack_searches_too(trained):
    text = "rain fell\n\nthen Mira won"
    (found,) = Reader(trained / "bert").search("who won the race", {"a": f"\n\n{text}"}, handle_impossible_answer=False)
    direct = Reader(trained / "bert")("who won the race", text, handle_impossible_answer=False)
    assert (found["document"], found["answer"], found["long_start"]) == (
        "a",
        direct["answer"],
        direct["long_start"] + 2,
    )


@pytest.mark.slow
def test_the_script(reader, manuals, capsys):
    flags = {"model": READER, "documents": manuals, "precision": "fp32"}
    run(run_answer, **flags, question="Who built the pump?", json=True, top_k=2)
    assert json.loads(capsys.readouterr().out) == reader.search("Who built the pump?", manuals, 2)
    run(run_answer, **flags, question="How long does the boiler's warranty last?")
    printed = capsys.readouterr().out
    assert f"in {manuals}/boiler.pdf, page 3" in printed and "lasts for [[seven years]]" in printed
    run(run_answer, **flags, question="Who painted the Mona Lisa?", json=True)
    assert capsys.readouterr().out == "[]\n"


def test_mistakes_show_before_a_model_is_loaded(manuals, tmp_path):
    asked = {"model": "./missing", "question": "Who?"}
    with pytest.raises(InputError, match="no such file or folder"):
        run(run_answer, **asked, documents=tmp_path / "nothing")
    for words in ([manuals], [manuals / "boiler.pdf"], ["a.txt", "--context_file", "b.txt"]):
        with pytest.raises(InputError, match=r"run_answer.py --model ./missing --question 'Who\?' --documents \S"):
            run(run_answer, "--context_file", *words, **asked)
    with pytest.raises(InputError, match=r"no text, Markdown, HTML, PDF, .* document"):
        DocumentIndex(tmp_path)
    with pytest.raises(InputError, match="no such file or folder"):
        DocumentIndex("A text in place of a path. " * 30)
