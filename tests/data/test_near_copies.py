import random
from dataclasses import replace

from helpers import SAMPLE, SMALL, load, run, write_lines

import run_expert
from utils.data.formats import read_questions
from utils.data.near_copies import SeenPassages, sketch
from utils.data.sources import resolve_sources


def read(path):
    return [read_questions(source)[0] for source in resolve_sources([str(path)])]


def with_one_word_changed(text, seed):
    words = text.split(" ")
    words[random.Random(seed).randrange(len(words))] = "zebra"
    return " ".join(words)


def test_real_passages_with_one_word_changed_are_known_and_others_are_not(real_data):
    test = read(real_data / "robustqa/oodomain_val")
    changed = [
        replace(each, examples=[replace(e, context=with_one_word_changed(e.context, e.id)) for e in each.examples])
        for each in test
    ]
    assert all(SeenPassages.of(changed).holds(each).all() for each in test)
    others = SeenPassages.of(read(real_data / "robustqa/oodomain_train"))
    assert [others.holds(each).sum() for each in test] == [0, 0, 4]  # Those four stand in both, word for word.


def test_the_recipe_of_a_sketch_stays():
    assert sketch("After the rain, Mira won the race.")[:6].hex() == "207f1e9a63cf"
    assert sketch("Mira won the race.") == b""


def test_training_on_near_copies_is_a_leak_also_for_a_later_run(tiny_model, tmp_path):
    (test,) = read(SAMPLE / "unseen")
    records = [
        {"question": e.question, "context": f"{with_one_word_changed(e.context, 0)} Yes.", "answers": ["Yes"]}
        for e in test.examples
    ]
    train = write_lines(tmp_path / "augmented.jsonl", records)
    run(
        run_expert,
        **SMALL,
        model_name_or_path=tiny_model(),
        train_file=train,
        do_train=True,
        max_steps=1,
        output_dir=tmp_path / "a",
    )
    run(run_expert, **SMALL, model_name_or_path=tmp_path / "a", test_file=SAMPLE / "unseen", output_dir=tmp_path / "b")
    assert load(tmp_path / "b/predict_results.json")["predict_samples_held_out"] == 0
    assert load(tmp_path / "b/run.json")["marks"]["model"]["predict"] == "‡"
