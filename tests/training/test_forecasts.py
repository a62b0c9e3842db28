"""--dry_run's counts beside those of the real run, the check of the disk, and the size of an epoch on pages."""

import json
from collections import Counter

import numpy as np
import pytest
from helpers import OTHER, PAGES, SAMPLE, SMALL, load, page, run, write_lines

import run_expert
from utils.errors import InputError
from utils.training.sampling import at_most
from utils.training.trainer import QuestionAnsweringTrainer


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr("utils.training.forecasts.dry_run.MOST_STEPS", 2)


def forecast(capsys, **flags):
    capsys.readouterr()
    run(run_expert, **flags, dry_run=True, json=True)
    assert not flags["output_dir"].exists()
    return json.loads(capsys.readouterr().out)


def test_a_sample_of_pages_gives_the_counts_of_the_whole_run(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("utils.pages.cache.SAMPLE_PAGES", 5)
    data = write_lines(tmp_path / "pages", [PAGES[0] | {"example_id": number} for number in range(40)])
    flags = SMALL | {"model_name_or_path": trained / "bert", "train_file": data, "score_file": data, "do_train": True}
    flags |= {"max_train_samples": 30, "num_train_epochs": 2, "output_dir": tmp_path / "out"}
    expected = forecast(capsys, **flags)
    assert (expected["epoch_windows"], expected["read_windows"]) == (60, 80)
    run(run_expert, **flags)
    assert expected["steps"] == load(tmp_path / "out/trainer_state.json")["global_step"]
    header = (tmp_path / "out/model.safetensors").stat().st_size - expected["weights"]
    assert 0 < header < 4096


def test_an_adapter_is_forecast_at_its_own_size(tiny_model, tmp_path, capsys):
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train/news.jsonl", "do_train": True}
    flags |= {"lora_rank": 8, "max_steps": 1, "output_dir": tmp_path / "out"}
    expected = forecast(capsys, **flags)
    run(run_expert, **flags)
    assert 0.5 < expected["weights"] / (tmp_path / "out/adapter_model.safetensors").stat().st_size <= 1


def test_a_stage_that_cannot_fit_stops_before_it_trains(tiny_model, tmp_path, monkeypatch):
    model = tiny_model("roberta")  # 3.3 MB, and three times that for a checkpoint.
    monkeypatch.setattr("utils.training.needs.free_disk", lambda path: 5_000_000)
    flags = SMALL | {"model_name_or_path": model, "train_file": SAMPLE / "train/news.jsonl", "do_train": True}
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"at least 13 MB more.*5 MB free"):
        patch.setattr(QuestionAnsweringTrainer, "train", None)
        run(run_expert, **flags, max_steps=1, output_dir=tmp_path)
    run(run_expert, **flags, max_steps=1, save_strategy="no", output_dir=tmp_path)


def test_at_most_draws_evenly_from_each_group():
    groups, random = np.array([0, 2, 2, 2, 2, 5, 5]), np.random.default_rng(0)
    draws = np.array([at_most(2, groups, random) for _ in range(2000)])
    assert all(Counter(groups[kept].tolist()) == {0: 1, 2: 2, 5: 2} for kept in draws)
    assert draws.mean(axis=0) == pytest.approx([1, 0.5, 0.5, 0.5, 0.5, 1, 1], abs=0.05)


def epochs_of(monkeypatch, **flags):
    """The windows of each epoch that a stage would train on."""
    epochs = []

    def look(trainer, **_):
        for epoch in range(4):
            trainer.sampler.set_epoch(epoch)
            epochs.append([trainer.train_dataset[index] for index in trainer.sampler])

    monkeypatch.setattr(QuestionAnsweringTrainer, "train", look)
    run(run_expert, **flags, do_train=True)
    return epochs


def test_a_long_table_gives_its_answer_and_two_other_windows_an_epoch(trained, tmp_path, monkeypatch):
    rows = [f"<Tr> <Td> {name} {'won again and again ' * 5}</Td> </Tr>" for name in [*range(60), "Mira"]]
    data = write_lines(tmp_path / "pages", [page(1, [f"<Table> {' '.join(rows)} </Table>", OTHER], 0, ["Mira"])])
    flags = SMALL | {"model_name_or_path": trained / "bert", "train_file": data, "top_level_only": True}
    epochs = epochs_of(monkeypatch, **flags, cache_dir=tmp_path / "cache", output_dir=tmp_path / "out")
    assert all(Counter(window["answer_type"] for window in epoch) == {0: 1, 1: 2, 4: 3} for epoch in epochs)
    assert len({str(window["input_ids"]) for epoch in epochs for window in epoch if window["answer_type"] == 1}) > 4
    assert not list(tmp_path.glob("cache/*windows/*.arrow"))


def test_an_epoch_on_real_pages_has_at_most_three_windows_a_page(trained, real_data, tmp_path, monkeypatch):
    flags = {"model_name_or_path": trained / "bert", "train_file": real_data / "nq/train_pages.simplified.jsonl.gz"}
    assert 2 * 38 <= len(epochs_of(monkeypatch, **flags, output_dir=tmp_path)[0]) <= 3 * 50
