"""What the report says of its runs: where each model came from, what it cost, and how its training went."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import counted, some_of
from ..storage.run_directory import MAY_CHANGE
from ..storage.saved_run import INCIDENTAL, SavedRun
from .findings import Findings
from .tables import SPLIT_TITLES, Table

# Paths of outputs, and flags that follow from others or change no score.
UNINFORMATIVE = (
    INCIDENTAL
    | MAY_CHANGE
    | {"bf16", "fp16", "do_eval", "do_predict", "save_steps", "save_strategy", "greater_is_better"}
) - {*("model_name_or_path", "train_file", "average_with", "teacher", "hard_negatives_from", "candidates_from")}

Series = list[tuple[float, float]]
"""(step, value) pairs."""


class History(NamedTuple):
    """What a run logged while it trained."""

    loss: Series
    validation_loss: Series
    validation_f1: Series


def history_of(run: SavedRun) -> History:
    """The curves in the run's trainer_state.json. They are empty if it did not train."""
    log = run.read_json("trainer_state.json").get("log_history", [])
    return History(
        *([(row["step"], row[key]) for row in log if key in row] for key in ("loss", "eval_loss", "eval_f1"))
    )


def describe_run(run: SavedRun) -> str:
    """A model's origin, training and cost, in a sentence or two."""
    flags = run.flags
    if run.members:
        return f"An ensemble of {counted(len(run.members), 'models')}, by {flags.get('method', 'average')}."
    start = _model_name(flags.get("model_name_or_path", "a checkpoint"))
    windows = f"Windows of {flags.get('max_seq_length')} tokens" + (
        f", at most {flags['max_windows']} a question." if flags.get("max_windows") else "."
    )
    windows += " It may give no answer." if run.abstains else " It always answers."
    if not flags.get("do_train"):
        others = [_model_name(name) for name in flags.get("average_with", ())]
        return f"The mean of {some_of([start, *others])}. {windows}" if others else f"{start}, as it is. {windows}"
    hardware, state = run.hardware, run.read_json("trainer_state.json")
    batch = flags["per_device_train_batch_size"] * flags["gradient_accumulation_steps"] * hardware.get("processes", 1)
    text = f"{start}, trained on {some_of(run.trained_on)}"
    text += f" with {_model_name(flags['teacher'])} as its teacher" if flags.get("teacher") else ""
    text += f" as an adapter of rank {flags['lora_rank']}" if flags.get("lora_rank") else ""
    text += f": {counted(state['global_step'], 'steps')} of {batch} windows" if state else ""
    text += f" at a rate of {flags['learning_rate']:g}, seed {flags['seed']}. {windows}"
    if seconds := run.read_json("train_results.json").get("train_runtime"):
        took = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
        text += f" Training took {took} ({hardware.get('device')}, {hardware.get('precision')})."
    return text


def differing_flags(runs: Mapping[str, SavedRun]) -> list[Table]:
    """The flags in which the compared models differ, if any. A flag that a run's script lacks is blank there."""
    flags = {name: {**run.flags, **run.own_flags} for name, run in runs.items() if not run.members}
    own_names = {flag for run in runs.values() for flag in run.own_flags}
    # A run that did not train still records a rate and steps, which would only mislead beside those that were used.
    flags = {name: own for name, own in flags.items() if own.get("do_train")} or flags
    rows = [["flag", *flags]]
    for flag in sorted({flag for own in flags.values() for flag in own} - UNINFORMATIVE):
        values = [_shown(own[flag]) if flag in own else "" for own in flags.values()]
        if len(set(values if flag in own_names else filter(None, values))) > 1:
            rows.append([f"--{flag}", *values])
    return [Table("Flags that differ between the runs:", rows)] if len(rows) > 1 else []


def _shown(value: Any) -> str:
    words = value if isinstance(value, list) else [value]
    return " ".join(_model_name(str(word)) for word in words) or "None"


def _model_name(name: str) -> str:
    """A Hub id, or a directory without the machine's path to it."""
    return Path(name).name if name.startswith((".", "/", "~")) else name


def describe_setting(findings: Findings) -> Mapping[str, str]:
    """The report's lines on the data, the combination's settings and the cost of answering, by their titles."""
    lines, own = {}, findings.results.get(findings.combined, {})
    for comparison in findings.comparisons:
        parts = []
        for name, units in comparison.units.items():
            if (count := own.get(f"{comparison.split}_{name}_samples")) is not None:
                questions = "" if findings.unit == "pages" else f"{counted(count, 'questions')} on "
                parts.append(f"{name}, {questions}{counted(units, findings.unit)}")
        lines[f"{SPLIT_TITLES[comparison.split]} data"] = "; ".join(parts) + "."
    return {findings.combined: findings.setting, **lines}
