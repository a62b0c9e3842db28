"""Right, partly right and wrong."""

import pytest

from utils.documents.evaluation import verdict_of

CASES = """£48 | 48 | right
48 | £48.00 | right
$48 | £48 | wrong
£84,000 | 84000 | right
48 million | 48 | partly right
£32 in the UK and £48 abroad | 48 | partly right
-5 °C | 5 °C | wrong
4.5 | 45 | wrong
100 | 10 | wrong
two hours | 2 hours | right
two hours | six hours | wrong
27 | 27 days | right
27 weeks | 27 months | wrong
every 500 hours | 500 hours | right
Monday mornings | Thursday mornings | wrong
Anna Smith | John Smith | wrong
Smith | John Smith | partly right
before 9:30 | after 9:30 | wrong
not allowed | allowed | wrong
allowed | not allowed | wrong
Monday or Thursday | Monday | partly right
 | Leeds | wrong
close the valve, then open the drain | shut the valve and open the drain | partly right"""


@pytest.mark.parametrize("case", CASES.splitlines())
def test_verdicts(case):
    given, expected, verdict = case.split(" | ")
    assert verdict_of("How many days, or what?", given, expected) == verdict


def test_a_choice_that_the_question_offers_must_still_be_made():
    assert [verdict_of("Is it red or blue?", given, "blue") for given in ("red", "blue")] == ["wrong", "right"]
