import random

import pytest
from helpers import ENCODERS
from tokenizers import Tokenizer, pre_tokenizers, processors

from utils.data.examples import Example, QuestionSet
from utils.data.formats import read_questions
from utils.data.sources import resolve_sources
from utils.errors import InputError
from utils.models.model_flags import WindowArguments
from utils.models.window_tables import build_windows
from utils.models.windows import PlainTokenizer, Windower
from utils.training.messages import describe_windows
from utils.training.sampling import trainable_questions

every_encoder = pytest.mark.parametrize("family", ENCODERS)


def example(context, answer, question="Who won?"):
    start = context.index(answer)
    return Example("q", question, context, (answer,), ((start, start + len(answer)),))


def cut(tokenizer, examples, *settings, **options):
    return build_windows(QuestionSet("set", examples), Windower(tokenizer, WindowArguments(*settings)), **options)


def labelled_span(row):
    if row["start_position"] == row["null_position"]:
        return None
    first, last = (row[key] - row["context_start"] for key in ("start_position", "end_position"))
    return row["offsets"][2 * first], row["offsets"][2 * last + 1]


@every_encoder
def test_labels_round_trip_to_the_gold_text(tokenizer_of, family):
    long = "Some filler words here. " * 30
    examples = [
        example("Mira lives in Oslo.", "Oslo"),
        example("Mira lives in Oslo.", "Mira"),
        example("Mira lives in Oslo", "in Oslo"),
        example("  🙂  Mira\r\n\twon.", "Mira"),
        example("\ufeffDie Straße in Zürich ist naïve.", "Zürich"),
        example('He said "forty-two" twice.', "forty-two"),
        example("[SEP] <s> [CLS] </s> Mira won.", "Mira"),
        example(f"{long}Then Ada Lovelace won. {long}", "Ada Lovelace"),
    ]
    found = [set() for _ in examples]
    for row in cut(tokenizer_of(family), examples, 48, 16).rows:
        found[row["example"]].add(labelled_span(row))
    assert [spans - {None} for spans in found] == [set(each.spans) for each in examples]
    assert found[0] == {(14, 18)}


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_text_without_spaces(tokenizer_of, family):
    assert labelled_span(cut(tokenizer_of(family), [example("首都は東京です。", "東京")]).rows[0]) == (3, 5)


@every_encoder
def test_windows_equal_the_tokenizers_own(tokenizer_of, family):
    tokenizer, each = tokenizer_of(family), example("Mira won the long race in Oslo. " * 20, "Oslo")
    first = tokenizer(each.question, each.context, truncation="only_second", max_length=40, return_token_type_ids=True)
    row = cut(tokenizer, [each], 40, 10).rows[0]
    assert (row["input_ids"], row["token_type_ids"]) == (first["input_ids"], first["token_type_ids"])


@every_encoder
def test_windows_cover_every_token_and_overlap_by_the_stride(tokenizer_of, family):
    tokenizer, draw = tokenizer_of(family), random.Random(0)
    words = ["Mira", "won", "Zürich", "東京", "🙂", "\n", "3.14", "antidisestablishment"]
    examples = [Example(str(n), "Who?", " ".join(draw.choices(words, k=n))) for n in range(60)]
    joined = {}
    for row in cut(tokenizer, examples, 32, 7).rows:
        assert row["length"] <= 32
        tokens = row["input_ids"][row["context_start"] :][: len(row["offsets"]) // 2]
        if row["example"] in joined:
            assert tokens[:7] == joined[row["example"]][-7:] and len(tokens) > 7
            tokens = joined[row["example"]] + tokens[7:]
        joined[row["example"]] = tokens
    assert list(joined.values()) == [tokenizer(each.context, add_special_tokens=False).input_ids for each in examples]


def test_an_answer_cut_by_a_window_belongs_to_the_next(tokenizer_of):
    # Ten context tokens fit, and the tenth is "new".
    context = "a b c d e f g h i new york j"
    rows = cut(tokenizer_of("bert"), [example(context, "new york"), example(context, "new")], 16, 4).rows
    assert [labelled_span(row) for row in rows] == [None, (18, 26), (18, 21), (18, 21)]


def test_an_answer_that_fits_no_window_is_counted(tokenizer_of):
    context = "a b c d e f g h i j k l m"
    windows = cut(tokenizer_of("bert"), [example(context, context), example(context, "b")], 16, 4)
    assert trainable_questions(windows).tolist() == [False, True]
    assert "1 answers in no window, left out" in describe_windows("train", windows, 64, 30)


@every_encoder
def test_long_questions_are_stripped_cut_and_counted(tokenizer_of, family):
    examples = [example("Mira won.", "Mira", question) for question in ("why " * 40, " " * 400 + "Who won?")]
    windows = cut(tokenizer_of(family), examples, 32, 8)
    assert [(row["question_cut"], labelled_span(row)) for row in windows.rows] == [(True, (0, 4)), (False, (0, 4))]
    assert "1 questions cut" in describe_windows("eval", windows, 16, 30)


def test_too_large_an_overlap_names_the_limit(tokenizer_of):
    with pytest.raises(InputError, match="at most 5"):
        Windower(tokenizer_of("bert"), WindowArguments(16, 10))


def test_cache_key_covers_data_tokenizer_and_settings(tokenizer_of, tmp_path, monkeypatch):
    def file(family="bert", context="Mira won.", answer="Mira", settings=(32, 8, 64)):
        return cut(tokenizer_of(family), [example(context, answer)], *settings, cache_dir=tmp_path).rows.cache_files[0]

    files = [file(), file("roberta"), file(context="Mira won!"), file(answer="won")]
    files += [file(settings=changed) for changed in [(33, 8, 64), (32, 9, 64), (32, 8, 2)]]
    assert len({each["filename"] for each in files}) == len(files)
    monkeypatch.setattr(Windower, "cut", None)
    assert file() == files[0]


def test_workers_give_the_same_windows(tokenizer_of, tmp_path):
    examples = [example("word " * n + "Mira", "Mira") for n in range(40)]
    one, two = (cut(tokenizer_of("bert"), examples, 32, 8, cache_dir=tmp_path / str(n), workers=n) for n in (1, 2))
    assert one.rows.to_dict() == two.rows.to_dict()


@every_encoder
def test_real_labels_cover_their_gold_span_and_nearly_always_equal_it(tokenizer_of, family, real_data):
    equal = total = 0
    for source in resolve_sources([str(real_data / "robustqa/oodomain_train")]):
        examples = read_questions(source)[0].examples
        windows = cut(tokenizer_of(family), examples)
        assert trainable_questions(windows).all()
        for row in windows.rows:
            if span := labelled_span(row):
                golds = examples[row["example"]].spans
                assert any(span[0] <= start and end <= span[1] for start, end in golds)
                equal, total = equal + (span in golds), total + 1
    # The rest end inside a token, such as "Inc." in "Inc.,".
    assert equal / total > 0.97


@pytest.mark.parametrize("processor", ["RobertaProcessing", "ByteLevel"])
def test_a_tokenizer_that_trims_a_space_which_it_added_itself_keeps_each_first_letter(tokenizer_of, processor):
    backend = Tokenizer.from_str(tokenizer_of("roberta").backend_tokenizer.to_str())
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel()])
    ends = [("</s>", 2), ("<s>", 0)] if processor == "RobertaProcessing" else []
    backend.post_processor = getattr(processors, processor)(*ends, trim_offsets=True, add_prefix_space=True)
    context = "The mill was built by Orla Venn."
    assert context[slice(*backend.encode(context).offsets[2])] != "mill"
    windower = Windower(PlainTokenizer(backend.to_str(), 3, 0, False), WindowArguments())
    (window,) = windower.windows([Example("q", "Who?", context)], [0])
    assert "".join(context[start:end] for start, end in window["offsets"].reshape(-1, 2)) == context.replace(" ", "")
