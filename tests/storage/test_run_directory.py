"""A run removes only what it recorded writing, and notices what has changed."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, SAMPLE, SMALL, flat, load, run, write_lines
from huggingface_hub import HfApi, RepoUrl

import run_ensemble
import run_expert
import utils
from utils import Reader, pipeline
from utils.errors import InputError
from utils.files import relative_path
from utils.storage import run_directory
from utils.training.trainer import QuestionAnsweringTrainer


@pytest.fixture
def flags(tiny_model, tmp_path):
    data = {"train_file": SAMPLE / "train/news.jsonl", "test_file": SAMPLE / "validation/news.jsonl"}
    steps = {"do_train": True, "do_predict": True, "max_steps": 4, "save_steps": 1, "per_device_train_batch_size": 2}
    return SMALL | data | steps | {"model_name_or_path": tiny_model(), "output_dir": tmp_path / "out"}


@pytest.fixture
def steps(monkeypatch):
    """The steps taken. Training is interrupted once, before the third."""
    taken, original = [], QuestionAnsweringTrainer.training_step

    def step(trainer, *words):
        taken.append(trainer.state.global_step)
        if taken == [0, 1, 2]:
            raise KeyboardInterrupt
        return original(trainer, *words)

    monkeypatch.setattr(QuestionAnsweringTrainer, "training_step", step)
    return taken


def test_overwriting_keeps_the_users_files(flags):
    out = flags["output_dir"]
    run(run_expert, **flags)
    names = ["predict/mine.jsonl", "predict/news/notes", "eval/notes.xlsx", "checkpoint-4-keep/config.json"]
    own = [write_lines(out / name, [flat()]) for name in [*names, "checkpoint-3/notes", "model_v1_backup.safetensors"]]
    run(run_expert, **flags | {"test_file": own[0], "save_total_limit": 1}, overwrite_output_dir=True)
    assert all(load(path) == flat() for path in own)
    assert not (out / "predict/news/logits.parquet").exists()
    assert [path.parent.name for path in out.glob("checkpoint-*/optimizer.pt")] == ["checkpoint-4"]
    (out / "model_v1_backup.safetensors").unlink()
    run(run_ensemble, experts=out, output_dir=out.with_name("ensemble"))


@pytest.mark.parametrize("name", ["run.json", "config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("overwrite", ["true", "false"])
def test_a_users_file_with_one_of_our_names_stops_the_run(flags, name, overwrite):
    own = write_lines(flags["output_dir"] / name, [{"seed": 3}])
    with pytest.raises(InputError, match=name):
        run(run_expert, **flags, overwrite_output_dir=overwrite)
    assert load(own) == {"seed": 3}


def test_an_input_is_never_replaced(flags, tmp_path):
    table = tmp_path / "out/results.csv"
    table.parent.mkdir()
    table.write_text("question,context,answer\nWho won?,Mira won.,Mira\n")
    flags |= {"test_file": table, "overwrite_output_dir": True}
    run(run_expert, **flags)
    written = write_lines(tmp_path / "out/predict/results/predictions.json", [flat()])
    with pytest.raises(InputError, match="is an input"):
        run(run_expert, **flags | {"test_file": written})
    assert table.exists() and load(written) == flat()


def test_a_stopped_overwrite_goes_on_also_with_smaller_micro_batches(flags, steps):
    with pytest.raises(KeyboardInterrupt):
        run(run_expert, **flags, overwrite_output_dir=True)
    run(run_expert, **flags, overwrite_output_dir=True, max_piece_tokens=64)
    assert steps == [0, 1, 2, 2, 3]


def test_after_an_edit_a_finished_run_says_so(flags, monkeypatch, caplog):
    run(run_expert, **flags)
    code = load(flags["output_dir"] / "run.json")["code"]
    assert code["version"] == utils.__version__
    assert bool(code["commit"]) == (ROOT / ".git").exists()
    monkeypatch.setattr(run_directory, "code_version", lambda: code | {"fingerprint": "edited"})
    run(run_expert, **flags)
    assert "The code has changed" in caplog.text


def test_a_run_of_the_first_release_is_overwritten_but_not_the_files_beside_it(flags):
    out = shutil.copytree(ROOT / "tests/stored/format_1/model", flags["output_dir"])
    own = write_lines(out / "eval/mine.jsonl", [flat()])
    run(run_expert, **flags, overwrite_output_dir=True)
    assert own.exists() and not (out / "eval/tiny").exists()


def test_a_run_that_wrote_nothing_is_not_in_the_way(save_logits, tmp_path):
    member = save_logits(tmp_path / "member", validation_file=write_lines(tmp_path / "one.jsonl", [flat()]))
    with pytest.raises(InputError, match="use --method product"):
        run(run_ensemble, experts=member, method="gate", output_dir=tmp_path / "out")
    run(run_ensemble, experts=member, method="product", output_dir=tmp_path / "out")
    assert load(tmp_path / "out/ensemble.json")["method"] == "product"


def test_false_in_a_flags_file_does_not_overwrite(runs):
    run(run_ensemble, experts=runs / "a", output_dir=runs / "out")
    (runs / "flags.yaml").write_text('overwrite_output_dir: "false"')
    with pytest.raises(InputError, match="holds another run"):
        run(run_ensemble, runs / "flags.yaml", experts=runs / "b", output_dir=runs / "out")


def test_tables_follow_roles_names_and_deleted_files(runs, capsys):
    out = runs / "out"
    run(run_ensemble, experts=runs / "a", baseline=runs / "b", output_dir=out)
    assert "b (baseline)" in capsys.readouterr().out
    run(run_ensemble, experts=runs / "a", compare=runs / "b", output_dir=out)
    assert "(baseline)" not in capsys.readouterr().out
    flags = {"experts": (runs / "a").rename(runs / "renamed"), "compare": runs / "b", "output_dir": out}
    run(run_ensemble, **flags)
    assert load(out / "ensemble.json")["members"][0]["path"] == "../renamed"
    (out / "report.html").unlink()
    run(run_ensemble, **flags)
    assert (out / "report.html").exists()


def test_the_umask_decides_who_reads_the_weights(flags):
    earlier = os.umask(0o027)
    try:
        run(run_expert, **flags)
    finally:
        os.umask(earlier)
    assert {path.stat().st_mode & 0o777 for path in flags["output_dir"].rglob("*.safetensors")} == {0o640}


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the Hub. Its first upload fails if `fails` is set."""
    state = SimpleNamespace(private={"me/open": False}, uploads=[], files={}, fails=False)

    def create(api, name, private, exist_ok):
        state.private.setdefault(f"me/{name}", private)
        return RepoUrl(f"https://huggingface.co/me/{name}")

    def commit(api, name, operations, revision, **_):
        files = {each.path_in_repo: each.path_or_fileobj for each in operations}
        state.uploads.append((api.token, revision, files))
        if state.fails and len(state.uploads) == 1:
            raise OSError("no connection")
        state.files[name] = files
        return SimpleNamespace(oid="a" * 40)

    monkeypatch.setattr(HfApi, "create_repo", create)
    monkeypatch.setattr(HfApi, "repo_info", lambda api, name: SimpleNamespace(private=state.private[name]))
    monkeypatch.setattr(HfApi, "create_branch", lambda *_, **__: None)
    monkeypatch.setattr(HfApi, "create_commit", commit)
    return state


def test_only_the_model_is_pushed_and_a_failed_push_is_tried_again(flags, hub):
    out, hub.fails = flags["output_dir"], True
    mine = write_lines(out / "README.md", ["my notes"])
    flags |= {"push_to_hub": True, "hub_token": "a-secret-word", "hub_revision": "trial"}
    with pytest.raises(InputError, match="no connection"):
        run(run_expert, **flags)
    assert not (out / "run.json").exists()
    run(run_expert, **flags)
    model = {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert [(token, revision, set(files)) for token, revision, files in hub.uploads] == [
        ("a-secret-word", "trial", model)
    ] * 2
    assert hub.private["me/out"] and load(mine) == "my notes" and b"- qa-experts" in hub.uploads[1][2]["README.md"]
    assert not any(b"a-secret-word" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_public_repository_gets_a_model_only_on_request(flags, hub):
    flags |= {"push_to_hub": True, "hub_model_id": "open"}
    for asked in ({}, {"hub_private_repo": True}):
        with pytest.raises(InputError, match="is public"):
            run(run_expert, **flags, **asked)
    assert not hub.uploads and not list(flags["output_dir"].glob("checkpoint-*"))
    run(run_expert, **flags, hub_private_repo="false")
    assert len(hub.uploads) == 1


def test_a_pushed_adapter_loads_by_its_name(flags, hub, tmp_path, monkeypatch):
    adapter = flags | {"push_to_hub": True, "lora_rank": 1, "learning_rate": 0.1, "output_dir": tmp_path / "adapter"}
    with pytest.raises(InputError, match="is not on the Hub"):
        run(run_expert, **adapter)
    run(run_expert, **flags, push_to_hub=True)
    run(run_expert, **adapter | {"model_name_or_path": flags["output_dir"]})
    asked = {"question": "Who won?", "context": "Mira won the race.", "handle_impossible_answer": False}
    expected, piped = Reader(tmp_path / "adapter")(**asked), pipeline(model=tmp_path / "adapter")(**asked)

    for name, files in hub.files.items():  # As the Hub's client leaves them in its cache.
        repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
        for file, content in files.items():
            (snapshot / file).write_bytes(content if isinstance(content, bytes) else Path(content).read_bytes())
            assert str(tmp_path).encode() not in (snapshot / file).read_bytes()
    shutil.rmtree(flags["output_dir"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cache = {"cache_dir": str(tmp_path / "cache")}
    assert Reader("me/adapter", **cache)(**asked) == pytest.approx(expected, abs=0.01)
    assert pipeline(model="me/adapter", model_kwargs=cache)(**asked) == piped


def test_a_run_on_another_drive_is_named_by_its_whole_path(tmp_path, monkeypatch):
    def refuse(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    monkeypatch.setattr(os.path, "relpath", refuse)
    assert relative_path(tmp_path / "a", tmp_path / "b") == (tmp_path / "a").as_posix()
