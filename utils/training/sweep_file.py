"""The flags of `sweep`, which its YAML file holds: a stage, the stage's own flags, and the ranges to search."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from ..command_line import TRUTH_WORDS
from ..errors import InputError, check_range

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
