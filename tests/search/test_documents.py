"""What is read of each kind of document, and which passages BM25 finds. The files in faults/ are model-written."""

import html
import itertools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import write_pdf
from hypothesis import given, settings
from hypothesis import strategies as st

from utils import DocumentIndex, InputError
from utils.documents.cascade import RankedPassage, cut, hits_of_spans
from utils.documents.document_files import document_of, read_document
from utils.documents.sections import Passage, cut_sections, sentences
from utils.postprocess.decoding import Prediction, ScoredSpan
from utils.text.html_text import parse_html
from utils.text.passages import PassageSize

FAULTS = Path(__file__).with_name("faults")
SIZE = PassageSize(288, 96)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pdf_real_hyphen/a.pdf", "install the pump-tools package"),
        ("pdf_page_furniture/a.pdf", "daily. The filter must be replaced after 400 hours"),
        ("pdf_cjk_line_break/a.pdf", "哈尔滨市"),
        ("pdf_form_values/a.pdf", "vessel: Grey Heron"),
        ("pdf_tex_accents/a.pdf", "Zürich"),
        ("pdf_superscript/a.pdf", "for 10^6 cycles"),
        ("html_gb2312/beng.html", "天津"),
        ("html_declared_charset/most.html", "Łucja Żółć"),
        ("html_details/faq.html", "period?\nIt lasts three years.\nDelivery"),
        ("html_accordion/faq.html", "delivery to the islands"),
        ("html_mathml/paper.html", "rate of 0.003 on"),
        ("html_sphinx_link/page.html", "raises a ValveError exception"),
        ("html_aside_footnote/page.html", "withdrawn in March 2011"),
        ("html_superscript/seal.html", "for 10^6 cycles"),
        ("html_bogus_comment/b.html", "ab"),
        ("md_link/a.md", "by the Harbour Survey Office every"),
    ],
)
def test_the_text_is_what_a_person_sees(file, text):
    assert text in read_document(FAULTS / file).text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('<section id="reference"><p>a</section><div class="section" id="footer">b</div>', "a\nb"),
        ('<div id="mw-content-text">a<span class="reference">[1]</span></div>', "a"),
        ('<html><head><title>t</title>a<p hidden="until-found">b<p hidden>c', "a\nb"),
        ("<article>a<footer>b</footer></article><footer>c</footer>", "a\nb"),
        ("the 1<sup>st</sup> in 2011<sup>3</sup>, H<sub>2</sub>O<sup>[4]</sup>", "the 1st in 2011^3, H2O[4]"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup><annotation>10^6</annotation></math>", "10^6"),
        ("a<![foo]>b &#" + "9" * 5000 + " <a href='&#" + "9" * 5000 + "'>c<!-- open", "ab \ufffd" + "9" * 4991 + " c"),
        (
            "<table><tr><th>Year<th>Place<th>Who<tr><td rowspan=2>1985<td>1<td>Mira<tr><td>2<td><p>Jo</table>",
            "Year | Place | Who\nYear: 1985 | Place: 1 | Who: Mira\nYear: 1985 | Place: 2 | Who: Jo",
        ),
    ],
    ids=range(8),
)
def test_html(source, text):
    assert re.sub(" *\n", "\n", document_of("a", source, is_markup=True).text).strip() == text


def test_offsets_in_html_count_both_characters_of_a_line_end(tmp_path):
    (tmp_path / "a.html").write_bytes(source := b"<html>\r\n<p>one</p>\r\n<p>The valve is red.</p>")
    document = read_document(tmp_path / "a.html")
    assert source[slice(*document.in_source(*re.search("red", document.text).span()))] == b"red"


MARKDOWN = """---
title: Pump
---
import Tabs from '@theme/Tabs'

## Oil<a name="oil"></a>

See [the list](https://x.org/every/week "and") every week\\. ![a](b.png) <!-- not --> Use `a_b` &amp; *go*.

| Part | Hours |
|---|--:|
| seal | 400 |
"""


def test_markdown_is_read_as_it_is_rendered():
    document = document_of("a.mdx", MARKDOWN)
    (passage,) = cut_sections(document, SIZE)
    assert passage.headings == ("Pump", "Oil")
    assert passage.text == "See the list every week. Use a_b & go.\nPart | Hours\nPart: seal | Hours: 400"
    start, end = document.in_source(*re.search("every week.", document.text).span())
    assert MARKDOWN[start - 2 : end] == ") every week\\."


def test_headings_of_a_word_file_may_be_set_by_their_level_alone():
    (file,) = (FAULTS / "docx_outline_heading").iterdir()
    assert len({passage.headings for passage in cut_sections(read_document(file), SIZE)}) == 2


def test_numbers_at_a_pages_edge_stay_unless_they_count_the_pages(tmp_path):
    pages = [[f"Section {name}", "The limit is", str(limit)] for name, limit in zip("abc", (40, 7, 300), strict=True)]
    assert re.findall(r"\d+", read_document(write_pdf(tmp_path / "a.pdf", pages)).text) == ["40", "7", "300"]


def test_threads_may_read_pdfs_and_scanned_pages_are_named(caplog):
    with ThreadPoolExecutor(4) as pool:
        assert len({each.text for each in pool.map(read_document, [FAULTS / "pdf_partly_scanned/a.pdf"] * 100)}) == 1
    for _ in range(2):  # The second index comes from the cache.
        DocumentIndex(FAULTS / "pdf_partly_scanned")
    assert caplog.text.count("no text layer on page 2, 3") == 2


@pytest.mark.parametrize(
    ("folder", "question"),
    [
        ("search_plural", "How often is the pump oiled?"),
        ("search_accents", "Who runs the cafe in Malmo?"),
        ("search_six_letters", "What is the default of connectTimeout?"),
        ("search_identifier_parts", "What is the default upload limit?"),
        ("search_soft_hyphen", "Who services the dehumidifier?"),
        ("search_duplicates", "When does the night ferry leave?"),
    ],
)
def test_bm25_finds_the_passage(folder, question):
    assert "z" in [Path(found.document.name).stem for found in DocumentIndex(FAULTS / folder).best(question, 3)]


@pytest.mark.parametrize("folder", ["copies_by_name", "copies_by_sign"])
def test_passages_that_are_only_alike_are_no_copies(folder):
    assert len(DocumentIndex(FAULTS / folder).best("keep", 3)) == 2


def test_a_projects_folder(tmp_path, caplog, monkeypatch):
    left_out = ["node_modules/a/b.md", "env/pyvenv.cfg", "env/lib/a.txt", "old/a.md", "a/draft.md", "credentials"]
    others = [*(f"images/{number}.png" for number in range(40)), "zz.odt", "\x1b[2Jname.xls"]
    for name in ["README", "a/notes.md", "bad.md", *left_out, *others]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "deploy").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nabc")
    (tmp_path / "log.txt").touch()
    os.truncate(tmp_path / "log.txt", 3 * 2**30)
    monkeypatch.setattr(
        "utils.documents.document_index.read_document",
        lambda path, _: 1 / 0 if "bad" in path.name else read_document(path),
    )
    index = DocumentIndex(tmp_path, exclude=["old/*", "draft*"])
    assert list(map(index.relative_name, index)) == ["README", "a/notes.md"]
    assert all(part in caplog.text for part in ("zz.odt", "40 .png files", "bad.md cannot", "more than 80 MB"))
    assert "\x1b" not in caplog.text


@pytest.mark.parametrize(
    ("name", "source"), [("a.html", "<html>" + "<ul><li>" * 3000), ("a.md", ">" * 3000 + " x")], ids=["html", "md"]
)
def test_deep_nesting_is_refused(name, source):
    with pytest.raises(InputError, match="100 deep"):
        document_of(name, source)


HTML_NOISE = [
    "<",
    ">",
    "</",
    "<!",
    "<!--",
    "-->",
    "<![",
    "]]>",
    "<?",
    "&",
    "&#",
    "&amp;",
    "&#x41;",
    ";",
    '"',
    "'",
    "=",
    "/",
    "<p>",
    "</p>",
    "<b>",
    "</b>",
    "<br/>",
    "<ul>",
    "<li>",
    "<table>",
    "<tr>",
    "<td>\n",
    "",
    "",
    "",
    "<th>",
    "</table>",
    "<h2>",
    "</h2>",
    "<dt>",
    "<sup>",
    "<pre>",
    "<script>",
    "</script>",
    "<title>",
    "<a",
    "<td\xa0colspan=9999>",
    "\ufeff",
    "\xad",
    "😀",
    "é",
]
MARKDOWN_NOISE = [
    "#",
    "*",
    "_",
    "`",
    "```",
    "\\",
    "[",
    "]",
    "(",
    ")",
    "](",
    "![",
    "|",
    "|-|",
    "---",
    ">",
    "-",
    "1.",
    "~~",
    "\t",
    "\n",
    "\n\n",
    "\r\n",
    "\x00",
    "[a]:",
]
WORD = st.text("abcé1", min_size=1, max_size=4)


def soup(noise):
    return st.lists(st.sampled_from([*noise, " ", "\n"]) | WORD, max_size=40).map("".join)


@settings(derandomize=True, deadline=None)
@given(st.tuples(st.just("a.html"), soup(HTML_NOISE)) | st.tuples(st.just("a.md"), soup(HTML_NOISE + MARKDOWN_NOISE)))
def test_any_markup_gives_passages_whose_offsets_point_at_their_text(named):
    name, source = named
    with suppress(InputError):
        document = document_of(name, source, is_markup=name == "a.html")
        for at, character in enumerate(document.text):
            start, end = document.in_source(at, at + 1)
            assert 0 <= start <= end <= len(source)
            # Added characters, such as a column's header, have an empty place.
            assert not character.isalnum() or start == end or character in html.unescape(source[start:end])
        passages = cut_sections(document, PassageSize(6, 0))
        seen = "".join(passage.text + "".join(passage.headings) for passage in passages)
        assert set(document.text.replace("\n", " ").replace(" ", "")) <= set(seen)


HTML_FORMS = [f"<{tag}>%s</{tag}>" for tag in "p h3 aside summary button pre center dt li b x-y".split()]  # noqa: SIM905
HTML_FORMS += ["<table><tr><td>%s", "<p>%s", "<a class='reference' href='1&a'>%s</a>", "<!-- a -->%s", "%s</div>"]
MARKDOWN_FORMS = ["\n# %s\n", "**%s**", "`%s`", "[%s](a/b(c) 'a')", "\n- %s", "\n> %s", "\n```\n%s\n```\n", "<i>%s</i>"]
MARKDOWN_FORMS += ["\n\n|%s|\n|-|\n\n", "\\*%s", "![a](b)%s", "\n\n<div>\n%s\n</div>\n\n", "\n\n    %s\n\n"]


@settings(derandomize=True, deadline=None)
@given(st.booleans(), st.data())
def test_no_visible_word_is_lost_or_misplaced(is_html, data):
    forms = data.draw(st.lists(st.sampled_from(HTML_FORMS if is_html else MARKDOWN_FORMS), max_size=12))
    source = " ".join(form % f"w{number}w" for number, form in enumerate(forms))
    document = parse_html(source) if is_html else document_of("a.md", source)
    found = [source[slice(*document.places.in_source(*word.span()))] for word in re.finditer(r"w\d+w", document.text)]
    assert found == [f"w{number}w" for number in range(len(forms))]


@pytest.mark.parametrize(
    ("name", "source", "answer"),
    [
        ("a.md", "Default: 2\n\nType: Number", "2"),
        ("a.md", "|A|Type|\n|-|-|\n|2|Number|", "2"),
        ("a.txt", "2\nof Number", "2\nof Number"),
    ],
)
def test_a_short_answer_stays_within_its_line_or_cell(name, source, answer):
    (passage,) = cut_sections(document_of(name, source), SIZE)
    spans = [ScoredSpan(passage.context.index("2"), len(passage.context), 9.0)]
    (hit,) = hits_of_spans("What?", [RankedPassage(passage, 5.0, 5.0)], [Prediction(spans, 0.0)], 0.0, 20, 1.0, True)
    assert hit.shorts[0].text == answer


def ranked_by(relevances, bm25_scores):
    """The places of the three passages that pass the cut, and how many the ranker read."""
    texts, read = [str(place) for place in range(len(relevances))], []
    passages = [
        Passage(document_of("1.txt", text), 0, len(text), score=score)
        for text, score in zip(texts, bm25_scores, strict=True)
    ]

    def ranker(question, given):
        read.extend(given)
        return np.array([relevances[int(text)] for text in given])

    return [int(each.passage.text) for each in cut("What?", passages, ranker, 3)], len(read)


def test_the_ranker_reads_on_only_until_it_has_a_convincing_passage():
    assert ranked_by([0, 1, 11, 2] + [-5] * 16, [10] * 20) == ([2, 3, 1], 5)
    assert ranked_by([0, 1] + [-5] * 17 + [9], [10] * 20) == ([19, 1, 0], 20)
    assert ranked_by([], []) == ([], 0)


@pytest.mark.parametrize("seed", range(30))
def test_stopping_early_finds_the_first_passage_of_a_whole_ranking(seed):
    draw = np.random.default_rng(seed).uniform
    relevances, bm25_scores = draw(-10, 8, 20), np.sort(draw(0, 20, 20))[::-1]
    assert ranked_by(relevances, bm25_scores)[0][0] == np.argmax(relevances + bm25_scores / 2)


@pytest.mark.parametrize(
    "first",
    ["Ask Dr. J. K. Olsen of the U.S. Navy.", "Use gate No. 5 (N. Virginia), e.g. Fig. 2.", "Keep it at 4 °C.", "No."],
)
def test_an_initial_or_an_abbreviation_ends_no_sentence(first):
    text = f"{first} Then oil it."
    found = sentences(Passage(document_of("a.txt", text), 0, len(text)))
    assert [text[start:end] for start, end in found] == [first, "Then oil it."]


def test_passages_without_headings_overlap_by_whole_sentences():
    text = " ".join(f"Gate {number} is oiled by hand." for number in range(200))
    passages = cut_sections(document_of("a.txt", text), SIZE)
    assert len(passages) > 5 and passages[-1].end == len(text)
    for one, following in itertools.pairwise(passages):
        assert one.start < following.start < one.end and following.text.startswith("Gate")
