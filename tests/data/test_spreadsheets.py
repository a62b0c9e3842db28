"""Tables and annotation tools' exports, as people really save them, and the limits on input."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from helpers import ROOT, flat, page, write_lines

from utils import limits
from utils.data.examples import Example
from utils.data.fields import parse_columns
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.data.splits import DataArguments, read_splits
from utils.errors import InputError
from utils.pages.formats import parse_page

ROWS = [
    ["id", "question", "context", "answer", "answer_start"],
    ["007", "Where; or when, then?", 'He said "go",\nand went to Zürich.', "Zürich", "26"],
    ["NA", "Which code?", "It is null or NA.", "null", ""],
    ["1e5", "Which agent?", "Agent 007 won.", "007", "6"],
]
EXPECTED = [
    Example("007", ROWS[1][1], ROWS[1][2], ("Zürich",), ((26, 32),)),
    Example("NA", ROWS[2][1], ROWS[2][2], ("null",), ((6, 10),)),
    Example("1e5", ROWS[3][1], ROWS[3][2], ("007",), ((6, 9),)),
]
ARRANGEMENTS = {
    "clean": ROWS,
    "blank rows": [[], ROWS[0], [""] * 5, *ROWS[1:], [" "], []],
    "a title": [["[Draft] Our questions, March"], [], *ROWS],
    "other case and spaces": [["ID", " Question", "CONTEXT ", "Answer", "Answer Start"], *ROWS[1:]],
    "reversed, with an index": [["" if n == 0 else str(n), *row[::-1]] for n, row in enumerate(ROWS)],
    "joined files": [*ROWS[:2], ROWS[0], *ROWS[2:]],
}
SAVINGS = {
    "utf-8": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def as_text(rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def as_workbook(*sheets, formats=()):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for cell, shape in dict(formats).items():
        sheet[cell].number_format = shape
    book.save(buffer)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_content(content, *columns, name="data.json", **options):  # The extension misleads.
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_questions(Source("data", tmp_path / name, parse_columns(columns)), **options)[0].examples

    return read_content


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_every_way_to_save_a_table_gives_the_same_questions(read, arrangement):
    rows = ARRANGEMENTS[arrangement]
    for delimiter in ",;\t":
        for name, save in SAVINGS.items():
            assert read(save(as_text(rows, delimiter))) == EXPECTED, (delimiter, name)
    assert read(as_workbook([["Notes"]], rows)) == EXPECTED


@pytest.mark.parametrize("export", ["to_csv", "to_parquet", "to_json"])
def test_what_datasets_exports(read, export):
    answers = {"text": ["Mira", "Mira's team"], "answer_start": [0, 0]}
    buffer = io.BytesIO()
    getattr(Dataset.from_list([flat(context="Mira's team won.") | {"answers": answers}]), export)(buffer)
    assert read(buffer.getvalue()) == [
        Example("q1", "Who won?", "Mira's team won.", ("Mira", "Mira's team"), ((0, 4), (0, 11)))
    ]


def test_flat_parquet_and_lists_in_cells(read):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]), buffer)
    assert read(buffer.getvalue()) == EXPECTED
    rows = [
        ["question", "context", "answers"],
        ["?", "a b", "['a' 'b']"],
        ["?", "See [1].", "[1]"],
        ["?", "a", "[exit()]"],
    ]
    assert [example.answers for example in read(as_text(rows))] == [("a", "b"), ("[1]",), ("[exit()]",)]


def test_columns_are_mapped_and_ids_and_offsets_are_found(read):
    record = {"Frage": "Wer?", "Text": "ignored", "Absatz": "Ja, Mira.", "Antwort": "Mira"}
    expected = [Example("data-1", "Wer?", "Ja, Mira.", ("Mira",), ((4, 8),))]
    for content in (as_text([record, record.values()], ";"), json.dumps(record)):
        assert read(content, "question=frage", "context=Absatz", "answer=Antwort") == expected
        with pytest.raises(InputError, match="--columns question=NAME"):
            read(content)


def test_unquoted_tabs_spaced_commas_and_a_very_long_cell(read):
    assert read('question\tcontext\tanswer\nWho?\t"Go," said Mira.\tMira\n')[0].context == '"Go," said Mira.'
    assert read('question, context, answer\nWho?, "Go, Mira", Mira\n')[0].context == "Go, Mira"
    assert read(as_text([ROWS[0], ["1", "Who?", "so " * 500_000 + "Mira", "Mira", ""]]))[0].spans == (
        (1_500_000, 1_500_004),
    )


def test_a_workbooks_numbers_are_read_as_they_are_shown(read):
    rows = [ROWS[0], [7, "When?", "In 1923, 15% of 1,000.", 1923, 3], [8, "?", "15%", 0.15], [9, "?", "1,000.0", 1000]]
    found = read(as_workbook(rows, formats={"A2": "000", "D3": "0%", "D4": "#,##0.0"}))
    assert [(each.id, *each.answers) for each in found] == [("007", "1923"), ("8", "15%"), ("9", "1,000.0")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_text(ROWS)[:70], "line 2: a quoted cell is not closed"),
        (as_text(ROWS, "\t")[:72], "line 2: a quoted cell is not closed"),
        (as_text(ROWS)[:-12], "line 5: 3 cells, and the header has 5"),
        ("question,context,answer\nWho?,Go, Mira,Mira\n", "line 2: 4 cells.*Put quotes"),
        ("question,context,Context\na,b,c\n", "both `context` and `Context`"),
        ("question,context\n", "holds no questions"),
        ("question,context,is_impossible\na,b,perhaps\n", "line 2: `is_impossible` must be true or false"),
        ("question,context,answer\nWho?,Mira,Mira\nWhy?,So,\n", "line 3: the answer is missing.*--blank_answers"),
        ("Just some prose.", "neither JSON nor a table"),
        (as_workbook(ROWS)[:-30], "no whole xlsx"),
        (as_workbook(ROWS, ROWS), "questions on the sheets"),
        (as_workbook([ROWS[0], ["1", "?", "May 5", datetime.date(2020, 5, 5)]]), "row 2: .*turned the answers into"),
        (as_workbook([ROWS[0], [-5269403993925950076, "?", "a", "a"]]), "row 2: .*turned the id into"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "workbook",
)
def test_a_bad_table_is_named(read, content, message):
    with pytest.raises(InputError, match=f"data.json.*{message}"):
        read(content)


def test_a_blank_answer_is_what_the_flag_says(tmp_path):
    (tmp_path / "t.csv").write_text("question,context,answer\nWho?,Mira,Mira\nWhy?,So,\n")

    def splits(meaning):
        data = DataArguments([str(tmp_path / "t.csv")], test_file=[str(tmp_path / "t.csv")], blank_answers=meaning)
        found = read_splits(data, {"train", "predict"})
        return [(each.name, len(each), each.labelled, each.may_abstain) for each in found["train"] + found["predict"]]

    assert splits("unanswerable") == [("t", 2, True, True)] * 2
    assert splits("unlabelled") == [("t", 1, True, False)] * 2 + [("t-unlabelled", 1, False, False)]


def task(text, *annotations, key="annotations"):
    guess = [{"result": [{"value": {"start": 0, "end": 1}}]}]
    return {"id": 5, "data": {"text": text, "question": "Who?"}, key: list(annotations), "predictions": guess}


def marked(start, end, text=None, **flags):
    return {
        "result": [{"value": {"choices": ["easy"]}}, {"value": {"start": start, "end": end, "text": text}}],
        **flags,
    }


def test_label_studio(read):
    text = "🙂🙂🙂🙂 ab x ab\ncd"
    tasks = {
        ((5, 7),): task(text, marked(9, 11, "ab"), marked(12, 13, "x", was_cancelled=True)),  # In UTF-16 units.
        ((8, 9),): task(text, marked(8, 9, "x"), key="completions"),
        ((10, 15),): task(text, marked(14, 19, "ab\\ncd")),
    }
    for spans, record in tasks.items():
        (example,) = read(json.dumps([record]))
        assert (example.id, example.context, example.spans) == ("5", text, spans)
    with pytest.raises(InputError, match="record 2: the answer is missing"):
        read(json.dumps([task("ab", marked(0, 2)), task("ab", marked(0, 2, was_cancelled=True)) | {"id": 6}]))
    with pytest.raises(InputError, match="only a link"):
        read(json.dumps([task("https://example.org/text.txt", marked(0, 2))]))


def test_haystack(read):
    answer = {"answer_id": 1, "document_id": 2, "question_id": 3, "text": "Mira", "answer_start": 0, "answer_end": 4}
    qa = {"question": "Who?", "id": 3, "answers": [answer | {"answer_category": None}], "is_impossible": False}
    export = {"data": [{"paragraphs": [{"qas": [qa], "context": "Mira won.", "document_id": 2}]}]}
    assert read(json.dumps(export)) == [Example("3", "Who?", "Mira won.", ("Mira",), ((0, 4),))]


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (lambda size: json.dumps(flat(question="?" * size)), 10_000, "question has 10,001 characters"),
        (lambda size: json.dumps(flat(context="Mira".ljust(size))), 20_000_000, "context has 20,000,001 characters"),
        (lambda size: json.dumps(flat())[:-1] + f', "x": {"[" * (size - 1)}{"]" * (size - 1)}}}', 100, "100 deep"),
    ],
)
def test_a_limit_is_allowed_and_one_more_is_not(read, make, limit, message):
    assert len(read(make(limit))) == 1
    with pytest.raises(InputError, match=message):
        read(make(limit + 1))


def test_the_limit_on_candidates():
    record = page(1, ["<P> a </P>"], 0)
    assert len(
        parse_page(record | {"long_answer_candidates": record["long_answer_candidates"] * 100_000}, "").candidates
    )
    with pytest.raises(InputError, match="100,001 candidates"):
        parse_page(record | {"long_answer_candidates": record["long_answer_candidates"] * 100_001}, "")


def test_one_long_line_is_allowed_only_as_a_whole_file(read, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 200)
    long, short = json.dumps(flat(context="Mira" + "é" * 60), ensure_ascii=False), json.dumps(flat("q2"))
    assert len(long) < 200 and len(read(long + "\n")) == 1
    for content, line in {f"{long}\n{short}": 1, f"{short}\n{long}": 2}.items():
        with pytest.raises(InputError, match=f"line {line}: longer than"):
            read(content)


@pytest.mark.skipif(sys.platform != "linux", reason="Caps the data segment as Linux does.")
@pytest.mark.parametrize(
    ("start", "message"),
    [(json.dumps(flat()) + '\n{"context": "', "line 2: longer than 256 MiB"), ('{\n"data":\n"', "more than 2 GiB")],
)
@pytest.mark.slow
def test_a_gzip_bomb_is_refused_under_a_cap_on_memory(tmp_path, start, message):
    (tmp_path / "bomb").write_bytes(gzip.compress(start.encode()) + gzip.compress(b"a" * 2**24) * 140)
    answers = write_lines(tmp_path / "answers", [{}])
    script = [sys.executable, ROOT / "run_ensemble.py", "--score", answers, "--gold", tmp_path / "bomb"]
    ended = subprocess.run(["sh", "-c", 'ulimit -d 1000000; exec "$@"', "sh", *script], capture_output=True, text=True)
    assert ended.returncode == 2 and message in ended.stderr and ended.stderr.count("\n") == 1
