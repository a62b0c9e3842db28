"""Real processes that are killed, stopped or left without disk, and then started again."""

import io
import signal
import sys
from functools import partial

import pytest
from helpers import SAMPLE, SMALL, command, forked, load, run, two_processes, two_ranks

import run_ensemble
import run_multidataset
from utils.errors import InputError

pytestmark = pytest.mark.slow

STEPS = 10  # Two epochs, with a validation and a checkpoint after steps 3, 6, 9 and 10.


@pytest.fixture(scope="module")
def flags(tiny_model):
    data = {"train_file": SAMPLE / "train", "validation_file": SAMPLE / "validation/news.jsonl", "max_train_samples": 2}
    data |= {
        "test_file": SAMPLE / "validation",
        "max_eval_samples": 3,
        "max_predict_samples": 2,
        "disable_tqdm": "true",
        "keep_checkpoints": "true",
    }
    steps = {"per_device_train_batch_size": 3, "max_steps": STEPS, "eval_steps": 3, "learning_rate": 1e-2}
    return SMALL | data | steps | {"model_name_or_path": tiny_model(), "max_seq_length": 80}


def attempt_in_child(argv, log, options):
    import victim

    if "largest_file" not in options:
        victim.main(argv, log, **options)
        return
    sys.stderr = io.StringIO()  # A log file would be subject to the limit too.
    try:
        victim.main(argv, log, **options)
    except SystemExit as stopped:
        sys.exit(77 if "error: the disk is full" in sys.stderr.getvalue() else stopped.code)


@pytest.fixture(scope="module")
def attempt(flags):
    """Returns the exit status of a run in a process of its own, and the steps taken."""

    def start(out, changes=None, **options):
        log = out.with_suffix(".log")
        log.write_text("")
        argv = command(**flags | (changes or {}), output_dir=out)
        child = forked(attempt_in_child, argv, log, options)
        child.join(200)
        return child.exitcode, log.read_text().count("a step was taken")

    return start


def outcome(out):
    files = [out / "model.safetensors", *out.glob("*/*/*predictions.json"), *out.glob("*/*/logits.parquet")]
    last = out / f"checkpoint-{load(out / 'trainer_state.json')['global_step']}/model.safetensors"
    assert len(list(out.glob("checkpoint-*"))) == 2 and not list(out.glob("**/*.partial"))
    return {path.relative_to(out): path.read_bytes() for path in [*files, last]}


@pytest.fixture(scope="module")
def unbroken(attempt, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "out"
    assert attempt(out) == (0, STEPS)
    return outcome(out)


@pytest.mark.parametrize(
    ("name", "point", "call", "steps_left"),
    [
        ("SIGKILL", "step", 2, 10),
        ("SIGKILL", "step", 8, 4),
        ("SIGKILL", "validation", 2, 7),
        ("SIGKILL", "weights", 3, 4),
        ("SIGKILL", "torch.save", 6, 7),
        ("SIGKILL", "checkpoint", 4, 0),
        ("SIGKILL", "final weights", 1, 0),
        ("SIGKILL", "logits", 3, 0),
        ("SIGKILL", "card", 1, 0),
        ("SIGTERM", "step", 4, 6),
        ("SIGTERM", "step", 5, 5),
        ("SIGTERM", "step", 10, 0),
        ("SIGTERM", "logits", 2, 0),
        ("FULL", "step", 5, 7),
        ("FULL", "weights", 2, 7),
        ("FULL", "checkpoint", 4, 0),
        ("FULL", "logits", 2, 0),
    ],
)
def test_the_same_command_ends_as_an_unbroken_run(attempt, unbroken, tmp_path, name, point, call, steps_left):
    out, room = tmp_path / "out", {"largest_file": 1000} if name == "FULL" else {}
    expected = {"SIGKILL": -signal.SIGKILL, "SIGTERM": -signal.SIGTERM if point == "logits" else 143, "FULL": 77}
    assert attempt(out, point=point, call=call, name=name, **room)[0] == expected[name]
    with pytest.raises(InputError, match="has not finished"):
        run(run_ensemble, experts=out, output_dir=tmp_path / "ensemble")
    assert attempt(out) == (0, steps_left)
    assert outcome(out) == unbroken


def test_a_packed_run_that_was_killed_ends_as_an_unbroken_one(attempt, tmp_path):
    packed = {"packing": "true"}
    assert attempt(tmp_path / "unbroken", packed) == (0, STEPS)
    assert attempt(tmp_path / "out", packed, point="step", call=8, name="SIGKILL")[0] == -signal.SIGKILL
    assert attempt(tmp_path / "out", packed) == (0, 4)
    assert outcome(tmp_path / "out") == outcome(tmp_path / "unbroken")


def test_sigterm_at_an_epochs_end_keeps_its_validation(attempt, tmp_path):
    by_epoch = {"eval_strategy": "epoch", "max_steps": -1, "num_train_epochs": 2}
    status, steps = attempt(tmp_path / "unbroken", by_epoch)
    assert (status, attempt(tmp_path / "out", by_epoch, point="step", call=steps // 2, name="SIGTERM")[0]) == (0, 143)
    assert attempt(tmp_path / "out", by_epoch) == (0, steps // 2)
    assert outcome(tmp_path / "out") == outcome(tmp_path / "unbroken")


def test_two_processes_stop_together_and_resume_to_the_same_weights(flags, attempt, tmp_path):
    flags = flags | {"per_device_train_batch_size": 2}
    two_processes(run_multidataset, **flags, output_dir=tmp_path / "unbroken")
    stage = partial(attempt_in_child, command(**flags, output_dir=tmp_path / "out"), tmp_path / "log")
    assert two_ranks(partial(stage, {}), partial(stage, {"point": "step", "call": 5, "name": "SIGTERM"})) == [143, 143]
    assert (tmp_path / "out/checkpoint-5/rng_state_1.pth").exists()
    assert attempt(tmp_path / "out", flags)[0] == 2 and "size was 4 and is now 2" in (tmp_path / "out.log").read_text()
    two_processes(run_multidataset, **flags, output_dir=tmp_path / "out")
    assert outcome(tmp_path / "out") == outcome(tmp_path / "unbroken")
