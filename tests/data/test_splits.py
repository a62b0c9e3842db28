import pytest
from helpers import SAMPLE, flat, write_lines

from utils.data.splits import DataArguments, read_splits
from utils.errors import InputError


def ids(questions):
    return [example.id for example in questions.examples]


def test_sample_limits_are_a_seeded_draw_of_questions_from_each_dataset():
    def draw(seed):
        data = DataArguments(train_file=[str(SAMPLE / "train")], max_train_samples=5, subset_seed=seed)
        return [ids(questions) for questions in read_splits(data, {"train"})["train"]]

    assert [len(drawn) for drawn in draw(0)] == [5, 5, 5]
    assert draw(0) == draw(0) != draw(1)


def test_validation_split_holds_out_whole_contexts():
    data = DataArguments(train_file=[str(SAMPLE / "train/news.jsonl")], validation_split=0.25)
    splits = read_splits(data, {"train", "eval"})
    (kept,), (held,) = splits["train"], splits["eval"]
    assert (len(kept), len(held)) == (12, 4)
    assert not {e.context for e in kept.examples} & {e.context for e in held.examples}
    assert read_splits(data, {"eval"}) == {"train": [], "eval": [held], "predict": []}


def test_every_test_set_may_abstain_if_the_validation_set_does(tmp_path):
    validation = write_lines(tmp_path / "validation", [flat(), flat("q2", answer=None)])
    tests = [write_lines(tmp_path / "hidden", [flat(answer=None)]), write_lines(tmp_path / "plain", [flat()])]
    data = DataArguments(validation_file=[str(validation)], test_file=list(map(str, tests)))
    assert [each.may_abstain for each in read_splits(data, {"eval", "predict"})["predict"]] == [True, True]


def test_unlabelled_files_are_refused_where_they_cannot_work(tmp_path):
    hidden = write_lines(tmp_path / "hidden", [flat(answer=None)])
    with pytest.raises(InputError, match="can only be a --test_file"):
        read_splits(DataArguments(train_file=[str(hidden)]), {"train"})
    with pytest.raises(InputError, match="both have the id q1"):
        read_splits(DataArguments(test_file=[str(hidden), f"twin={hidden}"]), {"predict"})


def test_dataset_name_stands_for_the_splits(tmp_path):
    write_lines(tmp_path / "tiny/train.jsonl", [flat("t")])
    write_lines(tmp_path / "tiny/validation.jsonl", [flat("v", "Who?")])
    splits = read_splits(DataArguments(dataset_name=str(tmp_path / "tiny")), {"train", "eval"})
    assert [(each.name, ids(each)) for each in splits["train"] + splits["eval"]] == [("tiny", ["t"]), ("tiny", ["v"])]
