"""The flags of run_quesbelm.py."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..data.formats import ENCODING_HELP
from ..errors import InputError, check_range
from ..storage.run_directory import read_stored_json
from ..storage.saved_runs import FORMAT_VERSION, check_directories


@dataclass(frozen=True)
class StackArguments:
    """The flags that say which readers are stacked, and how."""

    readers: list[str] = field(default_factory=list, metadata={"help": "Output directories with logits for pages."})
    weights: list[float] = field(
        default_factory=list, metadata={"help": "One for each reader. If not given, they are fitted on validation."}
    )
    word_weights: list[float] = field(
        default_factory=list, metadata={"help": "Other weights for placing the short answer. If not given, --weights."}
    )
    output_dir: str = field(default="", metadata={"help": "Where answers, scores, ensemble.json and report.html go."})
    max_answer_length: int = field(default=30, metadata={"help": "Longest short answer, in words."})
    n_best_size: int = field(default=20, metadata={"help": "Candidates listed in nbest_predictions.json."})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run in --output_dir."})
    baseline: str | None = field(
        default=None, metadata={"help": "One more run, which gains are measured from. If not given, the best reader."}
    )
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})
    method: Literal["average", "learned"] = field(
        default="average",
        metadata={
            "help": "A weighted average of the readers, or a small model over all scores and each candidate's place."
        },
    )
    numbers: str | None = field(
        default=None, metadata={"help": "Fit nothing: take the method, weights and thresholds of this ensemble.json."}
    )
    compare: list[str] = field(default_factory=list, metadata={"help": "More runs or stacks, only for the tables."})

    def __post_init__(self) -> None:
        check_directories("--readers", self.readers, self.output_dir, [self.baseline, *self.compare])
        for flag, weights in {"--weights": self.weights, "--word_weights": self.word_weights}.items():
            if weights and len(weights) != len(self.readers):
                raise InputError(f"There are {len(self.readers)} readers and {len(weights)} {flag}.")
            if weights and not (min(weights) >= 0 and 0 < sum(weights) < np.inf):
                raise InputError(f"{flag} must be numbers of at least 0, and not all 0.")
            if weights and self.numbers:
                raise InputError(f"--numbers has its own weights. Leave out {flag}.")
        check_range(self, "max_answer_length", "n_best_size", least=1)

    def given_numbers(self) -> dict[str, Any]:
        """The stack's definition in --numbers; empty without that flag."""
        if not self.numbers:
            return {}
        definition = read_stored_json(Path(self.numbers).expanduser(), FORMAT_VERSION)
        if len(definition.get("word_weights", ())) != len(self.readers):
            raise InputError(f"{self.numbers} is not the ensemble.json of a stack of {len(self.readers)} readers.")
        return definition
