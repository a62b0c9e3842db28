"""Struck and hidden text, tables, Office files, mail and Markdown's dialects. All inputs are model-written.

libreoffice/ has files that LibreOffice 7.4 has saved, each beside its own export to text; for the slides that went
through PDF. Their words that are struck, hidden, deleted or only a comment are named "unseen".
"""

import re
import zipfile
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pytest
from helpers import load, write_pdf
from hypothesis import given, settings
from hypothesis import strategies as st

from utils import DocumentIndex, InputError, Reader
from utils.documents.document_files import document_of, read_document

FAULTS, SAVED = Path(__file__).with_name("faults"), Path(__file__).with_name("libreoffice")
EXPECTED = load(FAULTS / "expected.json")


@pytest.mark.parametrize("folder", EXPECTED)
def test_reported_files(folder, caplog):
    index, expected = DocumentIndex(FAULTS / folder), EXPECTED[folder]
    text = "\n".join(index[name].text for name in index)
    forms = [text] if expected.get("raw") else [text, " ".join(text.split())]
    assert [part for part in expected["must"] if not any(part in form for form in forms)] == []
    assert [part for part in expected["must_not"] if any(part in form for form in forms)] == []
    assert expected.get("warning", "") in caplog.text


@pytest.mark.slow
def test_the_default_models_answer_from_the_reported_files():
    reader = Reader("deepset/tinyroberta-squad2")
    asked = {folder: expected for folder, expected in EXPECTED.items() if "question" in expected}
    for folder, expected in asked.items():
        first = reader.ask(expected["question"], FAULTS / folder)[0]
        # The reader gives no short answer from some cells, and then their row is marked.
        assert first["answer"] in (expected["answer"], "") and expected["answer"] in first["sentence"], folder


@pytest.mark.parametrize("name", ["letter.docx", "talk.pptx", "prices.xlsx"])
def test_an_office_file_has_the_words_of_libreoffices_own_export(name):
    def words(text):
        return set(re.findall(r"-?\d[\d,.%]*\d%?|[^\W\d]{2,}", text))

    exported = (SAVED / name).with_suffix(".export.txt").read_text(encoding="utf-8")
    text = read_document(SAVED / name).text
    assert "unseen" in exported and "unseen" not in text
    assert words(re.sub(r"unseen\d", " ", exported)) - words(text.replace("^", "")) == set()


@pytest.mark.parametrize(
    ("name", "properties", "hidden"),
    [
        ("talk.pptx", b'<p:cNvPr id="51"', "Shaped words"),
        ("talk.pptx", b'<p:cNvPr id="49"', "Grouped label Shaped words"),
        ("letter.docx", b'<wp:docPr id="1"', "Boxed notice"),
    ],
)
def test_a_hidden_shape_loses_its_text_and_nothing_else_does(tmp_path, name, properties, hidden):
    with zipfile.ZipFile(SAVED / name) as shown, zipfile.ZipFile(tmp_path / name, "w") as copy:
        for part in shown.namelist():
            copy.writestr(part, shown.read(part).replace(properties, properties + b' hidden="1"'))
    before, after = (" ".join(read_document(folder / name).text.split()) for folder in (SAVED, tmp_path))
    assert hidden in before
    assert after == before.replace(f"{hidden} ", "")


def test_slides_and_sheets_are_numbered_as_pages_are():
    index = DocumentIndex([SAVED / "talk.pptx", SAVED / "prices.xlsx"])
    places = {word: index.best(word, 1)[0] for word in ("council", "Holm", "Ansa")}
    assert {word: (found.document.page_of(found.start), found.headings) for word, found in places.items()} == {
        "council": (1, ("Footbridge",)),
        "Holm": (4, ("Fares",)),
        "Ansa": (3, ("Crew",)),
    }
    assert "Item: Rope | Price: 1,234.50 € | Share: 12.5%" in index.best("Rope", 1)[0].text


def test_office_files_past_a_limit_or_damaged_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.pptx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ppt/slides/slide1.xml", b" " * 81_000_000)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "corner"
    book.save(tmp_path / "wide.xlsx")
    book.active.merged_cells.add("A2:XFD1000000")
    book.save(tmp_path / "merged.xlsx")
    (tmp_path / "locked.docx").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    (tmp_path / "cut.docx").write_bytes((SAVED / "letter.docx").read_bytes()[:4000])
    (tmp_path / "old.odt").write_bytes(b"PK")
    causes = {"large.pptx": "80 MB", "locked.docx": "password", "cut.docx": "damaged"}
    for name, cause in (causes | {"old.odt": r"Save it as \.docx"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_document(tmp_path / name)
    assert [read_document(tmp_path / name).text.count("corner") for name in ("wide.xlsx", "merged.xlsx")] == [2, 2]


@pytest.mark.parametrize(
    ("rows", "last_line"),
    [
        ("<th><th>Adult<th>Child<tr><th>Ferry<td>18<td>7", "Ferry | Adult: 18 | Child: 7"),
        ("<th>Adult<th>Child<tr><td>Ferry<td>18<td>7", "Ferry | 18 | 7"),
        ("<th>A<th>B<th>C<tr><td>1<td><td>3", "A: 1 | C: 3"),
        ("<td>a<td>b<td>c<tr><td>1<td><td>3", "1 | | 3"),
        ("<th>A<th>B<th>C<tr><td>1<td colspan=2>free", "A: 1 | B / C: free"),
        ("<th>A<th>B<tr><td>1<td rowspan=2>x<tr><td>2", "A: 2 | B: x"),
        ("<th>A<th>B<tr><td colspan=2>A note", "A note"),
        ("<th>Name<td><tr><th>Town<td>Oslo", "Town | Oslo"),
        ("<td><b>A</b><td><b>B</b><tr><td><p>1</p><td><p>2</p>", "A: 1 | B: 2"),
        ("<td>a<td>b<tr><td><b>Sum</b><td><b>3</b><tr><td>c<td>d", "c | d"),
        ("<th>A<th>B<th>C<tr><td>1<td style='text-decoration: line-through'>2<td>3", "A: 1 | C: 3"),
        ("<th>A<th>B<tr><td>1<td>2<tr><th>C<th>D<tr><td>3<td>4", "C: 3 | D: 4"),
    ],
)
def test_a_cell_gets_its_own_header_or_none(rows, last_line):
    assert document_of("a", f"<table><tr>{rows}</table>", is_markup=True).text.splitlines()[-1] == last_line


@pytest.mark.parametrize(
    ("name", "source", "text"),
    [
        ("a.html", "<html><style>.c3{text-decoration:line-through}</style><i class=c3>20</i>25", "25"),
        (
            "a.html",
            "<html><style>.tab{display:none} .tab.on{display:block}</style><p class='tab on'>a<p class=tab>b",
            "a",
        ),
        ("a.html", "<html><style>@media print{.x{display:none}}</style><p class=x>a", "a"),
        ("a.html", "<html><style media='print'>.x{display:none}</style><p class=x>a", "a"),
        ("a.html", "<html><style>#old{display:none}</style><p id=old>20<p class=old>25", "25"),
        ("a.html", "<html><style>i.x{display:none}</style><i class=x>20</i><b class=x>25</b><p id=x>a", "25\na"),
        ("a.html", "<html><style>/* gone */ .x, .y {display:none}</style><p class=x>20<p class=y>21<p>25", "25"),
        ("a.html", "<html><style>#main{display:none}</style><script src=a.js></script><p id=main>a", "a"),
        ("a.html", "<html><style>#a1{display:none}</style><a onclick='toggle(1)'>Q</a><p id=a1>a", "Q\na"),
        ("a.html", "<html><style>.x{display:none}.on{display:block}</style><p class='on x'>a<p class=x>b", "a"),
        ("a.html", "<html><style>.x{display:none}</style><p class=x style='display:block'>a", "a"),
        ("a.html", "<html><style>.x{display:none!important}.on{display:block}</style><p class='on x'>a<p>b", "b"),
        ("a.html", "<html><style>.x{text-decoration:line-through}</style><p class=x style='display:flex'>a<p>b", "b"),
        ("a.html", "<html><style>/* .x{display:none} */</style><p class=x>a", "a"),
        ("a.html", "<html><style>@import url(a.css);.hidden{visibility:hidden}</style><p class=hidden>20<p>25", "25"),
        ("a.html", "<html><style>.x{color:gray}.x{text-decoration:line-through}</style><i class=x>20</i>25", "25"),
        ("a.html", "<html><style>#more{display:none}</style><p id=more>a<script>show('#more')</script>", "a"),
        ("a.html", "<html><style>.x{display:none}@media(min-width:9em){.x{display:block}}</style><p class=x>a", "a"),
        (
            "a.html",
            "<html><pre>if a:\n    b<br>c</pre><input type=hidden value=x><input value='R&amp;D'>",
            "if a:\n    b\nc\nR&D",
        ),
        ("a.md", "Run <script>\n\n<script>\n\nGo <b>on</b> <del>not</del>", "Run <script>\n<script>\nGo on"),
        ("a.md", "cp <source> <dir> [here](<a b.md>) \\<x>", "cp <source> <dir> here <x>"),
        ("a.md", "a\n%%\nsecret\n\nmore\n%%\n\nb", "a\nb"),
        (
            "a.md",
            "The %%sql and %%time magics, `%%a%%`, [[ x ]], a[[1]]",
            "The %%sql and %%time magics, %%a%%, [[ x ]], a[[1]]",
        ),
        ("a.md", "> [!tip]- Frost\n> See [[Pump care]]. ![[a.png]]", "tip Frost See Pump care."),
        ("a.md", '=== "Linux"\n\n    Use *apt*.\n\n:::note Mind\nthe gap\n:::', "Linux\nUse apt.\nnote Mind\nthe gap"),
        ("a.md", "Fares[^1] rise.\n\n[^1]: Yearly.\n\n[^2]: Unused.", "Fares rise.\nYearly.\nUnused."),
        ("a.md", '+++\ntitle = "T"\nowner = "Jo"\n+++\nText', 'owner = "Jo"\nText'),
        ("a.mdx", "{/* old\n\nfee */}\n\n{/* a */} It is {/* 20 */}25 `{/* b */}`", "It is 25 {/* b */}"),
        ("a.mdx", "<i style={{color: 'red', textDecoration: 'line-through'}}>20</i> <i style={{top: 0}}>25</i>", "25"),
        ("a.mdx", "`<i style={{top: 0}}>`", "<i style={{top: 0}}>"),
        ("a.html", "<html><i style='text-decoration:#f00 line-through'>20</i><dialog>21</dialog>25", "25"),
        ("a.mdx", "import A from './a'\n\nimport duties are due", "import duties are due"),
    ],
)
def test_markup(name, source, text):
    assert document_of(name, source).text.strip() == text


def test_the_last_line_of_asciidocs_code_is_no_heading():
    source = "-----\nTitle\n-----\n\nText\n\n--------\n$ git log\n\nHEAD is at 42\n--------\n\nNext\n----\n\nMore"
    assert [heading.text for heading in document_of("a.txt", source).headings] == ["Title", "Next"]


def test_a_mailbox(tmp_path):
    first, second = EmailMessage(), EmailMessage()
    first["Subject"], second["Subject"] = "Möte", "Fares"
    first.set_content("We meet in Malmö.", charset="iso-8859-1", cte="base64")
    second.set_content("It costs 20 25.")
    second.add_alternative("<p>It costs <s>20</s> 25.</p>", subtype="html")
    second.add_attachment(b"x", maintype="application", subtype="pdf", filename="fares.pdf")
    (tmp_path / "Sent").write_bytes(b"".join(b"From - Tue Jan  1 09:00:00 2030\n" + bytes(m) for m in (first, second)))
    (tmp_path / "one.eml").write_bytes(bytes(first).replace(b"\n", b"\r\n"))
    document = read_document(tmp_path / "Sent")
    assert document.text == "Möte\nWe meet in Malmö.\nFares\nIt costs 25.\n" and "fares.pdf" in document.warning
    assert read_document(tmp_path / "one.eml").text == "Möte\nWe meet in Malmö.\n"


LINES = st.sampled_from(
    ["Pump manual", "Warranty: 5 years", "Building %d", "%d Chapter two", "goes on", "It ends.", "v"]
)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.lists(LINES, min_size=1, max_size=4), min_size=2, max_size=5))
def test_no_line_of_a_pdf_is_lost(tmp_path_factory, forms):
    pages = [[form.replace("%d", str(number)) for form in lines] for number, lines in enumerate(forms, 1)]
    text = f" {read_document(write_pdf(tmp_path_factory.mktemp('pdf') / 'a.pdf', pages)).text}"
    lines = [line for page in pages for line in page]
    assert [line for line in lines if f" {line} " not in text] == []
    assert text.count("Warranty") == lines.count("Warranty: 5 years")


AMOUNTS = st.from_regex(r"[-+£$<]?[0-9]{1,2}([.,][0-9])?%?", fullmatch=True)


@settings(derandomize=True, deadline=None)
@given(st.lists(AMOUNTS, min_size=2, max_size=2, unique=True), st.sampled_from(["a.html", "b/a.md", "b.txt"]))
def test_passages_that_differ_in_a_number_are_both_shown(amounts, name):
    text = "The limit for a night in a standard room, with breakfast, is %s, and staff must keep all receipts."
    documents = {"a.md": text % amounts[0], name: text % amounts[1], "copy.txt": text.replace(" ", "  ") % amounts[0]}
    assert {found.text for found in DocumentIndex(documents).best("limit", 3)} == {text % each for each in amounts}
