"""Runs a stage that is signalled, or runs out of disk, at a chosen point."""

import functools
import os
import resource
import signal
import sys
from pathlib import Path

import pyarrow.parquet
import torch

import run_distill  # noqa: F401  (So that a forked process need not import it.)
import run_expert  # noqa: F401
import run_multidataset
from utils.errors import run_script
from utils.training import stage
from utils.training.trainer import QuestionAnsweringTrainer

# The signal comes just after the function has returned.
POINTS = {
    "step": (QuestionAnsweringTrainer, "training_step"),
    "weights": (QuestionAnsweringTrainer, "save_model"),
    "torch.save": (torch, "save"),
    "checkpoint": (QuestionAnsweringTrainer, "_save_checkpoint"),
    "validation": (QuestionAnsweringTrainer, "compute_logits"),
    "final weights": (stage, "save_weights"),
    "logits": (pyarrow.parquet.ParquetWriter, "write_table"),
    "card": (stage, "write_model_card"),
}


def main(argv, log, point=None, call=1, name="SIGKILL", largest_file=None):
    """Counts its steps in `log`. The "signal" FULL makes every later write fail."""
    sys.stderr = Path(log).open("a", buffering=1) if largest_file is None else sys.stderr  # noqa: SIM115

    def after(owner, attribute, action):
        original, calls = getattr(owner, attribute), []

        @functools.wraps(original)
        def wrapped(*words, **options):
            result = original(*words, **options)
            calls.append(0)
            action(len(calls))
            return result

        setattr(owner, attribute, wrapped)

    def strike(number):
        if number == call and name == "FULL":
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        elif number == call:
            os.kill(os.getpid(), signal.Signals[name])

    if largest_file is None:
        after(*POINTS["step"], lambda _: print("a step was taken", file=sys.stderr))
    if point:
        after(*POINTS[point], strike)
    run_script(lambda: run_multidataset.main(argv))
