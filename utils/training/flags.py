"""The flags of the `Trainer` stages, besides those for data and decoding, and their --help. No torch.

A flag is a field of a dataclass. Its `metadata` has its help, and `"main": True` if the short --help shows it.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any, Literal

import numpy as np

from ..command_line import KEEP_FREED_MEMORY_HELP, MAX_WINDOWS_HELP, Parser
from ..data.splits import DataArguments
from ..errors import InputError, check_range, run_script
from ..models.batching import CPU_MICRO_BATCH_TOKENS, INFERENCE_BATCH_SIZE
from ..models.model_flags import ModelArguments, Precision, WindowArguments
from ..postprocess.decoding import DecodingArguments

SHARED_DEFAULTS = {"save_total_limit": 2, "logging_steps": 0.1, "per_device_eval_batch_size": INFERENCE_BATCH_SIZE}
LORA_RATE = 2e-4
# The main flags of transformers' TrainingArguments, which takes seconds to import.
TRAINER_FLAGS = {
    "output_dir": "Where the model, logits and scores go. A stopped run goes on there.",
    "do_train": "Train.",
    "do_eval": "Score the validation files, and save their logits.",
    "do_predict": "Score the test files, and save their logits.",
    "learning_rate": "The highest rate, from which it falls to 0.",
    "per_device_train_batch_size": "Windows in a step.",
    "num_train_epochs": "How long to train.",
    "max_steps": "How many steps to train, in place of epochs.",
    "seed": "Of the order, of dropout and of a new head.",
}
PAGE_ONLY_FLAGS = (
    "hard_negatives_from",
    "candidates_from",
    "top_level_only",
    "long_threshold",
    "short_threshold",
    "page_input",
)


@dataclass(frozen=True)
class SamplingArguments:
    """The flags that set each dataset's share of a batch."""

    sampling: Literal["balanced", "proportional", "temperature"] = field(
        default="balanced",
        metadata={
            "main": True,
            "help": "Each dataset's share of a batch: equal, by its size, or by size ** (1 / temperature).",
        },
    )
    sampling_temperature: float = field(default=2.0, metadata={"help": "For --sampling temperature."})
    dataset_weights: list[float] = field(
        default_factory=list,
        metadata={
            "help": "In place of --sampling: each training file's share of a batch. A folder's go by their names."
        },
    )

    def __post_init__(self) -> None:
        if not self.sampling_temperature > 0:
            raise InputError("--sampling_temperature must be above 0.")
        if not all(0 < weight < np.inf for weight in self.dataset_weights):
            raise InputError("--dataset_weights must all be above 0. To train without a file, leave it out.")

    def shares(self, sizes: Sequence[int]) -> np.ndarray:
        """Each dataset's share, given its number of windows. They sum to 1."""
        if len(self.dataset_weights) not in (0, len(sizes)):
            raise InputError(
                f"There are {len(sizes)} training datasets and {len(self.dataset_weights)} --dataset_weights."
            )
        power = {"balanced": 0.0, "proportional": 1.0, "temperature": 1 / self.sampling_temperature}[self.sampling]
        weights = np.array(self.dataset_weights or (np.array(sizes) / max(sizes)) ** power)
        return weights / weights.sum()


@dataclass(frozen=True)
class AveragingArguments:
    """The flag with which run_expert.py averages checkpoints."""

    average_with: list[str] = field(
        default_factory=list,
        metadata={
            "main": True,
            "help": "Start from the mean of these checkpoints' weights and the model's, and save it.",
        },
    )


@dataclass(frozen=True)
class ExpertArguments:
    """The flag with which run_expert.py picks one of several datasets."""

    expert_on: str | None = field(
        default=None,
        metadata={
            "help": "Train only on the --train_file of this name. --validation_split still takes a part of each."
        },
    )


@dataclass(frozen=True)
class AdapterArguments:
    """The flags with which run_expert.py trains and merges LoRA adapters."""

    lora_rank: int | None = field(
        default=None,
        metadata={
            "main": True,
            "help": f"Train and store only a LoRA adapter and the head. The rate is then {LORA_RATE} if not given.",
        },
    )
    merge_adapter: bool = field(
        default=False, metadata={"help": "Save the adapter in --model_name_or_path as an ordinary checkpoint."}
    )

    def __post_init__(self) -> None:
        check_range(self, "lora_rank", least=1)


@dataclass(frozen=True)
class TeacherArguments:
    """The flags of run_distill.py."""

    teacher: str = field(
        default="", metadata={"main": True, "help": "A run, the output of run_ensemble.py, or a model on the Hub."}
    )
    teacher_temperature: float = field(
        default=1.0, metadata={"help": "Divides the teacher's logits. Above 1 its distributions are softer."}
    )
    gold_weight: float = field(
        default=0.5,
        metadata={"main": True, "help": "The gold answer's share of the target, for a question that has one."},
    )

    def __post_init__(self) -> None:
        check_range(self, "gold_weight", least=0, most=1)
        if not self.teacher_temperature > 0:
            raise InputError("--teacher_temperature must be above 0.")


@dataclass(frozen=True)
class RunArguments:
    """The flags that say how a stage trains and runs, beyond those of `TrainingArguments`."""

    precision: Precision = field(
        default="auto",
        metadata={
            "main": True,
            "help": "auto takes the fastest float that the hardware does natively. int8 is for CPU inference.",
        },
    )
    global_batch_size: int | None = field(
        default=None,
        metadata={
            "help": "Windows in a step, however many processes share them. --per_device_train_batch_size overrides it."
        },
    )
    empty_window_rate: float = field(
        default=1.0, metadata={"help": "Share of the windows without the answer that each epoch draws to train on."}
    )
    max_piece_tokens: int | None = field(
        default=None,
        metadata={
            "help": "Run each batch in parts of at most this many tokens; 0 runs it whole. Lower it if memory runs "
            "out. The result is the same, and an idea for which it might not be is refused. If not given: 0 on a GPU "
            f"or with code of your own, and else {CPU_MICRO_BATCH_TOKENS}."
        },
    )
    packing: bool | None = field(
        default=None,
        metadata={
            "help": "Train on rows of several windows each. The result is the same. If not given: with CUDA, and on a "
            "CPU if a batch runs whole."
        },
    )
    keep_checkpoints: bool = field(
        default=False,
        metadata={"help": "Keep checkpoint-N folders once the run has finished. --save_total_limit implies it."},
    )
    pad_to_max_length: bool = field(default=False, metadata={"help": "Pad every window to --max_seq_length (slow)."})
    preprocessing_num_workers: int | None = field(
        default=None, metadata={"help": "Processes that cut windows. For pages on a GPU, by default up to 4."}
    )
    overwrite_cache: bool = field(default=False, metadata={"help": "Cut the windows again even if they are cached."})
    overwrite_output_dir: bool = field(
        default=False, metadata={"main": True, "help": "Replace an earlier run in --output_dir."}
    )
    json: bool = field(default=False, metadata={"help": "Print the report of --dry_run as JSON."})
    dry_run: bool = field(
        default=False,
        metadata={"main": True, "help": "Check the flags, data and model, and forecast time, memory and disk."},
    )
    forecast_dir: str | None = field(
        default=None,
        metadata={"help": "For a recipe's dry run: the folder in which its stages collect their forecasts."},
    )
    every_occurrence: bool = field(
        default=False, metadata={"help": "Train on every occurrence of the answer's text, not only on its offset."}
    )
    few_shot: bool = field(
        default=False,
        metadata={"help": "The training files are from the test domains, so mark the scores, also of later models."},
    )
    idea: str | None = field(
        default=None,
        metadata={"main": True, "help": "A Python file that changes the training, such as those in recipes/ideas/."},
    )
    unlabelled_file: list[str] = field(
        default_factory=list,
        metadata={"help": "Passages for an idea: data files, whose questions are ignored, or .txt and .md files."},
    )
    loss: str | None = field(
        default=None,
        metadata={"help": "A name in utils/training/losses.py, or your idea's. If not given, the paper's."},
    )
    layer_decay: float = field(
        default=1.0, metadata={"help": "Each layer's learning rate is this times that of the one above, such as 0.8."}
    )
    reinit_layers: int = field(default=0, metadata={"help": "Start this many of the top layers from random weights."})
    cheap_dropout: bool = field(
        default=True, metadata={"help": "On a CPU, take four dropout masks from each random number, which is faster."}
    )
    keep_freed_memory: bool = field(default=True, metadata={"help": KEEP_FREED_MEMORY_HELP})
    max_windows: int | None = field(default=None, metadata={"main": True, "help": MAX_WINDOWS_HELP})

    def __post_init__(self) -> None:
        check_range(self, "max_windows", "global_batch_size", least=1)
        check_range(self, "empty_window_rate", "layer_decay", least=0, most=1)
        check_range(self, "max_piece_tokens", "reinit_layers", least=0)


SHARED_FLAGS = [ModelArguments, DataArguments, WindowArguments, DecodingArguments, RunArguments]


def idea_named(argv: Sequence[str]) -> str | None:
    """The file of --idea, also from a file of flags. It has flags of its own, so it is needed before the others."""
    parser = Parser(None, add_help=False)
    parser.add_argument("--idea", action="append", default=[])
    given = parser.parse_known_args(argv)[0].idea
    if len(set(given)) > 1:
        raise InputError("--idea takes one file. To try ideas together, write one that imports the others.")
    return next(iter(given or parser.parse_known_args(parser.split_off_file(argv)[0])[0].idea), None)


def exit_if_help(description: str | None, defaults: Mapping[str, Any], own: Sequence[type]) -> None:
    """If --help is among the flags, show the main ones and exit. Of a group that marks none as main, it shows all."""
    if not {"-h", "--help"} & set(sys.argv[1:]):
        return
    parser = Parser(description, add_help=False, epilog="--help_all has every flag, with those of TrainingArguments.")
    if named := idea_named(sys.argv[1:]):  # Only an idea's flags are worth the slow imports.
        run_script(lambda: parser.add_fields(fields(import_module(".ideas", __package__).load_idea(named).flags)))
    for group in [*SHARED_FLAGS, *own]:
        parser.add_fields([flag for flag in fields(group) if flag.metadata.get("main")] or fields(group))
    for name, text in TRAINER_FLAGS.items():
        parser.add_argument(f"--{name}", help=text)
    parser.set_defaults(**defaults)
    run_script(parser.print_help)
    sys.exit(0)


@dataclass(frozen=True)
class PageArguments:
    """The flags that say which pages and candidates are trained on and read."""

    score_file: list[str] = field(
        default_factory=list,
        metadata={"help": "Pages for which only each candidate's five type probabilities are saved, in shards."},
    )
    max_score_samples: int | None = field(default=None, metadata={"help": "Pages drawn from each --score_file."})
    hard_negatives_from: str | None = field(
        default=None, metadata={"help": "Draw a page's negative in proportion to 1 - P(none) in this run's scores."}
    )
    max_empty_windows: int = field(
        default=2,
        metadata={"help": "The most windows without a short answer that one candidate gives to an epoch of training."},
    )
    bootstrap: bool = field(default=False, metadata={"help": "Train on a resample drawn with --seed."})
    candidates_from: str | None = field(
        default=None,
        metadata={"main": True, "help": "Outside training, read only the best candidates by this run's scores."},
    )
    top_k: int | None = field(
        default=None, metadata={"main": True, "help": "How many of a page's candidates that cut keeps."}
    )
    min_candidate_score: float | None = field(
        default=None, metadata={"help": "The cut also drops candidates whose 1 - P(none) is below this."}
    )
    top_level_only: bool = field(default=False, metadata={"help": "Skip candidates that lie inside others."})
    keep_first_paragraph: bool = field(
        default=False, metadata={"help": "The cut also keeps the page's first paragraph."}
    )
    page_input: Literal["candidates", "whole"] | None = field(
        default=None,
        metadata={
            "help": "Read each candidate under its headings, or the whole page as the paper's baseline does. "
            "If not given: as the checkpoint was trained, or else candidates."
        },
    )

    def __post_init__(self) -> None:
        if bool(self.candidates_from) != (self.top_k is not None or self.min_candidate_score is not None):
            raise InputError(
                "--candidates_from names the ranker's run, and goes together with --top_k or --min_candidate_score, "
                "which say how many of its candidates are kept. Give both the run and the cut."
            )
        check_range(self, "top_k", "max_score_samples", "max_empty_windows", least=1)
        check_range(self, "min_candidate_score", least=0, most=1)
