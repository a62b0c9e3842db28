"""Turning bytes into text."""

import json

import pytest
from helpers import run, write_lines

import run_ensemble
from utils.data.text_files import open_text, read_text
from utils.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_the_first_accent_may_come_late_and_blocks_may_cut_anything(tmp_path, monkeypatch, encoding):
    text = "plain line\r\n" * 2000 + "Mira lives in Zürich, “near” the lake.\r\n" * 50
    (tmp_path / "text").write_bytes(text.encode(encoding))
    monkeypatch.setattr("utils.data.text_files.BLOCK", 101)
    assert read_text(tmp_path / "text") == text.replace("\r\n", "\n")
    with open_text(tmp_path / "text") as opened:
        assert [line for _, line in opened.lines()] == [f"{line}\n" for line in text.splitlines()]


@pytest.mark.parametrize(("name", "encoding"), [("Мира", "cp1251"), ("ミラ", "shift_jis"), ("Łucja", "cp1250")])
def test_any_encoding_can_be_named(tmp_path, capsys, name, encoding):
    (tmp_path / "gold").write_text(f"id,question,context,answer\nq1,?,{name} 1,{name}\n", encoding=encoding)
    answers = write_lines(tmp_path / "answers", [{"q1": name}])
    run(run_ensemble, score=answers, gold=tmp_path / "gold", encoding=encoding)
    assert json.loads(capsys.readouterr().out)["exact_match"] == 100


@pytest.mark.parametrize(
    ("encoding", "message"), [("klingon", "not a text encoding"), ("ascii", "line 2: it mixes ASCII")]
)
def test_a_wrong_encoding_is_named(tmp_path, encoding, message):
    (tmp_path / "text").write_text("one\nZürich", encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "text", encoding)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("The pump was built by Michał Wałęsa.", "cp1250"),
        ("Toplantı odası ikinci katta.", "cp1254"),
        ("The meeting is with Ayşe Yılmaz in İzmir.", "cp1254"),
        ("Þórður býr í Reykjavík og vinnur við höfnina.", "cp1252"),
        ("Posėdžių salė yra antrame aukšte, šalia įėjimo.", "cp1257"),
        ("The limit is 5 µg at 20 °C.", "cp1252"),
        ("It is ½ inch ± 2, for £40", "cp1252"),
        ("미라는 서울에서 이겼다.", "cp949"),
        ("Мира живёт в Москве.", "cp1251"),
        ("Η Μίρα κέρδισε τον αγώνα στην Αθήνα.", "cp1253"),
        ("ミラは東京で勝った。", "cp932"),
        ("米拉在北京赢得了比赛。", "gb18030"),
        ("plain, with \x1b[1m an escape \x01\x02", "utf-8"),
    ],
)
def test_the_common_code_pages_need_no_flag(tmp_path, text, encoding):
    (tmp_path / "text").write_text(text, encoding=encoding)
    assert read_text(tmp_path / "text") == text


def test_a_stray_byte_does_not_garble_a_file_and_a_huge_one_must_be_unicode(tmp_path, monkeypatch):
    (tmp_path / "text").write_bytes("Zürich, Malmö\n".encode() * 2 + "Zürich".encode("cp1252"))
    with pytest.raises(InputError, match="line 3: it mixes UTF-8"):
        read_text(tmp_path / "text")
    monkeypatch.setattr("utils.limits.DETECTED_BYTES", 10)
    (tmp_path / "text").write_text("Mira lives in Zürich", encoding="cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read_text(tmp_path / "text")
