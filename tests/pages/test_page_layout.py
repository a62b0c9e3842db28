"""What a model reads of a candidate: its headings, and a table row by row."""

from unittest.mock import Mock

import pytest
from helpers import page

from utils.models.model_flags import WindowArguments
from utils.models.windows import Windower
from utils.pages import layout
from utils.pages.formats import parse_page
from utils.pages.layout import ADDED, OpenPage
from utils.pages.page import training_answer


def opened(*parts, page_input="candidates", **labels):
    return OpenPage(parse_page(page(1, parts, **labels), "page"), page_input)


def read(page, candidate):
    example, numbers = page.example(candidate, training_answer(page.page.annotations))
    words = example.context.split(" ")
    assert all(page.tokens[number] == word for word, number in zip(words, numbers, strict=True) if number != ADDED)
    return example


def row(*cells, tag="Td"):
    return "<Tr> " + " ".join(f"<{tag}> {cell} </{tag}>" for cell in cells) + " </Tr>"


def test_a_candidate_has_the_headings_above_it():
    parts = ["<P> lead </P>", "<H2> Races ( edit ) </H2> <H3> 1985 </H3>", "<P> deep </P>", "<H2> Fans </H2>"]
    found = opened(*parts, "<P> last </P>")
    assert [read(found, number).context for number in range(3)] == [
        "Title : <P> lead",
        "Title - Races - 1985 : <P> deep",
        "Title - Fans : <P> last",
    ]


def test_a_released_checkpoint_reads_only_the_candidate():
    assert read(opened("<Table>", row("a", "b"), "</Table>", page_input="bare"), 0).context == "<Table> <Tr> a b"


def test_a_cell_has_its_columns_header_also_beside_a_cell_that_spans_rows():
    rows = [row("Year", "Winner", tag="Th"), '<Tr> <Td_rowspan="2"> 1985 </Td> <Td> Mira </Td> </Tr>', row("Jon")]
    found = opened("<Table>", *rows[:2], row("Jon", "again"), "</Table>")
    assert read(found, 0).context == (
        "Title : <Table> <Tr> Year ; Winner <Tr> Year : 1985 ; Winner : Mira <Tr> Winner : Jon ; again"
    )
    assert read(found, 2).context == "Title : <Tr> Year : 1985 ; Winner : Mira"


def test_rows_read_as_in_their_table_in_any_order_and_cost_no_more_for_a_longer_one(monkeypatch):
    def table(count):
        inner = f"<Table> {row('Age', 'Club', tag='Th')} {row('9', 'Oslo')} </Table>"
        rows = [row(1900 + year, "Mira") for year in range(count)]
        heads = row("Year", "Winner", tag="Th"), row("Day", "Loser", tag="Th")
        return opened("<Table>", heads[0], *rows, row("x", inner), heads[1], row("Monday", "Jon"), "</Table>")

    found = table(1)
    contexts = [read(found, number).context.removeprefix("Title : <Tr> ") for number in (8, 6, 3, 2)]
    assert contexts == [
        "Day : Monday ; Loser : Jon",
        "Age : 9 ; Club : Oslo",
        "Year : x ; Winner : Age Club 9 Oslo",
        "Year : 1900 ; Winner : Mira",
    ]
    looked_at = Mock(side_effect=layout.tag_of)
    monkeypatch.setattr(layout, "tag_of", looked_at)
    found = table(100)
    for number in reversed(range(len(found.page.candidates))):
        read(found, number)
    assert looked_at.call_count < 5 * len(found.tokens)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_late_row_is_read_with_its_headings_and_labelled(tokenizer_of, family):
    rows = [row("Year", "Winner", tag="Th"), *(row(year, "nobody") for year in range(1700, 2000)), row(2000, "Mira")]
    example = read(opened("<Table>", *rows, "</Table>", long=0, shorts=["Mira"]), 0)
    tokenizer = tokenizer_of(family)
    windows = Windower(tokenizer, WindowArguments()).cut([example], [0])
    texts = [
        tokenizer.decode(ids[start:]).strip().lower()
        for ids, start in zip(windows["input_ids"], windows["context_start"], strict=True)
    ]
    assert len(texts) > 10 and all(text.startswith("title") for text in texts)
    start, end = windows["start_position"][-1], windows["end_position"][-1]
    assert tokenizer.decode(windows["input_ids"][-1][start : end + 1]).strip().lower() == "mira"
