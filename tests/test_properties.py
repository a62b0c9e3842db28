"""Seeded property tests of the readers, the windows and the span search."""

import csv
import functools
import io
import json

import numpy as np
import pytest
from helpers import ENCODERS, flat
from hypothesis import example, given, settings
from hypothesis import strategies as st

from utils.data.examples import Example
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.errors import InputError
from utils.models.model_flags import WindowArguments
from utils.models.windows import Windower
from utils.postprocess import decoding

quick = functools.partial(settings, derandomize=True, database=None, deadline=None)
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\r") | st.sampled_from(
    list(" \n\t,;\"'[]{}東🙂é\u0301\u2028")
)
TEXT = st.text(CHARACTERS, max_size=40)
WORDY = st.tuples(TEXT, st.sampled_from("aZ7東"), TEXT).map("".join).map(str.strip)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(["", "Mira", "Mira won."]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "answer_start", "char_spans", "start", "result", "value"]), inner)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "data"

    def read_bytes(content):
        path.write_bytes(content)
        return read_questions(Source("data", path))[0].examples

    return read_bytes


@quick(max_examples=150)
@given(WORDY, TEXT, WORDY, TEXT, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_text_survives_json_and_csv(read, question, before, answer, after, delimiter, encoding):
    context = before + answer + after
    record = {"id": "007", "question": question, "context": context, "answer": answer, "answer_start": len(before)}
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([record, record.values()])
    expected = [Example("007", question, context, (answer,), ((len(before), len(before) + len(answer)),))]
    assert read(table.getvalue().encode(encoding)) == expected
    assert read(json.dumps(record, ensure_ascii=False).encode(encoding)) == expected


@quick(max_examples=400)
@given(
    st.dictionaries(st.sampled_from([*flat(), "detected_answers", "answer_start", "qas", "annotations"]), JSON),
    st.booleans(),
)
def test_any_record_is_read_soundly_or_refused_by_name(read, changes, as_task):
    record = flat() | changes
    try:
        examples = read(json.dumps({"data": record, **changes} if as_task else record).encode())
    except InputError as error:
        assert "data" in str(error)
    else:
        assert all(0 <= start < end <= len(each.context) for each in examples for start, end in each.spans)


@quick(max_examples=200)
@given(
    st.sampled_from([b"", b"question,context,answer\n", b'{"a":', b"\xff\xfe", b"PK\3\4", b"PAR1", b"\x1f\x8b"]),
    st.binary(),
)
def test_any_bytes_are_read_or_refused_by_name(read, start, rest):
    try:
        assert read(start + rest)
    except InputError as error:
        assert "data" in str(error)


@pytest.mark.parametrize("family", ENCODERS)
def test_windows_cover_every_token_and_any_answer_round_trips(tokenizer_of, family):
    tokenizer = tokenizer_of(family)
    windower = Windower(tokenizer, WindowArguments(32, 8))

    @quick(max_examples=60)
    @example("", "\x08\x08", "0", "")  # ALBERT's normaliser deletes these.
    @given(TEXT, TEXT, st.text(st.characters(categories=["Lu", "Ll", "Lo", "Nd", "So"]), min_size=1, max_size=2), TEXT)
    def check(question, before, answer, after):
        context, span = f"{before} {answer} {after}", (len(before) + 1, len(before) + 1 + len(answer))
        windows = windower.cut([Example("q", question, context, (answer,), (span,))], [0])
        seen, labels = [], []
        for row in (dict(zip(windows, cells, strict=True)) for cells in zip(*windows.values(), strict=True)):
            offsets, first = row["offsets"].reshape(-1, 2), row["context_start"]
            overlap = min(8, 31 - first - (32 - tokenizer.num_special_tokens_to_add(pair=True) - 8) // 4)
            seen += row["input_ids"][first + (overlap if seen else 0) : first + len(offsets)]
            assert row["length"] <= 32
            if row["start_position"] != row["null_position"]:
                labels.append((offsets[row["start_position"] - first, 0], offsets[row["end_position"] - first, 1]))
        assert seen == tokenizer(context, add_special_tokens=False, split_special_tokens=True).input_ids
        assert set(labels) == {span}

    check()


@quick(max_examples=300)
@given(
    st.data(),
    st.lists(st.integers(0, 7), min_size=1, max_size=4),
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(1, 40),
)
def test_the_search_equals_brute_force_with_ties_overlaps_and_blocks(data, sizes, longest, count, block):
    windows = [range(first, first + size) for size in sizes for first in [data.draw(st.integers(0, 5))]]
    offsets = np.array([(n, n + (n != 3)) for window in windows for n in window], dtype=int).reshape(-1, 2)
    scores = np.array([[data.draw(st.integers(-3, 3)) for _ in "se"] for _ in offsets], dtype=float).reshape(-1, 2)
    owners, best = np.repeat(range(len(sizes)), sizes), {}
    for i, j in np.ndindex(len(offsets), len(offsets)):
        if 0 <= j - i < longest and owners[i] == owners[j] and 3 not in (offsets[i, 0], offsets[j, 0]):
            key = offsets[i, 0], offsets[j, 1]
            best[key] = max(best.get(key, -99), scores[i, 0] + scores[j, 1])
    expected = sorted(((*key, score) for key, score in best.items()), key=lambda span: (-span[2], span))[:count]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "STARTS_A_BLOCK", block)
        assert decoding.best_spans(offsets, scores, decoding.span_limits(np.array(sizes), longest), count) == expected
