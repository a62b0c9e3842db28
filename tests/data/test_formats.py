import gzip
import json

import pytest
from helpers import flat, write_lines

from utils.data.examples import Example
from utils.data.formats import read_questions
from utils.data.sources import resolve_sources
from utils.errors import InputError

CONTEXT = "Mira lives in Zürich."
EXPECTED = [Example("q1", "Where?", CONTEXT, ("Zürich",), ((14, 20),))]
QA = {"id": "q1", "question": "Where?", "answers": [{"text": "Zürich", "answer_start": 14}]}
SQUAD = {"version": "1.1", "data": [{"title": "T", "paragraphs": [{"context": CONTEXT, "qas": [QA]}]}]}
MRQA_QA = {"qid": "q1", "id": "other", "question": "Where?", "answers": ["Zürich"]}
MRQA = {"context": CONTEXT, "qas": [MRQA_QA | {"detected_answers": [{"text": "Zürich", "char_spans": [[14, 19]]}]}]}
FLAT = flat("q1", "Where?", CONTEXT, "Zürich")
LAYOUTS = {
    "squad": json.dumps(SQUAD, ensure_ascii=False),
    "squad, indented": json.dumps(SQUAD, indent=2, ensure_ascii=False),
    "mrqa": json.dumps({"header": {"dataset": "X"}}) + "\n" + json.dumps(MRQA),
    "mrqa without header": json.dumps(MRQA),
    "flat lines": f"\n{json.dumps(FLAT)}\n\n",
    "flat list": json.dumps([FLAT], indent=1),
    "flat under data": json.dumps({"data": [FLAT]}),
}
SAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
}


def read(source, **options):
    return read_questions(resolve_sources([str(source)])[0], **options)


@pytest.fixture
def read_lines(tmp_path):
    return lambda *records, **options: read(write_lines(tmp_path / "data.jsonl", records), **options)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_format_and_compression_are_told_from_the_content(tmp_path, layout, saving):
    (tmp_path / "data").write_bytes(SAVINGS[saving](LAYOUTS[layout]))
    questions, repairs = read(tmp_path / "data")
    assert (questions.examples, repairs.moved) == (EXPECTED, [])


def test_hub_mrqa_is_filtered_by_subset_and_its_shifted_offsets_are_mended(tmp_path):
    row = MRQA_QA | {"context": CONTEXT, "subset": "NewsQA"}
    row["detected_answers"] = {"text": ["Zürich"], "char_spans": [{"start": [16], "end": [21]}]}
    write_lines(tmp_path / "mrqa/validation.jsonl", [row | {"subset": "SQuAD", "qid": "q0"}, row])
    questions, repairs = read(f"hf:{tmp_path}/mrqa:validation:newsqa")
    assert (questions.name, questions.examples, repairs.moved) == ("newsqa", EXPECTED, ["q1"])
    with pytest.raises(InputError, match="This split has NewsQA, SQuAD"):
        read(f"hf:{tmp_path}/mrqa:validation:race")
    with pytest.raises(InputError, match="could not be loaded"):
        read(f"hf:{tmp_path}/mrqa:test")


def test_hub_squad_2(tmp_path):
    write_lines(tmp_path / "squad_v2/train.jsonl", [FLAT, flat("q2", answer=None)])
    questions, _ = read(f"hf:{tmp_path}/squad_v2:train")
    assert (questions.name, questions.examples[:1], questions.may_abstain) == ("squad_v2", EXPECTED, True)


@pytest.mark.parametrize(
    ("context", "answer", "start", "span"),
    [
        ("🙂 Mira won.", "Mira", 3, (2, 6)),
        ("Mira lost.\r\nMira won.", "Mira", 11, (12, 16)),
        ("The party had art.", "art", 4, (14, 17)),
        ("New\nYork won.", "new york", 0, (0, 8)),
        ("東京都と東京", "東京", 1, (0, 2)),
        ("Mira won.", "won", -1, (5, 8)),
        ("Mira won.", "won", "n/a", (5, 8)),
        ("won, and then Mira won.", "won", "1.8E+01", (19, 22)),
        ("Mira won.", "won", float("nan"), (5, 8)),
        ("In Zu\u0308rich.", "Z\u00fcrich", 3, (3, 10)),
    ],
)
def test_a_wrong_offset_moves_to_the_nearest_occurrence(read_lines, context, answer, start, span):
    questions, repairs = read_lines(flat(context=context, answer=answer, start=start))
    assert (questions.examples[0].spans, repairs.moved) == ((span,), ["q1"])


def test_an_answer_that_is_not_in_the_context_is_kept_for_scoring(read_lines):
    questions, repairs = read_lines(flat(answer="Tomas", start=0))
    assert (questions.examples[0].answers, questions.examples[0].spans) == (("Tomas",), ())
    assert (repairs.not_found, questions.may_abstain) == (["q1"], False)


def test_ids_and_answers_stay_text(read_lines):
    questions, _ = read_lines(flat(-5269403993925950076), flat("007", context="NA won \ud83d", answer="NA"))
    assert [example.id for example in questions.examples] == ["-5269403993925950076", "007"]
    assert questions.examples[1].context == "NA won \ufffd"


def test_hidden_labels_are_not_unanswerable_questions(read_lines):
    hidden, _ = read_lines(flat(answer=None), {"id": "q2", "question": "Who?", "context": ""})
    assert (hidden.labelled, hidden.may_abstain) == (False, False)
    marked, _ = read_lines(flat(answer=None) | {"is_impossible": True})
    assert (marked.labelled, marked.may_abstain) == (True, True)


@pytest.mark.parametrize("blank", [{"answers": None}, {"answers": [""]}, {"answers": [], "is_impossible": False}])
def test_a_blank_answer_needs_the_flag(read_lines, blank):
    with pytest.raises(InputError, match=r"line 2: the answer is missing.*--version_2_with_negative"):
        read_lines(flat(), flat("q2") | blank)
    assert read_lines(flat(), flat("q2") | blank, blank_answers="unanswerable")[0].may_abstain


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (flat(question="Who lost?"), "The id q1 is used twice"),
        (flat("q2") | {"context": None}, "line 2: `context` is missing"),
        (flat(2.5), "line 2: `id` must be text"),
        (flat("q2", start="soon"), "line 2: the answer offset 'soon'"),
        (flat("q2") | {"answers": {"text": ["a", "b"], "answer_start": [0]}}, "line 2: the lists in `answers` differ"),
        (flat("q2") | {"answers": {"texts": ["Mira"]}}, "line 2: `text` is missing"),
        ({"sentence": "x"}, "line 2: not SQuAD.*sentence"),
        ("words", "line 2: expected a JSON object"),
    ],
)
def test_a_bad_record_is_named(read_lines, second, message):
    with pytest.raises(InputError, match=message):
        read_lines(flat(), second)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"[]", "holds no questions"),
        (LAYOUTS["mrqa"].encode()[:-9], "line 2, column .*not valid JSON"),
        (gzip.compress(LAYOUTS["mrqa"].encode())[:-20], "cut or damaged gzip"),
        ('{"context": "Мира победила"}'.encode("cp1251"), "`question` is missing"),
        ('{"context": "Zürich Köln Genève '.encode() + b'\xfc"}', "line 1: it mixes UTF-8"),
        (b'{"context": "cut\n{"context": "whole"}\n', "line 1, column .*not valid JSON"),
        (b"\x80\x04K\x01.", "a pickle"),
        (b"[" * 100_000, "nested more than 100 deep"),
        (b"PAR1....", "Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=f"data.*{message}"):
        read(tmp_path / "data")


@pytest.mark.parametrize(
    ("file", "count", "unanswered", "labelled"),
    [
        ("mrqa/SQuAD.jsonl.gz", 10_507, 0, True),
        ("mrqa/NewsQA_sample.jsonl", 17, 0, True),
        ("squad2/dev-v2.0.json", 6078, 3168, True),
        ("xquad/xquad.zh.json", 1190, 0, True),
        ("robustqa/oodomain_val/duorc", 126, 0, True),
        ("robustqa/oodomain_test/race", 419, 419, False),
    ],
)
def test_real_files(real_data, file, count, unanswered, labelled):
    questions, repairs = read(real_data / file)
    assert (len(questions), questions.labelled, repairs.not_found) == (count, labelled, [])
    assert sum(not example.answers for example in questions.examples) == unanswered
