"""Tell the user what cutting windows did to the data, and what a run will need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from transformers import TrainingArguments

from ..data.passages import gold_answers_kept
from ..errors import logger, some_of
from ..models.window_tables import Windows
from ..storage.saved_runs import SPLITS
from .sampling import MixtureSampler, trainable_questions

MANY_LONG_ANSWERS = 0.05
SAVED_BYTES_A_TOKEN = 16  # Two offsets and two logits, before compression.


def describe_windows(split: str, windows: Windows, question_limit: int, max_answer_length: int) -> str:
    """One line that counts everything cut, out of reach or left out."""
    question, examples = windows.column("example"), windows.questions.examples
    notes = [f"{split} {windows.questions.name}: {len(examples):,} questions in {len(windows):,} windows"]
    if unanswerable := windows.questions.labelled and sum(not example.answers for example in examples):
        notes.append(f"{unanswerable:,} unanswerable")
    if cut := len(np.unique(question[windows.column("question_cut")])):
        notes.append(f"{cut:,} questions cut to {question_limit} tokens")
    if long := _long_answers(windows, max_answer_length):
        notes.append(f"{long:,} answers longer than --max_answer_length {max_answer_length}")
    if unknown := len(np.unique(question[windows.column("unknown_at_edge")])):
        notes.append(f"{unknown:,} answers start or end inside an unknown token, so their labels are too wide")
    kept, located = gold_answers_kept(examples)
    if located and any(example.passages for example in examples):
        notes.append(f"--max_windows kept {kept:,} of {located:,} gold answers ({kept / located:.0%})")
    elif lost := [examples[i].id for i in np.flatnonzero(~trainable_questions(windows)).tolist()]:
        fate = "left out" if split == "train" else "still scored"
        notes.append(f"{len(lost):,} answers in no window, {fate} ({some_of(lost, 3)})")
    return "; ".join(notes)


def _long_answers(windows: Windows, max_answer_length: int) -> int:
    lengths = windows.column("end_position") - windows.column("start_position") + 1
    return len(np.unique(windows.column("example")[lengths > max_answer_length]))


def warn_of_long_answers(windows: Windows, max_answer_length: int) -> None:
    """Warn if many gold answers are longer than any prediction may be."""
    share = _long_answers(windows, max_answer_length) / len(windows.questions)
    if share > MANY_LONG_ANSWERS:
        logger.warning(
            f"{windows.questions.name}: {share:.0%} of the gold answers are longer than --max_answer_length "
            f"{max_answer_length}, so no prediction can match them. Raise it."
        )


def describe_needs(
    windows: Mapping[str, Sequence[Windows]], sampler: MixtureSampler | None, training: TrainingArguments, model: Any
) -> str:
    """The summary of --dry_run: the windows that a run reads, and the disk that it needs."""
    read = [dataset for split in SPLITS for dataset in windows[split]]
    disk = SAVED_BYTES_A_TOKEN * sum(int(dataset.column("length").sum()) for dataset in read)
    lines = [f"Validation and prediction read {sum(map(len, read)):,} windows."]
    if sampler:
        counts = zip(windows["train"], sampler.counts, strict=True)
        shares = ", ".join(f"{dataset.questions.name} {count:,}" for dataset, count in counts)
        lines.insert(0, f"An epoch trains on {len(sampler):,} windows: {shares}.")
        # A checkpoint holds the weights and Adam's two moments, and a new one is written before the oldest goes.
        checkpoints = 0 if training.save_strategy == "no" else (training.save_total_limit or 2) + 1
        disk += 4 * model.num_parameters() * (1 + 3 * checkpoints)
    return "\n".join([*lines, f"The output needs about {disk / 1e6:,.0f} MB. Nothing was trained or written there."])
