"""HTML as a browser saves it."""

import gzip
import json
import re

import pytest
from helpers import run

import run_answer
from utils.pages.from_text import page_of_html
from utils.serving.reader import Reader
from utils.text.html_text import is_html, parse_html

SAVED = """<!DOCTYPE html>
<!-- saved from url=(0021)https://example.com/a -->
<html><head><title>Race</title><style>p { color: red }</style><script>if (a < b) { x = "<p>no</p>" }</script></head>
<body><nav><ul><li>Home<li>News</ul></nav><h1>Title</h1>
<p>rain&nbsp;fell
<p>then <b>Mi</b>ra<sup class="reference">[1]</sup> won</p><div hidden>secret</div>
<footer><p>Imprint</p></footer></body></html>"""


def test_only_what_a_reader_sees_is_text():
    assert parse_html(SAVED).text.split("\n") == ["Title", "rain fell", "then Mira won", ""]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_word_has_its_place_in_the_source(newline):
    source = f"<html><p>one{newline}caf&eacute; &lt;b&gt;{newline}R&D 😀 end"
    parsed = parse_html(source)
    places = {word[0]: parsed.places.in_source(*word.span()) for word in re.finditer(r"\S+", parsed.text)}
    assert {word: source[slice(*place)] for word, place in places.items()} == {
        "one": "one",
        "café": "caf&eacute;",
        "<b>": "&lt;b&gt;",
        "R&D": "R&D",
        "😀": "😀",
        "end": "end",
    }


def test_accents_and_vowel_signs_stay_in_their_words():
    assert page_of_html("?", parse_html("<p>Cafe\u0301 हिन्दी.")).text == "<P> Cafe\u0301 हिन्दी . </P>"


def test_text_that_only_mentions_tags_stays_text():
    assert is_html(SAVED) and not is_html("Use <p> for a paragraph, inside <html>.")


def test_answers_have_no_tags_and_point_into_the_file(trained, tmp_path, capsys):
    answer = Reader(trained / "roberta")(question="who won the race", context=SAVED)
    assert (answer["answer"], answer["long_answer"]) == ("Mira", "then Mira won")
    assert SAVED[answer["start"] : answer["end"]] == "Mi</b>ra"
    (tmp_path / "page.html").write_text(SAVED[SAVED.index("<nav>") :])
    run(
        run_answer,
        "--json",
        model=trained / "roberta",
        question="who won the race",
        context_file=tmp_path / "page.html",
    )
    assert json.loads(capsys.readouterr().out)["long_answer"] == "then Mira won"


def test_candidates_are_those_that_google_found(real_data):
    ours, theirs = set(), set()
    with gzip.open(real_data / "nq/dev_pages.original.jsonl.gz", "rt", encoding="utf-8") as lines:
        for number, record in enumerate(map(json.loads, lines)):
            source = record["document_html"]
            parsed = parse_html(source)
            page, data = page_of_html("?", parsed), source.encode()
            googles = [
                (len(data[: candidate["start_byte"]].decode()), len(data[: candidate["end_byte"]].decode()))
                for candidate in record["long_answer_candidates"]
                if candidate["top_level"]
            ]
            theirs |= {(number, place) for place in googles}
            for start, end in (
                parsed.places.in_source(*place) for place in page.candidates[page.top_level, 2:].tolist()
            ):
                place = next(((first, last) for first, last in googles if first <= start and end <= last), (start, end))
                assert (number, place) not in ours
                ours.add((number, place))
    assert ours <= theirs and (len(ours), len(theirs)) == (267, 271)
