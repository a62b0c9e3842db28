"""Search a stage's settings with Optuna. Each trial is an ordinary run, and is judged on the validation files alone.

    qa-experts sweep recipes/sweep_expert.yaml [--trials 20]

A stopped sweep goes on when it is started again. The keys of the file are the flags below.
"""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..command_line import EXAMPLE_QUESTION, TRUTH_WORDS, Parser, build, next_command
from ..data.records import source_fingerprint
from ..data.sources import resolve_sources
from ..data.splits import DataArguments
from ..data.text_files import read_json
from ..errors import (
    ERROR_FILE,
    BusyError,
    DivergedError,
    InputError,
    OutOfMemoryError,
    check_range,
    import_extra,
    logger,
)
from ..files import file_hash, remove, write_json
from ..models.model_flags import WindowArguments
from ..postprocess.decoding import DecodingArguments, ThresholdArguments
from ..reporting.sweep_results import SWEEP_FILES, Trial, best_first, write_trials
from ..storage.run_files import (
    ADAPTER_WEIGHTS,
    WEIGHT_FILES,
    checkpoints_in,
    matching,
    remove_checkpoint,
    weights_fingerprint,
)
from ..storage.saved_run import INPUT_FLAGS, SavedRun, read_stored_json
from ..training.flags import PageArguments

TRAINING_STAGES = ("multidataset", "expert", "distill")
STAGES = (*TRAINING_STAGES, "ensemble", "quesbelm")
# Trials must be scored on the same questions, by the same rules.
FIXED = """validation_file validation_split max_eval_samples subset_seed dataset_name language version_2_with_negative
    test_file output_dir overwrite_output_dir dry_run do_eval""".split()  # noqa: SIM905
RANGE_FORM = "a list of values, or {low: ..., high: ...} with an optional `log: true` or `step`"


@dataclass(frozen=True)
class SweepArguments:
    """The keys of the file. As flags, they override it."""

    stage: str = field(default="", metadata={"help": "Which stage a trial is.", "choices": STAGES})
    output_dir: str = field(default="", metadata={"help": "Where the trials, the table and the plot go."})
    flags: dict[str, Any] = field(
        default_factory=dict, metadata={"help": "The flags that all trials have.", "type": json.loads}
    )
    search: dict[str, Any] = field(
        default_factory=dict, metadata={"help": f"For each searched flag, {RANGE_FORM}.", "type": json.loads}
    )
    trials: int = field(default=12, metadata={"help": "How many in all. Raise it to go on with a finished sweep."})
    keep: int = field(default=1, metadata={"help": "How many of the best trials keep their weights."})
    metric: str = field(default="f1", metadata={"help": "A key of eval_results.json, such as macro_f1. Higher wins."})
    seed: int = field(default=0, metadata={"help": "Of the search. A trial's own seed is among its flags."})

    def __post_init__(self) -> None:
        for name in ("stage", "output_dir", "search"):
            if not getattr(self, name):
                raise InputError(f"The sweep's file has no `{name}`. See --help.")
        if not (isinstance(self.flags, dict) and isinstance(self.search, dict)):
            raise InputError("`flags` and `search` must each map the names of flags to values.")
        check_range(self, "trials", "keep", least=1)
        check_range(self, "seed", least=0)
        if self.metric.startswith("predict_"):
            raise InputError(f"{self.metric} is from the test files, and a sweep chooses on validation only.")
        for name in self.search:
            if name in FIXED or name in self.flags:
                raise InputError(
                    f"`{name}` cannot be searched: "
                    + ("it is in `flags` too." if name in self.flags else "all trials must have the same.")
                )
        if given := {"output_dir", "overwrite_output_dir", "dry_run"} & set(self.flags):
            raise InputError(f"Leave `{min(given)}` out of `flags`: the sweep runs each trial in a folder of its own.")
        if self.trains and not any(map(self.flags.get, ("validation_file", "validation_split", "dataset_name"))):
            raise InputError(
                "A sweep chooses on validation data. Add `validation_file` or `validation_split` to `flags`."
            )

    @property
    def trains(self) -> bool:
        """Whether a trial is a `Trainer` stage."""
        return self.stage in TRAINING_STAGES

    def distributions(self) -> dict[str, Any]:
        """The ranges as Optuna has them."""
        return {name: _distribution(name, given) for name, given in self.search.items()}


def _distribution(name: str, given: Any) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(given, list) and given and all(isinstance(value, str | int | float | None) for value in given):
        return CategoricalDistribution(given)
    if not (isinstance(given, dict) and {"low", "high"} <= set(given) <= {"low", "high", "log", "step"}):
        raise InputError(f"search, {name}: give {RANGE_FORM}.")
    numbers, log = (
        {key: value for key, value in given.items() if key != "log"},
        TRUTH_WORDS.get(str(given.get("log")).lower(), False),
    )
    try:
        if all(str(value).removeprefix("-").isdecimal() for value in numbers.values()):
            return IntDistribution(**{key: int(value) for key, value in numbers.items()}, log=log)
        floats = {key: float(value) for key, value in numbers.items()}  # YAML reads 3e-5 as text.
        if not all(map(math.isfinite, floats.values())):
            raise ValueError("the bounds must be finite.")
        return FloatDistribution(**floats, log=log)
    except (TypeError, ValueError) as error:
        raise InputError(f"search, {name}: {error}") from None


STATE, FORMAT_VERSION = "sweep.json", 1
KILLED_FOR_MEMORY = (-9, -6)  # The system sends SIGKILL, and a Rust library that gets no memory aborts.
RANDOM_TRIALS = 4  # Before the search begins to learn from the scores.
MOST_REPEATS = 100  # After drawing this many settings that were all tried, the space counts as used up.
MODEL_FLAGS = (*INPUT_FLAGS, "average_with", "experts", "readers")
TRAINING_DATA_FLAGS = {"train_file", "max_train_samples", "columns", "blank_answers", "no_answer_marker", "encoding"}
# What the untouched checkpoint needs of the flags, to be scored as the trials are.
SCORING_FLAGS = {
    *(
        flag.name
        for group in (DataArguments, WindowArguments, DecodingArguments, PageArguments, ThresholdArguments)
        for flag in fields(group)
    ),
    *("model_name_or_path", "model_revision", "trust_remote_code", "cache_dir", "precision", "use_cpu", "max_windows"),
} - {"test_file", "score_file", "hard_negatives_from", "bootstrap"}


class RefusedTrial(InputError):
    """A stage has ended with a message."""


class FailedTrial(RefusedTrial):
    """A trial's settings are at fault: the training has diverged, or the memory has run out."""


def run_sweep(arguments: SweepArguments) -> str:
    """Run the trials that are still to do, and return the table."""
    output = Path(arguments.output_dir).expanduser()
    state = _open_state(arguments, output)
    trials = [Trial(**trial) for trial in state["trials"]]
    if changed := _changed_input(arguments, state, output, trials):
        raise _changed_error(changed)
    write_json(output / STATE, state)
    start = _untouched_score(arguments, output)
    while len(trials) < arguments.trials and (settings := suggest(arguments, trials)):
        trial = Trial(f"trial_{len(trials) + 1:03d}", settings)
        logger.info(
            f"{trial.name} of {arguments.trials}: {', '.join(f'{name} {value}' for name, value in settings.items())}"
        )
        flags = ({"do_train": True, "do_eval": True} if arguments.trains else {}) | arguments.flags | settings
        try:
            trial.score = _run(arguments.stage, flags, output / trial.name, arguments.metric)
        except RefusedTrial as error:
            if not (best_first(trials) or isinstance(error, FailedTrial)):
                raise  # Nothing has worked yet, so the fault is probably in the file.
            logger.warning(f"{trial.name} has failed: {error}")
        if changed := _changed_input(arguments, state, output, [*trials, trial]):
            (output / f"{trial.name}.json").unlink(missing_ok=True)  # So that it runs again.
            raise _changed_error(changed)
        trials.append(trial)
        write_json(output / STATE, state | {"trials": list(map(vars, trials))})
        _remove_weights(output, trials, arguments.keep)
    _remove_weights(output, trials, arguments.keep)  # A sweep may have been stopped just before it did so.
    if not (ranked := best_first(trials)):
        raise InputError("Every trial has diverged or run out of memory. Lower the ranges, and give a new output_dir.")
    table = write_trials(output, trials, arguments.metric, start, arguments.distributions())
    trust = ["--trust_remote_code"] if arguments.flags.get("trust_remote_code") else []
    command = next_command("answer", "--model", output / ranked[0].name, *trust, *EXAMPLE_QUESTION)
    return f"{table}\n{output} has the trials, {', '.join(SWEEP_FILES)}. Next, ask the best one:\n  {command}"


def suggest(arguments: SweepArguments, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """The next settings, or None if all have been tried. They depend only on the seed and the trials so far."""
    optuna, distributions = import_extra("optuna", "sweep"), arguments.distributions()
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS, seed=(1000 * arguments.seed + len(trials)) % 2**32
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    worst = min((trial.score for trial in trials if trial.score is not None), default=0.0) - 1
    for trial in trials:
        score = worst if trial.score is None else trial.score
        study.add_trial(optuna.trial.create_trial(params=trial.settings, distributions=distributions, value=score))
    for _ in range(MOST_REPEATS):
        drawn = study.ask(distributions).params
        settings = {name: _rounded(drawn[name], distributions[name]) for name in distributions}
        if all(settings != trial.settings for trial in trials):
            return settings
        study.sampler = optuna.samplers.RandomSampler(seed=len(study.trials) + MOST_REPEATS * len(trials))
    logger.info("Every setting has been tried.")
    return None


def _rounded(value: Any, distribution: Any) -> Any:
    """A number from a continuous range, to three digits, so that the table shows what was run."""
    if getattr(distribution, "step", 1) is not None:
        return value
    return min(max(float(f"{value:.3g}"), distribution.low), distribution.high)


def _open_state(arguments: SweepArguments, output: Path) -> dict[str, Any]:
    asked = {name: getattr(arguments, name) for name in ("stage", "flags", "search", "metric", "seed")}
    if not (output / STATE).exists():
        if foreign := matching(output, [*SWEEP_FILES, "trial_[0-9]*", "untouched*", "run.json"]):
            raise InputError(f"{foreign[0]} is in the way, and is not from a sweep. Choose another output_dir.")
        return {"format_version": FORMAT_VERSION, **asked, "inputs": _inputs(arguments), "trials": []}
    state = read_stored_json(output / STATE, FORMAT_VERSION)
    for name, value in asked.items():
        if state["trials"] and state[name] != value:
            raise InputError(f"{output} holds a sweep with another `{name}`. Choose another output_dir.")
    return state | asked | ({} if state["trials"] and "inputs" in state else {"inputs": _inputs(arguments)})


def _untouched_score(arguments: SweepArguments, output: Path) -> float | None:
    """The score of the checkpoint that the trials start from, if they share one and it can answer as it is."""
    if not arguments.trains or "model_name_or_path" not in arguments.flags:
        return None
    flags = {name: value for name, value in arguments.flags.items() if name in SCORING_FLAGS} | {"do_eval": True}
    try:
        return _run("expert", flags, output / "untouched", arguments.metric)
    except RefusedTrial as error:
        logger.warning(f"The starting checkpoint has no score: {error}")
        return None


def _run(stage: str, flags: Mapping[str, Any], folder: Path, metric: str) -> float:
    """Run a stage as a process of its own, which goes on if it was stopped, and return its validation score."""
    file, log, failure = (folder.with_suffix(suffix) for suffix in (".json", ".log", ".error"))
    flags = {**flags, "output_dir": str(folder)}
    is_same = file.exists() and read_json(file) == flags
    if not (is_same and (folder / "run.json").exists()):
        write_json(file, flags)
        failure.unlink(missing_ok=True)
        script = (
            [str(Path(__file__).parents[2] / f"run_{stage}.py")]
            if __package__ == "utils.commands"
            else ["-m", "qa_experts", stage]
        )
        command = [sys.executable, *script, str(file), "--overwrite_output_dir"]
        with (
            log.open("wb") as stream,
            subprocess.Popen(
                command, stdout=stream, stderr=stream, env=os.environ | {ERROR_FILE: str(failure)}
            ) as process,
        ):
            try:
                process.wait()
            finally:
                process.terminate()  # If the sweep is stopped, the trial saves a checkpoint and stops too.
                process.wait()
        if failure.exists():
            error = read_json(failure)
            failure.unlink()
            # A trial that has outlived a killed sweep still holds its folder, which is no fault of its settings.
            kinds = {
                BusyError.__name__: BusyError,
                DivergedError.__name__: FailedTrial,
                OutOfMemoryError.__name__: FailedTrial,
            }
            raise kinds.get(error["kind"], RefusedTrial)(error["message"])
        if process.returncode in KILLED_FOR_MEMORY:
            raise FailedTrial(f"It was killed, probably since the memory ran out. See {log}.")
        if process.returncode:
            raise InputError(
                f"{folder.name} has stopped with the status {process.returncode}. See {log}, and start the sweep again."
            )
    results = read_json(folder / "eval_results.json") if (folder / "eval_results.json").exists() else {}
    if (key := f"eval_{metric.removeprefix('eval_')}") not in results:
        names = [name.removeprefix("eval_") for name in results if name.endswith(("f1", "exact_match"))]
        raise InputError(
            f"The metric {metric} is not among the validation scores: {', '.join(names) or 'there are none'}."
        )
    return float(results[key])


def _inputs(arguments: SweepArguments) -> dict[str, str]:
    """A fingerprint of each file and each model's directory that some trial reads."""
    found: dict[str, str] = {}
    for flag, given in [*arguments.flags.items(), *arguments.search.items()]:
        for word in (word for word in (given if isinstance(given, list) else [given]) if isinstance(word, str)):
            if flag.endswith("_file"):
                with suppress(InputError):  # The stage says what is wrong with it.
                    found |= {str(each.location): source_fingerprint(each.location) for each in resolve_sources([word])}
            elif flag == "idea" and Path(word).is_file():
                found[word] = file_hash(Path(word))
            elif flag in MODEL_FLAGS and Path(word).is_dir():
                found[word] = SavedRun.open(word, may_be_unfinished=True).fingerprint or weights_fingerprint(Path(word))
    return found


def _changed_input(
    arguments: SweepArguments, state: Mapping[str, Any], output: Path, trials: Sequence[Trial]
) -> str | None:
    """An input that is not the same for all trials. Their own runs also cover the Hub, and older sweeps."""
    pairs = [(state["inputs"], _inputs(arguments))]
    runs = [SavedRun.open(output / trial.name, may_be_unfinished=True) for trial in trials if trial.score is not None]
    splits = ("eval/",) if TRAINING_DATA_FLAGS & set(arguments.search) else ("eval/", "train/")
    read = [{key: value for key, value in run.inputs.items() if key.startswith(splits)} for run in runs if run.inputs]
    pairs += zip(read[:1], read[-1:], strict=True)
    return next((name for then, now in pairs for name in then | now if then.get(name) != now.get(name)), None)


def _changed_error(name: str) -> InputError:
    return InputError(
        f"{name} has changed since the sweep began, so its trials would not compare. "
        "Restore it, or choose another output_dir."
    )


def _remove_weights(output: Path, trials: Sequence[Trial], keep: int) -> None:
    """Remove every trial's checkpoints, and the weights of all but the best. Their logits and scores stay."""
    kept = best_first(trials)[:keep]
    for trial in trials:
        folder = output / trial.name
        for checkpoint in checkpoints_in(folder):
            remove_checkpoint(checkpoint)
        if trial not in kept:
            remove(folder, matching(folder, [*WEIGHT_FILES, ADAPTER_WEIGHTS]))


def main(argv: Sequence[str] | None = None) -> None:
    """Run a sweep, or go on with it."""
    arguments = build(SweepArguments, Parser(__doc__, [SweepArguments]).given_flags(argv))
    optuna = import_extra("optuna", "sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    arguments.distributions()
    output = Path(arguments.output_dir).expanduser()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The output_dir {output} cannot be written: {error.strerror}.") from None
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with FileLock(output / ".lock", blocking=False):
            print(run_sweep(arguments))
    except Timeout:
        raise InputError(f"Another sweep is writing to {output}. Wait, or choose another output_dir.") from None
    finally:
        signal.signal(signal.SIGTERM, earlier)
