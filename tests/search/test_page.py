"""The page and its sources, in a real browser."""

import base64
import gzip
import io
import shutil
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pypdfium2
import pytest
from helpers import request, write_pdf
from PIL import Image

from utils.documents import web_pages
from utils.documents.document_files import document_of, read_document
from utils.documents.pdf_picture import page_picture

from .conftest import HOSTILE, OILED

FAULTS = Path(__file__).with_name("faults")
slow = pytest.mark.slow


@pytest.fixture
def office(folder, served, browser):
    """The page, on an office's documents."""
    shutil.rmtree(folder)
    shutil.copytree(FAULTS / "office", folder)
    page = browser.new_page(viewport={"width": 800, "height": 300})
    page.goto(served[1])
    page.get_by_text("This searches").wait_for()
    yield page
    page.close()


def ask(page, question):
    page.fill("input", question)
    with page.expect_response("**/documents"):
        page.keyboard.press("Enter")
    return page.locator("li").first


def follow(page, question):
    ask(page, question).locator("a").click()
    page.locator("header").wait_for()


def marked_box(png, colour):
    """The left, top, right and bottom of a colour in a picture, as shares of its size."""
    pixels = np.array(Image.open(io.BytesIO(png)))
    rows, columns = np.nonzero((pixels == colour).all(axis=2))
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / (pixels.shape[1::-1] * 2)


@slow
def test_the_page_by_keyboard_on_a_phone_behind_a_proxy(served, folder, browser):
    (_, address), page, asked = served, browser.new_page(viewport={"width": 320, "height": 600}), []
    page.on("request", lambda sent: asked.append(sent.url))

    def status_after(question):
        page.fill("input", question)
        with page.expect_response("**/documents"):
            page.keyboard.press("Enter")
        return page.inner_text("#status")

    page.goto(address)
    page.get_by_text("This searches 2 documents.").wait_for()
    assert page.evaluate("document.activeElement.id") == "question"
    assert status_after(OILED) == "This seems to be the answer."
    assert page.inner_text("li .source") == "pump.md › Pump manual › Care"
    assert page.inner_text("h2") == page.inner_text("mark") == "every week" and HOSTILE in page.inner_text("li")
    assert page.inner_text(".sentence") == "The pump is oiled every week, by the porter."
    assert not page.locator("img").count() and page.evaluate("document.documentElement.scrollWidth") <= 320
    shared = page.url
    assert "nearest passages" in status_after("Who painted the Mona Lisa?")
    assert "“Mona”" in page.inner_text("#status") and not page.locator("h2, mark").count()
    page.go_back()
    page.locator("li .source a").first.click()
    assert page.inner_text("mark.answer") == "every week" and "drained" in page.inner_text("main")
    assert HOSTILE in page.inner_text("main") and not page.locator("img").count()
    page.goto(shared)
    assert page.inner_text("h2") == "every week" and page.input_value("input") == OILED
    assert (status_after(" "), status_after("oil " * 3000)[:25]) == (
        "The question is blank.",
        "The question is too long.",
    )

    (folder / "cut.docx").write_bytes(b"PK")
    status_after(OILED)
    page.get_by_text("1 file passed over").click()
    assert "cut.docx is damaged" in page.inner_text("footer") and str(folder) not in page.inner_text("footer")
    folder.rename(folder.with_name("moved"))
    assert "documents are gone" in status_after(OILED)
    assert request(served[0], "/health", method="GET")[0] == 503
    assert [url for url in asked if not url.startswith(address)] == []


@slow
def test_only_indexed_documents_are_served_and_never_as_live_markup(served, folder, tmp_path):
    port = served[0]
    (folder / "page.html").write_text("<html><p>Hello &lt;script&gt;a()&lt;/script&gt;<script>b()</script>")
    for name in ("passwords.txt", "../outside.txt"):
        (folder / name).write_text("private")
    with urlopen(f"http://127.0.0.1:{port}/source?document=page.html") as reply:
        assert b"<script" not in reply.read() and "script-src" not in reply.headers["Content-Security-Policy"]
    for name in ("passwords.txt", "../outside.txt", tmp_path / "outside.txt", folder / "pump.md"):
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"http://127.0.0.1:{port}/source?document={name}")
    assert request(port, "/source?document=pump.md&start=-1", method="GET")[0] == 400
    assert request(port, "/documents", method="GET")[1] == {
        "count": 3,
        "read_in_part": {},
        "passed_over": {},
        "gone": [],
    }
    for path, method in [("/", "GET"), ("/ask", "POST"), ("/documents", "GET"), ("/source?document=pump.md", "GET")]:
        for headers in [{"Host": "example.org"}, {"Origin": "https://example.org"}]:
            assert request(port, path, {"question": OILED}, method, headers=headers)[0] == 403


@slow
def test_a_near_miss_is_called_one_and_is_never_bold(office):
    doubts = {
        "How much annual leave do part-time staff get?": "“part-time”",
        "How often is the Heron pump cleaned?": "“cleaned”",
        "How often should the sieve be replaced?": "“replaced”",
        "What was the revenue in Q4?": "“target”",
        "Who is the warehouse manager?": "“was”",
        "Where do deliveries arrive?": "“used to”",
        "Where is the Heron pump made?": "“made”",
    }
    for question, word in doubts.items():
        assert word in ask(office, question).locator(".doubt").inner_text(), question
        assert office.inner_text("#status").startswith("No passage") and not office.locator("h2").count(), question
    ask(office, "Who holds the spare key to the canteen?")
    assert office.inner_text("#status").startswith("Nothing") and "canteen" in office.locator(".word").all_inner_texts()
    ask(office, "When is the travel desk open?")  # Two policies disagree.
    assert not office.locator("h2").count() and "Thursday" in office.inner_text("ol")
    for question, answer in {
        "What is the mileage rate?": "45p a mile",
        "How much leave do full-time staff get?": "27 days",
    }.items():
        first = ask(office, question)
        assert answer in first.locator("h2").inner_text() and not first.locator(".doubt").count()


@slow
def test_the_right_sentence_is_marked_and_has_its_own_page(office):
    first = ask(office, "Where is the defibrillator?")
    assert "canteen door" in first.locator("h2").inner_text() and "page 4" in first.locator("a").inner_text()
    assert ask(office, "How do I descale the dishwasher?").locator(".sentence").inner_text().startswith("Descale")
    assert "Red Kite" in ask(office, "Who are trips booked through in 2030?").inner_text()
    assert "“2030”" in office.inner_text(".doubt")
    follow(office, "How do I switch the child lock on?")
    assert office.title() == "dishwasher.pdf, page 3 of 6" and "Eco and Timer" in office.inner_text("mark")
    assert office.evaluate("document.querySelector('img').naturalHeight") > 1000
    office.get_by_text("Later").first.click()
    assert "Descale" in office.inner_text("main") and not office.locator("mark").count()


@slow
def test_a_source_has_its_structure_and_the_answer_in_its_place(office):
    follow(office, "What is the hotel limit in Berlin?")
    assert office.locator("tr:has(mark.answer) td").all_inner_texts() == ["Berlin", "£150", "Head of department"]
    assert office.inner_text("mark.answer") == "£150" and "Expenses" in office.locator("h2").all_inner_texts()
    assert 0 < office.locator("#passage").bounding_box()["y"] < 300
    office.get_by_text("Back to the answers").click()
    assert office.inner_text("h2") == "£150"
    follow(office, "How do I reset my token?")
    assert office.locator("ol li:has(mark)").count() == 4
    office.go_back()
    follow(office, "Who is our largest customer?")
    assert office.inner_text("section:has(mark.answer) .part") == "Slide 2"
    assert office.inner_text("mark.answer") == "Nordvik Marine"


@slow
def test_a_link_to_a_changed_or_deleted_file_says_so(office, folder):
    ask(office, "How often is the Heron pump oiled?")
    (file := folder / "products/heron.md").write_text("# News\n\nThe pump is now green.\n\n" + file.read_text())
    office.locator("li a").first.click()
    assert "has changed" in office.inner_text(".doubt") and not office.locator("mark").count()
    file.unlink()
    office.reload()
    assert "deleted" in office.inner_text(".doubt")
    office.get_by_text("Back to the answers").click()
    assert office.input_value("input") == "How often is the Heron pump oiled?"


@slow
def test_the_page_says_what_it_has_not_read(office):
    assert "mixed.pdf has no text layer on page 2, 3." in office.inner_text("footer")
    follow(office, "What is the cover sheet of the boiler house contract for?")
    assert "no text layer on page 2, 3" in office.inner_text(".doubt")


@slow
def test_back_keeps_the_answers_and_the_place_and_history_has_a_question_once(office):
    question, searches = "How do I descale the dishwasher?", []
    ask(office, question)
    length = office.evaluate("history.length")
    ask(office, question)
    assert office.evaluate("history.length") == length and office.title().startswith(question)
    office.on("request", lambda sent: searches.append(sent.method))
    office.locator("li a").last.scroll_into_view_if_needed()
    place = office.evaluate("scrollY")
    office.locator("li a").last.click()
    office.locator("header").wait_for()
    office.go_back()
    office.wait_for_timeout(300)
    assert place > 0 and office.evaluate("scrollY") == place and "POST" not in searches


def test_a_pdf_is_never_handed_out():
    document = read_document(file := FAULTS / "pdf_attachment/pdf_comment.pdf")
    page = web_pages.source_page(web_pages.Link(document="a.pdf"), document).body.decode()
    assert "%PDF" not in page and "passwords" not in page
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(page.split("base64,")[1].split('"')[0]))))
    with pypdfium2.PdfDocument(file) as pdf:
        bare, commented = (
            np.array(pdf[0].render(1800 / max(pdf[0].get_size()), draw_annots=flag).to_pil()) for flag in (False, True)
        )
    assert (shown == bare).all() and (shown != commented).any()


@pytest.mark.parametrize("turn", [0, 90])
def test_the_mark_is_drawn_where_pdfium_finds_the_words(tmp_path, turn):
    lines = ["The gate opens at six.", "The café is well-lit.", "The gate opens at six."]
    with pypdfium2.PdfDocument(write_pdf(tmp_path / "plain.pdf", [["Cover"], lines])) as pdf:
        width, height = pdf[1].get_size()
        pdf[1].set_rotation(turn)
        layer = pdf[1].get_textpage()
        layer.count_rects(*layer.search("six", index=30).get_next())
        left, bottom, right, top = np.array(layer.get_rect(0)) / ([width, height] * 2)
        pdf.save(saved := io.BytesIO())
    (file := tmp_path / "a.pdf.gz").write_bytes(gzip.compress(saved.getvalue()))
    text = " ".join(lines)
    marks = [(text.rindex("The"), len(text)), (text.rindex("six"), len(text) - 1)]
    expected = [bottom, left, top, right] if turn else [left, 1 - top, right, 1 - bottom]
    assert marked_box(page_picture(file, 2, text, marks)[0], (255, 224, 102)) == pytest.approx(expected, abs=0.006)


def test_a_long_table_is_shown_in_parts_that_lose_no_cell(browser, monkeypatch):
    monkeypatch.setattr(web_pages, "PART", 300)
    rows = "".join(
        f"<tr><td>a{n}<td><td><p>b{n}</p><td rowspan=2>c{n}<tr><td>d{n}<td>e{n}<td><p>f{n}" for n in range(12)
    )
    source = f"<html><ol start=7><li>Seven</ol><table><tr><th>A<th>B<th>C<th>D{rows}</table>"
    document, page, cells = document_of("a.html", source), browser.new_page(), []
    for part in range(1, len(document.text) // 300 + 2):
        page.set_content(web_pages.source_page(web_pages.Link(part=part), document).body.decode())
        assert ":" not in page.inner_text("main")  # The headers that each cell has for the reader.
        cells += page.locator("td, th, ol[start='7'] li").all_inner_texts()
    page.set_content(source)
    assert part > 2 and cells == page.locator("td, th, li").all_inner_texts()


@pytest.mark.parametrize("place", range(7))
def test_words_that_stand_in_a_table_but_in_no_cell_are_shown_as_a_browser_shows_them(browser, place):
    parts = ["<table><tbody>", "<tr><th>A<th>B</th>", "</tr>", "<tr>", "<td>one</td>", "<td>two</td>", "</tr>"]
    parts[place] += "Closed <b>in May</b>"
    source, page = f"<html>{''.join(parts)}</table>", browser.new_page()
    page.set_content(source)
    expected = page.inner_text("body").split()
    page.set_content(web_pages.source_page(web_pages.Link(), document_of("a.html", source)).body.decode())
    assert page.inner_text("main").split() == expected == ["Closed", "in", "May", "A", "B", "one", "two"]
    assert page.locator("main p").all_inner_texts() == ["Closed in May"]
