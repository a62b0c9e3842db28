"""For each kind of fault in faults/, an input of another shape: Word, slides, sheets and mail."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock
from openpyxl.styles import Font

from utils import DocumentIndex, limits
from utils.documents.document_files import read_document

FAULTS = Path(__file__).with_name("faults")


@pytest.fixture
def changed(tmp_path):
    """Reads a file of faults/ after replacing, in its parts, the matches of these patterns. A new part is added."""

    def read(folder, *changes):
        (path,) = (FAULTS / folder).iterdir()
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / path.name, "w") as new:
            parts = {name: old.read(name) for name in old.namelist()}
            for ending, pattern, text in changes:
                name = next((name for name in parts if name.endswith(ending)), ending)
                xml, count = re.subn(
                    pattern, lambda _, text=text: text, parts.get(name, b"").decode(), count=1, flags=re.DOTALL
                )
                assert count
                parts[name] = xml.encode()
            for name, data in parts.items():
                new.writestr(name, data)
        return read_document(tmp_path / path.name)

    return read


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def body(*paragraphs):
    xml = "".join(each if each.startswith("<w:tbl>") else f"<w:p>{each}</w:p>" for each in paragraphs)
    return "document.xml", "(?<=<w:body>).*(?=</w:body>)", xml


def math(name, *parts, **named):
    inner = (f"<m:{key}>{part}</m:{key}>" for key, part in named.items())
    return re.sub(
        r">([^<>]+)<(?!/m:t>)", r"><m:r><m:t>\1</m:t></m:r><", f"<m:{name}>{''.join([*parts, *inner])}</m:{name}>"
    )


SYMBOL = '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'
STYLES = f"""<w:style w:styleId="Greek"><w:rPr>{SYMBOL}</w:rPr></w:style>
<w:style w:styleId="Unit"><w:basedOn w:val="Greek"/></w:style><w:style w:styleId="Old"><w:rPr><w:dstrike/></w:rPr></w:style>
<w:style w:styleId="Clause"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style></w:styles>"""
BOX = '<w:r><w:pict><v:shape xmlns:v="urn:schemas-microsoft-com:vml" style="{}"><v:textbox><w:txbxContent><w:p>{}'
BOX += "</w:p></w:txbxContent></v:textbox></v:shape></w:pict></w:r>"
CELL = "<w:tc><w:p>{}</w:p></w:tc>".format


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (run("47 k") + run("W ", SYMBOL) + run("\uf0b1", SYMBOL) + run("5"), "47 kΩ ±5"),
        (run("5 ") + run("m", '<w:rStyle w:val="Unit"/>') + run("m") + run(" 7", '<w:rStyle w:val="Old"/>'), "5 µm"),
        (
            '<w:r><w:t>Paid </w:t><w:sym w:font="Wingdings" w:char="F0FC"/><w:noBreakHyphen/><w:t>3</w:t></w:r>',
            "Paid ✓-3",
        ),
        (
            run("10") + run("-", '<w:vertAlign w:val="superscript"/>') + run("6", '<w:vertAlign w:val="superscript"/>'),
            "10^-6",
        ),
        (run("2") + math("oMath", math("f", num="3", den="4")), "2 3/4"),
        (math("oMathPara", math("oMath", "2", math("f", num="a+b", den=math("sSup", e="x", sup="2")))), "2(a+b)/(x^2)"),
        (math("oMath", math("rad", deg="3", e="27"), "=", math("d", e="3")), "27^(1/3)=(3)"),
        (run("a") + BOX.format("width:9pt;visibility:hidden", run("b")) + BOX.format("width:9pt", run("c")), "a\nc"),
        (
            f"<w:tbl><w:tr>{CELL(run('A', '<w:b/>'))}{CELL(run('B', '<w:b/>'))}{CELL(run('C', '<w:b/>'))}</w:tr>"
            f'<w:tr><w:trPr><w:trHeight w:val="0" w:hRule="exact"/></w:trPr>{CELL(run("9")) * 3}</w:tr>'
            f'<w:tr><w:trPr><w:gridBefore w:val="1"/><w:gridAfter w:val="1"/></w:trPr>{CELL(run("2"))}</w:tr></w:tbl>',
            "A | B | C\nB: 2",
        ),
        (
            '<w:pPr><w:framePr w:dropCap="margin"/></w:pPr>' + run("1") + "</w:p><w:p><w:pPr/>" + run("962 came."),
            "1962 came.",
        ),
    ],
)
def test_word(changed, xml, text):
    assert changed("docx_numbering", body(xml), ("styles.xml", "</w:styles>", STYLES)).text.strip() == text


def test_a_sign_or_an_equation_that_cannot_be_read_is_named_and_never_guessed(changed):
    sign = '<w:r><w:sym w:font="Webdings" w:char="F035"/></w:r>'
    document = changed(
        "docx_numbering", body(run("Use ") + sign, run("Then ") + math("oMath", math("groupChr", e="12")))
    )
    assert document.text == "Use \ufffd\nThen \ufffd\n" and '"Use \ufffd", "Then \ufffd"' in document.warning


def test_clauses_are_numbered_through_styles_letters_and_restarts(changed):
    def item(text, level, number=1):
        return f'<w:pPr><w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{number}"/></w:numPr></w:pPr>{run(text)}'

    more = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="{start}"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for level, start, form, text in [
            (2, 1, "lowerLetter", "(%3)"),
            (3, 4, "upperRoman", "%4."),
            (4, 1, "bullet", "o"),
        ]
    )
    again = '<w:num w:numId="2"><w:abstractNumId w:val="0"/><w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride></w:num>'
    styled = '<w:pPr><w:pStyle w:val="Clause"/></w:pPr>' + run("A")
    items = [styled, item("B", 1), item("C", 2), item("D", 2), item("E", 3), item("F", 4), item("G", 1), item("H", 2)]
    document = changed(
        "docx_numbering",
        body(*items, item("I", 0, 0), styled, item("J", 0, 2), item("K", 1, 2)),
        ("styles.xml", "</w:styles>", STYLES),
        ("numbering.xml", "</w:abstractNum>", f"{more}</w:abstractNum>{again}"),
    )
    assert document.text.splitlines() == "7 A|7.1 B|(a) C|(b) D|IV. E|F|7.2 G|(a) H|I|8 A|1 J|1.1 K".split("|")


def series(name, categories, values, form="General"):
    def points(listed):
        return "".join(f'<c:pt idx="{i}"><c:v>{each}</c:v></c:pt>' for i, each in enumerate(listed) if each is not None)

    levels = "".join(f"<c:lvl>{points(level)}</c:lvl>" for level in categories)
    return (
        f"<c:ser><c:tx><c:v>{name}</c:v></c:tx><c:cat><c:multiLvlStrRef><c:multiLvlStrCache>{levels}"
        "</c:multiLvlStrCache></c:multiLvlStrRef></c:cat>"
        f"<c:val><c:numLit><c:formatCode>{form}</c:formatCode>{points(values)}</c:numLit></c:val></c:ser>"
    )


def test_a_chart_with_two_series_and_two_levels_of_categories(changed):
    quarters = [["Q3", "Q4", "Q1"], ["2029", None, "2030"]]
    xml = series("Sales", quarters, [5, None, 7]) + series("Margin", quarters, [0.1, 0.25, 0.3], "0%")
    assert changed("pptx_chart_values", ("chart1.xml", "<c:ser>.*</c:ser>", xml)).text.splitlines()[-3:] == [
        "2029 Q3 | Sales: 5 | Margin: 10%",
        "2029 Q4 | Margin: 25%",
        "2030 Q1 | Sales: 7 | Margin: 30%",
    ]


def test_a_chart_in_a_word_file(changed):
    with zipfile.ZipFile(FAULTS / "pptx_chart_values/sales.pptx") as slides:
        (chart,) = (slides.read(name).decode() for name in slides.namelist() if re.search(r"chart\d+\.xml$", name))
    drawing = '<w:r><w:drawing><c:chart xmlns:c="c" xmlns:r="r" r:id="own"/></w:drawing></w:r>'
    link = (
        "document.xml.rels",
        "</Relationships>",
        '<Relationship Id="own" Type="x/chart" Target="c.xml"/></Relationships>',
    )
    assert (
        "\nLeeds | Bicycles sold: 340\n"
        in changed("docx_numbering", body(drawing), link, ("word/c.xml", "", chart)).text
    )


def box(text, left, top, width=20):
    place = f'<a:off x="{left}00000" y="{top}00000"/><a:ext cx="{width}00000" cy="400000"/>'
    return (
        f'<p:sp><p:nvSpPr><p:cNvPr id="9" name=""/><p:cNvSpPr txBox="1"/><p:nvPr/></p:nvSpPr><p:spPr><a:xfrm>{place}'
        f"</a:xfrm></p:spPr><p:txBody><a:bodyPr/><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
    )


@pytest.mark.parametrize(
    ("boxes", "text"),
    [
        (
            [
                ("A", 1, 20),
                ("B", 25, 20),
                ("C", 50, 20),
                ("a", 2, 30),
                ("b", 26, 30),
                ("c", 51, 30),
                ("End", 1, 40, 70),
            ],
            "A a B b C c End",
        ),
        ([("Price:", 1, 20), ("12", 25, 20), ("Weight:", 1, 30), ("5", 25, 30)], "Price: 12 Weight: 5"),
        ([("Mon", 1, 20, 8), ("Swim", 10, 20, 60), ("Tue", 1, 30, 8), ("Row", 10, 30, 60)], "Mon Swim Tue Row"),
    ],
)
def test_columns_are_read_down_and_labelled_rows_across(changed, boxes, text):
    shapes = ("slide1.xml", "(?<=</p:sp>).*(?=</p:spTree>)", "".join(box(*each) for each in boxes))
    assert changed("pptx_columns", shapes).text.split() == ["Memberships", *text.split()]


def test_a_slides_title_is_read_as_it_is_drawn(changed):
    runs = [
        ("old ", 'strike="sngStrike"', ""),
        ("10", "", ""),
        ("3", 'baseline="30000"', ""),
        (" m", "", '<a:latin typeface="Symbol"/>'),
    ]
    xml = "".join(f"<a:r><a:rPr {attributes}>{font}</a:rPr><a:t>{text}</a:t></a:r>" for text, attributes, font in runs)
    assert changed("pptx_columns", ("slide1.xml", "<a:r>.*?</a:r>", xml)).text.startswith("10^3 µ\n")


@pytest.fixture
def sheet(tmp_path):
    """Gives a sheet to fill, and a function that reads it."""
    book = openpyxl.Workbook()

    def read():
        book.save(tmp_path / "a.xlsx")
        return read_document(tmp_path / "a.xlsx")

    return book.active, read


def test_cells(sheet):
    cells, read = sheet
    cells.append(
        [CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6")), "m", 500, -5, 47604, "a_x000D_\nb"]
    )
    cells["B1"].font, cells["C1"].number_format = Font(name="Symbol"), '[>=1000]0.0," kg";0" g"'
    cells["D1"].number_format, cells["E1"].number_format = '[<-9]0" low";0" high"', "[$-411]ge.m.d"
    assert (
        read().text == "Sheet\n10^6 | µ | 500 g | -5 | 2030-05-01 | a b\n"
        and "given plain: Sheet!D1." in read().warning
    )


def test_tables_side_by_side_without_marks_and_a_spacer_that_parts_none(sheet):
    cells, read = sheet
    rows = [
        ["Part", "Kg"],
        ["Axle", 31, None, "Firm", "Town"],
        ["Seat", 4, None, "Korr", "Hull"],
        [],
        ["Item", None, "Q1", "Q2"],
        ["Rope", None, 1, 2],
    ]
    for row in rows:
        cells.append(row)
    for name in ("A1", "B1", "D2", "E2", "A5", "C5", "D5"):
        cells[name].font = Font(bold=True)
    lines = read().text.splitlines()
    assert {"Part: Seat | Kg: 4", "Firm: Korr | Town: Hull", "Item: Rope | Q1: 1 | Q2: 2"} <= set(lines)


def test_a_merged_cell_whose_first_column_is_hidden(sheet):
    cells, read = sheet
    cells.append(["North", None, 5, 6])
    cells.merge_cells("A1:B1")
    cells.column_dimensions["A"].hidden = cells.column_dimensions["D"].hidden = True
    assert read().text == "Sheet\nNorth | 5\n"


def test_a_placeholder_is_no_value_but_a_computed_zero_is(changed):
    zero = ("sheet1.xml", "<v></v>|<v ?/>", "<v>0</v>")
    assert "Sheet!B3" in changed("xlsx_formula_unsaved", zero).warning
    assert changed("xlsx_formula_unsaved", zero, ("workbook.xml", 'fullCalcOnLoad="1"', "")).text.endswith(
        "Total | 0\n"
    )


def test_a_workbook_with_odd_styles_and_a_hidden_text_box(changed):
    assert "Osprey" in changed("xlsx_empty_fill", ("styles.xml", "<font>", '<font><family val="99"/><odd/>')).text
    assert "Hanne" not in changed("xlsx_text_box", ("drawing1.xml", "cNvPr ", 'cNvPr hidden="1" ')).text


def mailbox(folder, *messages):
    start = b"From - Tue Jan  1 09:00:00 2030\n"
    (folder / "Inbox").write_bytes(b"".join(start + message.encode("latin-1") + b"\n" for message in messages))
    return read_document(folder / "Inbox")


def parts(kind, *inner):
    return (
        f"Content-Type: multipart/{kind}; boundary={kind}\n\n"
        + "".join(f"--{kind}\n{each}\n" for each in inner)
        + f"--{kind}--"
    )


HTML, PLAIN = "Content-Type: text/html\n\n", "Content-Type: text/plain\n\n"
LONG = "The committee has agreed that the boathouse will be painted by"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (parts("alternative", f"{PLAIN}Full text.", f"{HTML}<html><body> <img src=a></body>"), "Full text."),
        (parts("alternative", f"{PLAIN}Plain.", HTML + "<ul><li>" * 200), "Plain."),
        (
            parts(
                "mixed",
                f"{HTML}<style>p{{display:none}}</style><!-- One",
                "Content-Type: image/png\n\nx",
                f"{HTML}<p>Two",
            ),
            "Two",
        ),
        (parts("mixed", f"{PLAIN}See below.", "Content-Type: message/rfc822\n\nSubject: Pay\n\n91,000"), "See below."),
        (f"{HTML}<script src=a.js></script><p hidden>Preview<p>Shown", "Shown"),
        (
            f"{PLAIN}Adult 12\nChild 6\n\n{LONG}\nOrla Venn.\n>From now on.",
            f"Adult 12\nChild 6\n{LONG} Orla Venn.\nFrom now on.",
        ),
        (
            "Content-Type: text/plain; format=flowed\n\n> It costs \n> 12.\nYes, it \n does.",
            "> It costs 12.\nYes, it does.",
        ),
        ("Content-Type: text/plain; charset=iso-2022-kr\n\n\x1b$)C\x0e0!\x0f", "가"),
        (
            "Subject: =?x-odd?q?M=C3=B6te?= =?utf-8?b?*?= \xc3\xa5\nContent-Type: text/plain; charset=hex\n\nZ\xfcrich",
            "Möte å\nZürich",
        ),
        ("From: <>,.@[\nDate: 99 Foo\n\nHello", "From: <>,.@[\nDate: 99 Foo\nHello"),
        ("X-Mozilla-Status2: 00200000\n\nGone", ""),
        ("X-Gmail-Labels: Opened,Trash\n\nGone", ""),
        ("X-Mozilla-Status: 0001\nX-Status: AF\nX-Gmail-Labels: Trash talk\n\nKept", "Kept"),
    ],
)
def test_a_message_beside_another(tmp_path, message, text):
    assert mailbox(tmp_path, message, f"{PLAIN}Last.").text == f"{text}\nLast.\n".lstrip()


def test_mail_in_utf_16_without_a_suffix(tmp_path):
    (tmp_path / "saved").write_bytes("\ufeffMIME-Version: 1.0\r\nSubject: Möte\r\n\r\nJörn".encode("utf-16-be"))
    assert read_document(tmp_path / "saved").text == "Möte\nJörn\n"


def test_input_past_a_limit_is_refused_unparsed_and_that_is_remembered(tmp_path, sheet, monkeypatch, caplog):
    cells, read = sheet
    cells.append(list(range(11)))
    read()
    mailbox(tmp_path, f"{PLAIN}Many words.")
    (tmp_path / "notes.txt").write_text("Kept.")
    monkeypatch.setattr(limits, "SHEET_CELLS", 10)
    monkeypatch.setattr(limits, "MAIL_WORDS", 5)
    monkeypatch.setattr("utils.documents.sheet_text.Workbook", None)
    monkeypatch.setattr("email.message_from_bytes", None)
    for _ in range(2):
        caplog.clear()
        assert list(DocumentIndex(tmp_path).current()[1]) == ["Inbox", "a.xlsx"]
        assert "more than 10 cells" in caplog.text and "more than 5 words" in caplog.text
        monkeypatch.setattr("utils.documents.document_index.read_document", None)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_message_keeps_its_lines_with_any_line_ends(tmp_path, end):
    lines = ["From: a@example.org", "Subject: Rota", "", "Driver: Finn", "Cook: Edda"]
    (tmp_path / "a.eml").write_bytes(end.join(lines).encode())
    assert read_document(tmp_path / "a.eml").text.endswith("Driver: Finn\nCook: Edda\n")
