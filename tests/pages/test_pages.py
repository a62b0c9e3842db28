"""Reading pages, turning candidates into examples, and drawing them."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ENCODERS, flat, page, write_lines

from utils.data.examples import AnswerType, QuestionSet
from utils.data.sources import resolve_sources
from utils.errors import InputError
from utils.models.checkpoints import load_checkpoint
from utils.models.model_flags import ModelArguments, WindowArguments
from utils.models.window_tables import windows_in_memory
from utils.models.windows import Windower
from utils.pages.cache import open_pages
from utils.pages.draws import Selection, TrainingDraw
from utils.pages.layout import MARKUP, DrawnCandidates
from utils.pages.page import Answer, Place, training_answer
from utils.training.sampling import bootstrap_counts

TABLE = '<Table> <Tr> <Td_colspan="2"> Mira </Td> <Td> and Tomas </Td> </Tr> <Tr> <Td> Ines </Td> </Tr> </Table>'
FOUR = [f"<P> {word} </P>" for word in ("gold", "near", "far", "never")]


def opened(source):
    return open_pages(resolve_sources([str(source)])[0])


@pytest.fixture
def pages_of(tmp_path):
    return lambda *records: opened(write_lines(tmp_path / "pages", records))


def examples_of(pages):
    return list(DrawnCandidates(pages, np.array([(0, index) for index in range(len(pages[0].candidates))]), "bare"))


def fixed_scores(*scores):
    return SimpleNamespace(of=lambda page: np.array(scores))


def test_original_and_hub_layouts_give_the_same_page(tmp_path, pages_of):
    simple = page(-5269403993925950076, ['<P> <Td_colspan="2"> Mira won </P>'], 0, ["Mira"])
    tokens = [token.replace("_", " ") for token in simple["document_text"].split(" ")]
    columns = {"token": tokens, "start_byte": [*range(0, 80, 10)], "end_byte": [*range(9, 80, 10)]}
    original = {key: value for key, value in simple.items() if key != "document_text"}
    original["document_tokens"] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    hub = {
        "id": "-5269403993925950076",
        "question": {"text": simple["question_text"]},
        "document": {"tokens": columns},
        "long_answer_candidates": {"start_token": [3], "end_token": [8], "top_level": [True]},
        "annotations": {
            "long_answer": [{"start_token": 3, "end_token": 8}] * 3,
            "short_answers": [{"start_token": [5], "end_token": [6]}, *[{"start_token": [], "end_token": []}] * 2],
            "yes_no_answer": [-1, 0, 1],
        },
    }
    write_lines(tmp_path / "hub/validation.jsonl", [hub])
    read = [pages_of(simple)[0], pages_of(original)[0], opened(f"hf:{tmp_path}/hub:validation")[0]]
    assert {(each.id, each.text, each.fingerprint, each.annotations[0]) for each in read} == {
        ("-5269403993925950076", simple["document_text"], read[0].fingerprint, Answer(Place(3, 8), (Place(5, 6),)))
    }
    assert read[1].token_bytes[5].tolist() == read[2].token_bytes[5].tolist() == [50, 59]
    assert [each.yes_no for each in read[2].annotations] == ["NONE", "NO", "YES"]


def test_kaggles_record(real_data):
    pages = opened(real_data / "nq/kaggle_test_record.json")
    assert (pages.ids, pages.labelled) == (["-1220107454853145579"], False)


def test_the_cache_is_read_once_and_follows_the_content(pages_of, monkeypatch):
    records = [page(number, [f"<P> text {number} </P>"]) for number in range(150)]
    assert [each.text for each in pages_of(*records)] == [record["document_text"] for record in records]
    assert pages_of(page(0, ["<P> changed </P>"]))[0].text.endswith("changed </P>")
    monkeypatch.setattr("utils.pages.cache.parse_page", None)
    assert pages_of(*records)[149].id == "149"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (page(1, FOUR), "line 2: the id 1 is used twice"),
        (page(2, FOUR) | {"document_text": "too short"}, "line 2: candidate 0 has the tokens 3:6"),
        (page(2, FOUR) | {"long_answer_candidates": [{"start_token": 3}]}, "line 2: the field 'end_token' is missing"),
        (page(2, FOUR) | {"long_answer_candidates": [3]}, "line 2: not a Natural Questions record"),
        (page(2, FOUR) | {"annotations": []}, "line 2: some pages have annotations and some have none"),
        (page(2, FOUR, 0, yes_no="maybe"), "line 2: `yes_no_answer`"),
        (page(2, FOUR, question=" "), "line 2: the question is blank"),
        (flat(), "line 2: not a Natural Questions page"),
    ],
)
def test_a_bad_page_is_named(pages_of, second, message):
    with pytest.raises(InputError, match=message):
        pages_of(page(1, FOUR), second)


def test_only_the_gold_one_of_nested_candidates_is_labelled_and_its_span_covers_all_short_spans(pages_of):
    table, row, other = examples_of(pages_of(page(1, [TABLE], 1, ["Mira", "Tomas"])))
    assert (table.context, table.answer_type) == ("<Table> <Tr> Mira and Tomas <Tr> Ines", AnswerType.NONE)
    assert (row.answers, row.spans, row.answer_type) == (("Mira and Tomas",), ((5, 19),), AnswerType.SHORT)
    assert other.answer_type == AnswerType.NONE


@pytest.mark.parametrize(
    ("yes_no", "kind"), [("YES", AnswerType.YES), ("NO", AnswerType.NO), ("NONE", AnswerType.LONG)]
)
def test_answers_without_a_span(pages_of, yes_no, kind):
    gold = examples_of(pages_of(page(1, FOUR, 0, yes_no=yes_no)))[0]
    assert (gold.answer_type, gold.spans) == (kind, ())


def test_five_annotations_give_the_majoritys_answer():
    one, two, short = Place(0, 9), Place(9, 20), (Place(10, 11),)
    assert training_answer((Answer(one, short), Answer(two), Answer(two, short))) == Answer(two, short)
    assert training_answer((Answer(two, short), Answer(two))) == Answer(two)
    assert training_answer((Answer(two, short), Answer())) == Answer()


@pytest.mark.parametrize("family", ENCODERS)
def test_a_very_long_candidate_gets_windows_and_markup_costs_one_token(pages_of, tiny_model, family):
    tokenizer = load_checkpoint(
        ModelArguments(str(tiny_model(family))), 64, trains=True, page_input="candidates"
    ).tokenizer
    lengths = [
        len(tokenizer(text, add_special_tokens=False).input_ids) for text in (" the", f" the {' '.join(MARKUP)} the")
    ]
    assert lengths == [1, 11]
    examples = examples_of(pages_of(page(1, [f"<P> {'so ' * 500}Mira won </P>"], 0, ["Mira"])))
    windows = windows_in_memory(QuestionSet("set", examples), Windower(tokenizer, WindowArguments(64, 0)))
    assert windows.column("answer_type").tolist() == [AnswerType.LONG] * 8 + [AnswerType.SHORT]


def test_as_many_negatives_as_positives_afresh_each_epoch_and_from_unanswerable_pages_too(pages_of):
    pages = pages_of(*(page(number, FOUR, 0 if number < 10 else None) for number in range(20)), page(20, []))
    draw = TrainingDraw(pages, np.ones(21, dtype=int), False, None, seed=0)
    assert draw.positives.tolist() == [[number, 0] for number in range(10)]
    first, second = draw.negatives(2)
    assert len(first) == len(second) == len(set(first[:, 0])) == 10
    assert first.tolist() == draw.negatives(1)[0].tolist() != second.tolist()
    assert first[:, 0].min() < 10 <= first[:, 0].max()
    assert not any(number < 10 and candidate == 0 for number, candidate in [*first, *second])


@pytest.mark.parametrize(("hard", "shares"), [(None, [1 / 3] * 3), (fixed_scores(0.99, 0.6, 0.2, 0), [0.75, 0.25, 0])])
def test_negatives_are_uniform_or_in_proportion_to_the_scores(pages_of, hard, shares):
    draw = TrainingDraw(pages_of(page(1, FOUR, 0)), np.array([3000]), False, hard, seed=0)
    counts = Counter(draw.negatives(1)[0][:, 1].tolist())
    assert [counts[index] / 3000 for index in range(4)] == pytest.approx([0, *shares], abs=0.03)


def test_a_bootstrap_resample_keeps_the_size_and_about_63_percent():
    counts = bootstrap_counts(10_000, seed=1)
    assert (counts.sum(), (counts > 0).mean()) == (10_000, pytest.approx(1 - 1 / np.e, abs=0.02))
    assert (counts != bootstrap_counts(10_000, seed=2)).any()


def test_selection(pages_of):
    pages = pages_of(page(1, [TABLE, *FOUR[:2]], 1))
    scores = fixed_scores(0.1, 0.9, np.nan, 0.5, 0.3)
    assert Selection().of(pages[0]) == [0, 1, 2, 3, 4]
    assert Selection(scores=scores, top_k=10).of(pages[0]) == [0, 1, 3, 4]
    assert Selection(scores=scores, top_k=2).of(pages[0]) == [1, 3]
    assert Selection(True, scores, top_k=2, least_score=0.4).of(pages[0]) == [3]
    assert TrainingDraw(pages, np.ones(1, dtype=int), True, None, 0).unreachable == ["1"]
