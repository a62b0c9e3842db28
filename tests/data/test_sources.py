import pytest

from utils.data.sources import HubSplit, resolve_sources
from utils.errors import InputError


@pytest.fixture
def folder(tmp_path):
    for name in ("xquad.de.json", "SQuAD.jsonl.gz", "race", ".DS_Store", "README.md", "_race_encodings.pt"):
        (tmp_path / name).touch()
    return tmp_path


def names(*arguments):
    return [source.name for source in resolve_sources(map(str, arguments))]


def test_names(folder):
    assert names(folder) == ["SQuAD", "race", "xquad.de"]
    assert names(f"dev={folder}") == ["dev-SQuAD", "dev-race", "dev-xquad.de"]
    assert names(f"exams={folder}/race", folder / "race") == ["exams", "race"]


def test_a_path_may_hold_an_equals_sign(tmp_path):
    (tmp_path / "lang=de.json").touch()
    assert names(tmp_path / "lang=de.json") == ["lang=de"]


@pytest.mark.parametrize(
    ("argument", "name", "split"),
    [
        ("hf:rajpurkar/squad:train[:10]", "squad", HubSplit("rajpurkar/squad", None, "train[:10]")),
        ("hf:google/xquad/xquad.de:validation", "xquad-xquad.de", HubSplit("google/xquad", "xquad.de", "validation")),
        ("exams=hf:mrqa-workshop/mrqa:test:RACE", "exams", HubSplit("mrqa-workshop/mrqa", None, "test", "RACE")),
    ],
)
def test_hub_sources(argument, name, split):
    (source,) = resolve_sources([argument])
    assert (source.name, source.location) == (name, split)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{}", "{}/race"], "Two datasets are named race"),
        (["{}/missing"], "no such file"),
        (["../up={}/race"], "cannot name a dataset"),
        (["..={}/race"], "cannot name a dataset"),
        (["macro={}/race"], "would clash"),
        (["hf:rajpurkar/squad"], "write a Hub data set as"),
    ],
)
def test_bad_sources(folder, arguments, message):
    with pytest.raises(InputError, match=message):
        resolve_sources(argument.format(folder) for argument in arguments)
