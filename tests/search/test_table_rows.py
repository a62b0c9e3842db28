"""Which rows of a table the reader gets, and when a value from one may stand out."""

import re

import pytest

from utils.documents.document_files import document_of
from utils.documents.sections import Passage, sentences
from utils.documents.table_rows import Excerpt, is_row_in_doubt

FARES = """Boats leave daily.

| Route | Adult | Child |
|--|--|--|
| Skerry | 18 | 7 |
| North Holm | 22 | 11 |
| South Holm | 24 | 12 |

Pay on board.

    if late:
        wait
"""
SKERRY, NORTH = "Route: Skerry | Adult: 18 | Child: 7", "Route: North Holm | Adult: 22 | Child: 11"
SOUTH = "Route: South Holm | Adult: 24 | Child: 12"


def passage_of(*headings):
    document = document_of("a.md", f"Not in the passage.\n\n{FARES}")
    return Passage(document, document.text.index("Boats"), len(document.text.rstrip()), headings)


@pytest.mark.parametrize(
    ("question", "heading", "rows", "singled_out"),
    [
        ("What is the child fare to Skerry?", "Fares", [SKERRY], [SKERRY]),
        ("What does South Holm cost?", "Fares", [SOUTH], [SOUTH]),
        ("Which route costs 22?", "Fares", [NORTH], [NORTH]),
        ("What is the child fare to Holm?", "Fares", [NORTH, SOUTH], []),
        ("Is Skerry cheaper than North Holm?", "Fares", [SKERRY, NORTH], []),
        ("Where do I pay?", "Fares", ["Route | Adult | Child", SKERRY, NORTH, SOUTH], []),
        ("What is the Skerry Line's fare to North Holm?", "Skerry Line", [NORTH], [NORTH]),
    ],
)
def test_the_reader_gets_the_prose_and_the_rows_that_match_best(question, heading, rows, singled_out):
    passage = passage_of(heading)
    read = Excerpt(question, passage)
    assert read.context == f"{heading}: Boats leave daily. {' '.join(rows)} Pay on board. if late: wait"
    for word in re.compile(r"\S+").finditer(read.context, len(passage.lead_in)):
        assert passage.text[read.in_text(word.start()) : read.in_text(word.end())] == word[0]
    assert read.in_text(read.context.index(rows[-1])) == passage.text.index(rows[-1])
    sure = [row for row in (SKERRY, NORTH, SOUTH) if not is_row_in_doubt(question, passage, passage.text.index(row))]
    assert sure == singled_out
    assert not is_row_in_doubt(question, passage, passage.text.index("board"))


@pytest.mark.parametrize(
    ("name", "source", "row", "is_in_doubt"),
    [
        ("a.md", "Child\n\n- Skerry: 7 crowns\n- Holm: 11 crowns\n- Ansa: 9 crowns", "Holm: 11 crowns", False),
        ("a.txt", "Child\nSkerry 7 crowns\nHolm 11 crowns\nAnsa 9 crowns", "Holm 11 crowns", False),
        ("a.txt", "Child\nSkerry   18   7\nHolm     22   11\nAnsa     20   9", "Holm     22   11", True),
    ],
)
def test_lists_of_values_and_tables_in_plain_text_have_rows_too(name, source, row, is_in_doubt):
    document, question = document_of(name, source), "What is the child fare to Holm?"
    passage = Passage(document, 0, len(document.text.rstrip()))
    read, at = Excerpt(question, passage), passage.text.index(row)
    assert read.context == f"Child {row}"
    assert is_row_in_doubt(question, passage, passage.text.index("Child"))
    assert is_row_in_doubt(question, passage, at) == is_in_doubt
    assert (at, at + len(row)) in sentences(passage)


@pytest.mark.parametrize(
    "text",
    [
        "In Holm the load rose (OR: 3.57, CI =\n1.30-9.82, P = 0.013) and in Ansa (OR: 5.71, 95%\nCI = 1.40-23.3) by 2",
        "Holm was built in 1820 and\nAnsa was rebuilt in 1905,\nSkerry last of all in 1950.",
        "Holm has 2 piers.\nAnsa has 3 piers.",
    ],
)
def test_prose_with_numbers_is_read_whole(text):
    passage = Passage(document_of("a.txt", text), 0, len(text))
    assert Excerpt("What about Holm?", passage).context == text.replace("\n", " ")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.txt", "Event: Summer party\nDate: 4 July\nVenue: Old Mill"),
        ("a.html", "<html><table><tr><td>Event<td>Summer party<tr><td>Date<td>4 July<tr><td>Venue<td>Old Mill"),
        ("a.md", "| Field | Value |\n|--|--|\n| Event | Summer party |\n| Date | 4 July |"),
    ],
)
def test_a_form_is_read_whole_if_the_question_names_one_of_its_values(name, source):
    document = document_of(name, source)
    passage = Passage(document, 0, len(document.text.rstrip()))
    assert Excerpt("When is the party?", passage).context == passage.context
