import functools
import gc
import os
import shutil
import string
from pathlib import Path

import pytest
from helpers import ENCODERS, PAGES, ROOT, SAMPLE, SMALL, run, write_lines

SLOWEST_FILES = ["test_package.py", "test_recipes.py", "test_notebook.py", "test_resuming.py", "test_run_training.py"]
SLOWEST_FILES += ["test_six_ideas.py", "test_packing.py", "test_own_ideas.py", "test_other_machines.py"]


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers end together."""
    items.sort(key=lambda item: [*SLOWEST_FILES, item.path.name].index(item.path.name))


@pytest.fixture(scope="session", autouse=True)
def quick_garbage_collection():
    """Trainer collects garbage before each run, which would walk all of torch and transformers every time."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """fsync guards against a loss of power, which no test brings about. Scripts that are started anew still call it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def plots_only_where_they_are_read(request):
    """Rendering a report's plots takes longer than all the rest of a tiny stage. Elsewhere they are only built."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in ("test_report.py", "test_sweep.py"):
            patch.setattr(
                "matplotlib.figure.Figure.savefig",
                lambda figure, file, **_: None if hasattr(file, "write") else file.touch(),
            )
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    import datasets

    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(folder))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("QA_EXPERTS_DATA", ROOT / "../shared/data")).resolve()
    if not folder.is_dir():
        message = f"No real data at {folder}. Set QA_EXPERTS_DATA."
        pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)
    return folder


@pytest.fixture(scope="session")
def tokenizer_of():
    from transformers import AutoTokenizer

    return functools.cache(lambda family: AutoTokenizer.from_pretrained(ENCODERS[family]))


@pytest.fixture(scope="session")
def tiny_tokenizer(tokenizer_of):
    """BERT's and DistilBERT's keep only single characters and the pieces that the sample and the tests' texts need."""

    @functools.cache
    def make(family):
        real = tokenizer_of(family)
        if family not in ("bert", "distilbert"):
            return real
        sources = [*SAMPLE.rglob("*.jsonl"), ROOT / "tests/helpers.py"]
        used = set(real.backend_tokenizer.encode(" ".join(path.read_text() for path in sources)).tokens)
        used |= {*real.all_special_tokens, *string.printable, *(f"##{letter}" for letter in string.printable)}
        kept = sorted(used & real.get_vocab().keys(), key=real.convert_tokens_to_ids)
        return type(real)(vocab={token: number for number, token in enumerate(kept)})

    return make


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tiny_tokenizer):
    """A family's real architecture, with one narrow layer of random weights."""
    import torch
    from transformers import AutoConfig, AutoModelForQuestionAnswering

    @functools.cache
    def make(family="distilbert"):
        config = AutoConfig.from_pretrained(ENCODERS[family])
        small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        for name, value in (small | {"hidden_dim": 32, "embedding_size": 16}).items():
            if hasattr(config, name):
                setattr(config, name, value)
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:1]
        if family in ("bert", "distilbert"):
            config.vocab_size = len(tiny_tokenizer(family))
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(family)
        AutoModelForQuestionAnswering.from_config(config).save_pretrained(folder)
        tiny_tokenizer(family).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def save_logits(tiny_model):
    def save(output_dir, family="distilbert", **changes):
        import run_expert

        flags = {"validation_file": SAMPLE / "validation", "test_file": SAMPLE / "unseen", "precision": "fp32"}
        flags |= {"model_name_or_path": tiny_model(family), "max_seq_length": 48, "doc_stride": 8}
        run(run_expert, output_dir=output_dir, **flags | changes)
        return output_dir

    return save


@pytest.fixture(scope="session")
def saved(save_logits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    save_logits(folder / "a")
    save_logits(folder / "b", "bert")
    save_logits(folder / "c", "roberta", max_seq_length=64)
    return folder


@pytest.fixture
def runs(saved, tmp_path):
    """Three runs with saved logits, of which the third has other tokens and windows."""
    return shutil.copytree(saved, tmp_path / "runs")


@pytest.fixture(scope="session")
def trained(tiny_model, tmp_path_factory):
    """Two readers with different tokenizers that have learnt PAGES by heart. The first is also the ranker."""
    import run_expert

    folder = tmp_path_factory.mktemp("trained")
    data = write_lines(folder / "pages.jsonl", PAGES)
    hidden = write_lines(folder / "hidden.jsonl", [record | {"annotations": []} for record in PAGES])
    flags = SMALL | {"train_file": data, "validation_file": data, "test_file": [data, hidden], "dropout": 0}
    flags |= {"max_steps": 60, "learning_rate": 2e-2, "eval_strategy": "no", "save_strategy": "no"}
    work = ("--do_train", "--do_eval", "--do_predict")
    run(run_expert, *work, **flags, model_name_or_path=tiny_model("bert"), score_file=data, output_dir=folder / "bert")
    flags |= {"hard_negatives_from": folder / "bert", "candidates_from": folder / "bert", "top_k": 1}
    run(run_expert, *work, **flags, model_name_or_path=tiny_model("roberta"), output_dir=folder / "roberta")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.fail("No Chromium on PATH.") if os.environ.get("CI") else pytest.skip("No Chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
