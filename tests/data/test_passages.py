"""Passages, their ranking, and --max_windows in the stages and in `Reader`."""

import math
from collections import Counter

import pytest
from helpers import PAGES, SMALL, flat, load, question_logits, run, write_lines
from hypothesis import given
from hypothesis import strategies as st

import run_ensemble
import run_expert
from utils import InputError, Reader
from utils.data.examples import Example, gold_answers_kept
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.models import windows as windowing
from utils.postprocess.combining import PRODUCT
from utils.postprocess.decoding import DecodingArguments
from utils.storage.logits import read_logits
from utils.text import passages
from utils.text.bm25 import BM25, TermCounts
from utils.text.passages import PassageSize, cut_passages, with_best_passages

FILLER = "The rain fell on the old town all day long. " * 12
CONTEXT = f"{FILLER}Mira won the marathon in Oslo. {FILLER}The bakery sells rye bread. {FILLER}"
RECORDS = [
    flat("race", "Who won the marathon?", CONTEXT, "Mira"),
    flat("bread", "What does the bakery sell?", CONTEXT, "rye bread"),
    flat("lost", "Where did rain fall all day long?", CONTEXT, "Oslo"),
    flat("short", "Who won?", "Mira won.", "Mira"),
]


@given(st.text("ab 1.\n米\u0301é", max_size=300), st.integers(1, 30), st.data())
def test_passages_cover_every_character_that_is_no_space(text, length, data):
    spans = cut_passages(text, PassageSize(length, data.draw(st.integers(0, length - 1))))
    covered = {index for start, end in spans for index in range(start, end)}
    assert covered >= {index for index, character in enumerate(text) if not character.isspace()}
    assert spans == sorted(set(spans))


def test_the_scores_are_those_of_the_bm25_formula():
    texts = ["red fox red", "blue fox jumps over it", "green frog", "red frog sits"]
    numbers, scores = BM25([TermCounts.of(texts[:1]), TermCounts.of(texts[1:])]).best("Which red frog?", 4)

    def by_hand(text):
        counts, mean = Counter(text.split()), sum(len(each.split()) for each in texts) / 4
        rarity = math.log(1 + (4 - 2 + 0.5) / (2 + 0.5))  # Both words are in two of the four texts.
        damping = 1.5 * (0.25 + 0.75 * counts.total() / mean)
        return sum(rarity * counts[word] / (counts[word] + damping) for word in ("red", "frog"))

    assert numbers.tolist() == [3, 0, 2, 1]
    assert scores == pytest.approx([by_hand(texts[number]) for number in numbers], abs=1e-6)


@pytest.mark.parametrize("text", ["?! " * 99, "word " * 99])
def test_a_question_that_matches_nothing_gets_the_first_passages(text):
    (cut,) = with_best_passages([Example("1", "Who?", text)], 2, PassageSize(10, 2))
    assert list(cut.passages) == cut_passages(text, PassageSize(10, 2))[:2]


@pytest.mark.parametrize("language", ["zh", "hi", "de"])
def test_the_cut_keeps_most_answers_in_any_script(real_data, language):
    examples = read_questions(Source("xquad", real_data / f"xquad/xquad.{language}.json"))[0].examples[:300]
    text = "\n".join(dict.fromkeys(example.context for example in examples))
    moved = [
        Example(
            e.id,
            e.question,
            text,
            e.answers,
            tuple((a + text.index(e.context), b + text.index(e.context)) for a, b in e.spans),
        )
        for e in examples
    ]
    size = PassageSize.for_window(384, 128)
    kept, total = gold_answers_kept(with_best_passages(moved, 3, size))
    assert len(cut_passages(text, size)) > 30 and kept / total > 0.85


def test_members_read_the_same_passages_and_reader_gives_the_stages_answers(save_logits, tmp_path, caplog):
    data = write_lines(tmp_path / "papers.jsonl", RECORDS)
    flags = {"validation_file": data, "test_file": data, "max_seq_length": 64, "doc_stride": 16, "max_windows": 2}
    with caplog.at_level("INFO", "qa_experts"):
        runs = [save_logits(tmp_path / family, family, **flags) for family in ("bert", "roberta")]
    assert "--max_windows kept 3 of 4 gold answers (75%)" in caplog.text
    assert load(runs[0] / "eval_results.json")["eval_gold_kept"] == 75

    def ranges(row):
        return [
            (row.offsets[end - size, 0], row.offsets[end - 1, 1])
            for size, end in zip(row.sizes, row.sizes.cumsum(), strict=True)
        ]

    bert, roberta = (
        [ranges(row) for row in read_logits(folder / "eval/papers/logits.parquet").rows] for folder in runs
    )
    assert bert == roberta and list(map(len, bert)) == [2, 2, 2, 1]
    assert any("Mira won the marathon" in CONTEXT[start:end] for start, end in bert[0])

    run(run_ensemble, experts=runs, output_dir=tmp_path / "ensemble")
    reader, questions = (
        Reader(tmp_path / "ensemble", precision="fp32"),
        [{k: r[k] for k in ("question", "context")} for r in RECORDS],
    )
    assert [found["answer"] for found in reader(questions)] == list(
        load(tmp_path / "ensemble/eval/papers/predictions.json").values()
    )

    save_logits(tmp_path / "whole", "bert", **flags | {"max_windows": 99})
    with pytest.raises(InputError, match="read different passages"):
        run(run_ensemble, experts=[runs[1], tmp_path / "whole"], output_dir=tmp_path / "mixed")
    with pytest.raises(InputError, match="--max_windows was 2 and is now 3"):
        save_logits(runs[0], "bert", **flags | {"max_windows": 3})


def test_training_reads_every_window(save_logits, tmp_path):
    data = write_lines(tmp_path / "papers.jsonl", RECORDS)
    flags = {"train_file": data, "do_train": True, "do_predict": True, "max_steps": 2, "save_strategy": "no"}
    cut, whole = save_logits(tmp_path / "cut", max_windows=1, **flags), save_logits(tmp_path / "whole", **flags)
    assert (cut / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


def test_a_context_is_indexed_once_and_the_tokenizer_built_once(tiny_model, monkeypatch):
    reader, built = Reader(tiny_model(), precision="fp32"), []
    whole = reader("Who won?", CONTEXT * 3)
    monkeypatch.setattr(windowing, "Tokenizer", None)
    monkeypatch.setattr(passages, "BM25", lambda parts: built.append(1) or BM25(parts))
    reader(["Who won?", "What is sold?"], CONTEXT * 3, max_windows=1)
    reader("Where?", CONTEXT * 3, max_windows=2)
    assert len(built) == 1 and reader("Who won?", CONTEXT * 3, max_windows=99) == whole


def test_no_answer_reaches_across_text_that_was_not_read():
    one = question_logits([(0, 4, 9, 0)], [(50, 54, 0, 8)])
    other = question_logits([(0, 2, 9, 0), (2, 4, 0, 0)], [(50, 54, 0, 8)])
    assert PRODUCT.predict([one, other], DecodingArguments()).spans[0][:2] == (0, 2)


def test_mistakes(tiny_model, tmp_path):
    pages = write_lines(tmp_path / "pages.jsonl", PAGES)
    with pytest.raises(InputError, match="--candidates_from"):
        run(
            run_expert,
            **SMALL,
            model_name_or_path=tiny_model(),
            test_file=pages,
            max_windows=2,
            output_dir=tmp_path / "out",
        )
    with pytest.raises(InputError, match="max_windows must be at least 1"):
        Reader(tiny_model())("Who?", "Mira.", max_windows=0)
