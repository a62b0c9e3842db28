"""Files as other tools export them. Those in faults/ are model-written."""

import io
import json
import os
import tarfile
import threading
import zipfile
from pathlib import Path

import datasets
import pytest
from helpers import flat, load, run, write_lines

import run_ensemble
from utils.data.examples import StatedAnswer, nearest_span
from utils.data.formats import LayoutArguments, read_questions
from utils.data.sources import Source
from utils.data.splits import DataArguments, read_splits
from utils.data.text_files import read_text
from utils.errors import InputError
from utils.postprocess.metrics import question_scores

FAULTS = Path(__file__).parent / "faults"
BEES = ("Odile",), ((0, 5),)


def read(source, cache_dir=None, **flags):
    layout = LayoutArguments(**flags)
    return layout.read(layout.resolve([str(source)], cache_dir)[0])


def golds(source, **flags):
    return [(example.answers, example.spans) for example in read(source, **flags)[0].examples]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("numpy_repr.csv", [BEES, (("bees",), ((12, 16),))]),
        ("impossible_as_number.jsonl", [BEES, ((), ())]),
        ("byte_offset.jsonl", [(("Ivo",), ((32, 35),))]),
        ("spaced_answer.csv", [(("loose , but it does n't leak",), ((11, 37),))]),
        ("haystack_export.csv", [BEES, (("Brindlemark",), ((20, 31),))]),
        ("label_studio_min.json", [BEES]),
        ("repeated_paragraph.json", [BEES]),
        ("row_per_answer.csv", [(("Brindlemark", "in Brindlemark"), ((20, 31), (17, 31)))]),
        ("float_answer.json", [(("2.5",), ((27, 30),))]),
    ],
)
def test_answers_and_spans(name, expected):
    assert golds(FAULTS / name) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("verdict_as_answer.jsonl", "2 of 2 gold answers are not in their contexts, such as 'accept'"),
        ("years.csv", "such as '1990.0'"),
        ("nested_context_name.json", "--columns context=NAME.*context_text"),
    ],
)
def test_a_misread_file_is_refused_with_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        read(FAULTS / name)


def test_the_remedy_for_nested_names_works():
    assert golds(FAULTS / "nested_context_name.json", columns=["context=context_text", "question=query_text"]) == [BEES]


def test_columns_are_mapped_once():
    (example,) = read(FAULTS / "swapped_columns.csv", columns=["question=context", "context=text"])[0].examples
    assert (example.question, example.context) == ("Who won?", "Mira won the race.")


def test_a_marker_stands_for_no_answer(capsys):
    files = {"gold": FAULTS / "no_answer_marker.csv", "score": FAULTS / "no_answer_marker.predictions.json"}
    run(run_ensemble, **files, no_answer_marker="ANSWERNOTFOUND")
    figures = json.loads(capsys.readouterr().out)
    assert (figures["exact"], figures["NoAns_total"]) == (100, 1)


def test_repairs_are_counted_also_when_only_scoring(tmp_path, caplog):
    (tmp_path / "answers.json").write_text('{"r1": "Brindlemark"}')
    run(run_ensemble, score=tmp_path / "answers.json", gold=FAULTS / "row_per_answer.csv")
    assert "1 records repeat a question" in caplog.text
    assert "offset" not in caplog.text


def test_a_blank_question_is_scored_but_not_trained_on(caplog):
    files = [str(FAULTS / "blank_question.json")]
    splits = read_splits(DataArguments(train_file=files, test_file=files), {"train", "predict"})
    assert (splits["train"][0].ids, splits["predict"][0].ids) == (["b1"], ["b1", "b2"])
    assert "1 questions are blank" in caplog.text


def test_label_studio_counts_code_points(tmp_path):
    task = {"data": {"question": "Who?", "text": "🐝🐝 Then Mira won."}}
    task["annotations"] = [{"result": [{"value": {"start": 8, "end": 12}}]}]
    assert golds(write_lines(tmp_path / "a.jsonl", [task])) == [(("Mira",), ((8, 12),))]


def test_quotes_match_whatever_their_shape_but_spacing_joins_no_words():
    assert nearest_span("It is “Mira’s” boat.", StatedAnswer('"Mira\'s"')) == (6, 14)
    assert nearest_span("a cabin", StatedAnswer("ab in")) is None


@pytest.mark.parametrize("extra", [{"data": {"source": "web"}}, {"document_text": "All of it."}])
def test_a_flat_record_may_have_other_formats_keys(tmp_path, extra):
    assert golds(write_lines(tmp_path / "a.jsonl", [flat() | extra])) == [(("Mira",), ((0, 4),))]


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_pandas_is_told_to_write_records(tmp_path, orient):
    datasets.Dataset.from_list([flat()]).to_pandas().to_json(tmp_path / "a.json", orient=orient)
    with pytest.raises(InputError, match='orient="records"'):
        read(tmp_path / "a.json")


def test_archives_and_folders_are_named(tmp_path):
    data = write_lines(tmp_path / "spark/part.jsonl", [flat()])
    for name, inside in {"a.zip": "part.jsonl", "a.ods": "content.xml"}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.write(data, inside)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(data)
    datasets.Dataset.from_list([flat()]).save_to_disk(tmp_path / "saved")
    for name, cause in {
        "a.zip": "zip archive",
        "a.ods": "ODS",
        "a.tar.gz": "tar archive",
        "saved": "save_to_disk",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
    for marker in ("_SUCCESS", "desktop.ini"):
        (data.parent / marker).touch()
    assert [source.name for source in LayoutArguments().resolve([str(data.parent)])] == ["part"]


def piped(path, content):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    return path


def test_pipes_and_standard_input_lose_nothing(tmp_path, monkeypatch):
    file = write_lines(tmp_path / "a.jsonl", [flat(str(number)) for number in range(2000)])
    assert read_text(piped(tmp_path / "text", file.read_bytes())) == file.read_text()
    assert read(piped(tmp_path / "questions", file.read_bytes()))[0].examples == read(file)[0].examples
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    assert read("-")[0].examples == read(file)[0].examples


def test_only_the_named_split_of_a_hub_data_set_is_prepared(tmp_path):
    write_lines(tmp_path / "hub/validation.jsonl", [flat()])
    write_lines(tmp_path / "hub/train.jsonl", [flat("t")] * 3)
    assert read(f"hf:{tmp_path / 'hub'}:validation", str(tmp_path / "cache"))[0].ids == ["q1"]
    assert [path.stem.split("-")[-1] for path in (tmp_path / "cache").rglob("*.arrow")] == ["validation"]


def test_hold_outs_are_by_context_across_files(tmp_path):
    files = [
        str(write_lines(tmp_path / f"{name}.jsonl", [flat(f"{name}{i}", context=f"Mira won {i}.") for i in numbers]))
        for name, numbers in {"a": range(40), "b": range(30, 40)}.items()
    ]
    for seed in range(5):
        splits = read_splits(DataArguments(train_file=files, validation_split=0.2, subset_seed=seed), {"train", "eval"})
        train, held = ({e.context for part in splits[split] for e in part.examples} for split in ("train", "eval"))
        assert held and not train & held


@pytest.mark.parametrize(
    ("name", "language", "key", "expected"),
    [
        ("f1_zh", "zh", "f1", 75),
        ("f1_ja", "ja", "f1", 75),
        ("f1_ko", "f1_ko=ko", "f1", 75),
        ("unicode_punctuation", "zh", "exact_match", 100),
        ("unicode_punctuation", "de", "exact_match", 100),
    ],
)
def test_languages_have_their_own_rules(capsys, caplog, name, language, key, expected):
    files = {"gold": FAULTS / f"{name}.jsonl", "score": FAULTS / f"{name}.predictions.json"}
    run(run_ensemble, **files, language=language)
    assert json.loads(capsys.readouterr().out)[key] == pytest.approx(expected)
    assert not caplog.text
    run(run_ensemble, **files, language="squad")
    assert json.loads(capsys.readouterr().out)[key] == 0


@pytest.mark.parametrize(
    ("language", "prediction", "gold"),
    [("de", "Das Boot", "ein Boot"), ("es", "¿los ríos?", "Ríos"), ("ar", "الكتاب", "كتاب"), ("hi", "नदी।", "नदी")],
)
def test_articles_and_punctuation_are_those_of_the_language(language, prediction, gold):
    assert question_scores(prediction, [gold], language=language) == (1, 1)
    assert question_scores(prediction, [gold])[0] == 0


def test_an_ensemble_scores_in_its_members_language(save_logits, tmp_path):
    data = write_lines(tmp_path / "f1_zh.jsonl", [flat("zh1", context="白鹭图书馆", answer="白鹭图书馆")])
    member = save_logits(tmp_path / "member", "bert", test_file=data, language="f1_zh=zh", max_answer_length=2)
    run(run_ensemble, experts=member, output_dir=tmp_path / "out")
    answer = load(member / "predict/f1_zh/predictions.json")["zh1"]
    expected = 100 * question_scores(answer, ["白鹭图书馆"], language="zh")[1]
    assert expected > 0
    for folder in (member, tmp_path / "out"):
        assert load(folder / "predict_results.json")["predict_f1"] == pytest.approx(expected)
    with pytest.raises(InputError, match="no dataset is named chinese"):
        run(run_ensemble, experts=member, output_dir=tmp_path / "other", language="chinese=zh")


@pytest.mark.parametrize(
    ("folder", "gold"),
    [
        ("doccano_spans", [("Orla Venn",)]),
        ("label_studio_joined_lines", [("Orla\nVenn",), ("Mira",), ("Piet",)]),
        ("questions_empty_fill", [("Mira",)]),
    ],
)
def test_labels_are_slices_of_their_contexts(folder, gold):
    (path,) = (Path(__file__).with_name("faults") / folder).iterdir()
    assert [example.answers for example in read_questions(Source("set", path))[0].examples] == gold


@pytest.mark.parametrize(
    "labels",
    [
        {"answers": [[3, 12, "ANSWER"]]},
        {"entities": [{"id": 1, "label": "ANSWER", "start_offset": 3, "end_offset": 12}]},
        {"answer": [{"start": 3, "end": 12, "text": "Orla Venn", "labels": ["Answer"]}]},
    ],
)
def test_labelled_ranges_of_other_shapes(tmp_path, labels):
    file = write_lines(tmp_path / "export", [{"text": "By Orla\nVenn.", "question": "Who?"} | labels])
    (example,) = read_questions(Source("set", file))[0].examples
    assert (example.answers, example.spans) == (("Orla\nVenn",), ((3, 12),))
