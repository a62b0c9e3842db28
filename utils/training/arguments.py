"""The flags of the `Trainer` stages, and the defaults that depend on other flags."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from transformers import HfArgumentParser, TrainingArguments

from ..command_line import Arguments, Flags, Parser, all_flags, build
from ..data.examples import QuestionSet
from ..data.splits import FILE_FLAGS, DataArguments
from ..data.unlabelled import read_passages
from ..errors import InputError, logger
from ..models.batching import CPU_MICRO_BATCH_TOKENS
from ..models.hardware import check_has_kernels, choose_precision, on_cpu
from ..models.model_flags import ModelArguments, WindowArguments
from ..postprocess.decoding import DecodingArguments, ThresholdArguments
from ..storage.run_files import is_adapter
from ..storage.saved_run import INPUT_FLAGS, SPLITS, check_inputs_survive
from ..storage.upgrades import flags_to_go_on_with
from .flags import (
    LORA_RATE,
    SHARED_DEFAULTS,
    SHARED_FLAGS,
    AdapterArguments,
    AveragingArguments,
    ExpertArguments,
    PageArguments,
    RunArguments,
    SamplingArguments,
    TeacherArguments,
    idea_named,
)
from .ideas import Idea, load_idea

VALIDATIONS = 4
# The paper's baseline moves windows of 512 tokens by about 128, and trains on one in fifty of those without an answer.
WHOLE_PAGES = {"max_seq_length": 512, "doc_stride": 368, "empty_window_rate": 0.02}


@dataclass(frozen=True)
class StageArguments:
    """Everything that a `Trainer` stage was told, with the defaults filled in."""

    model: ModelArguments
    data: DataArguments
    windows: WindowArguments
    sampling: SamplingArguments
    decoding: DecodingArguments
    pages: PageArguments
    answers: ThresholdArguments
    run: RunArguments
    training: TrainingArguments
    averaging: AveragingArguments
    adapters: AdapterArguments
    distilling: TeacherArguments
    flags: Flags  # All of those by name, as run.json has them.
    own_flags: Flags  # Those of the groups that you have added to a script. No stage takes them for its own.
    chosen: Sequence[str]  # The flags whose values were left to the machine.
    idea: Idea  # What --idea defines. It is empty without that flag.

    @cached_property
    def unlabelled(self) -> list[QuestionSet]:
        """The passages of each --unlabelled_file, if the stage trains."""
        sources = self.data.resolve(self.run.unlabelled_file, self.model.cache_dir) if self.training.do_train else []
        return [read_passages(source) for source in sources]

    def group(self, dataclass: type[Arguments]) -> Arguments:
        """Any group of the script's FLAGS, such as one that you have added."""
        return build(dataclass, self.flags | self.own_flags)

    @property
    def splits(self) -> set[str]:
        """Which of "train", "eval" and "predict" the stage runs."""
        return {split for split in FILE_FLAGS if getattr(self.training, f"do_{split}")}

    @property
    def saves_model(self) -> bool:
        """Whether the stage writes a checkpoint, and not only logits."""
        return self.training.do_train or bool(self.averaging.average_with) or self.adapters.merge_adapter

    @property
    def scored_splits(self) -> list[str]:
        """The splits that get logits and answers, the validation files first."""
        return [split for split in SPLITS if split in self.splits]

    @property
    def sampling_seed(self) -> int:
        """The seed of the training order."""
        return self.training.seed if self.training.data_seed is None else self.training.data_seed


class StageParser(Parser, HfArgumentParser):
    """`HfArgumentParser`, with the files of flags and the short errors of `Parser`."""


def read_flags(
    description: str | None, defaults: Mapping[str, Any], own: Sequence[type], argv: Sequence[str] | None
) -> Flags:
    """The flags that the user gave. `defaults` are only shown by --help here; `resolve_defaults` applies them."""
    named = idea_named(sys.argv[1:] if argv is None else argv)
    idea, groups = load_idea(named) if named else Idea(), [*SHARED_FLAGS, *own, TrainingArguments]
    # Those of the other scripts too, since a recipe gives the same idea to all of them.
    taken = {flag.name for group in [*groups, *_groups().values()] for flag in fields(group)}
    if clashes := [flag.name for flag in fields(idea.flags) if flag.name in taken]:
        raise InputError(f"{named}: the scripts have a flag --{clashes[0]} already. Give yours another name.")
    parser = StageParser(description, dataclass_types=[*groups, idea.flags])
    parser.set_defaults(**{**SHARED_DEFAULTS, **defaults})
    return parser.given_flags(argv) | {"loaded_idea": idea}


def _groups() -> dict[str, type]:
    """The dataclasses of our flags, by their names in `StageArguments`."""
    groups = {group.name: cast(type, group.type) for group in fields(StageArguments) if is_dataclass(group.type)}
    return {name: group for name, group in groups.items() if name not in ("training", "idea")}


def splits_with_data(given: Flags) -> set[str]:
    """The splits that the flags give data for."""
    splits = {split for split, flag in FILE_FLAGS.items() if given.get(flag)}
    if given.get("dataset_name"):
        splits |= {"train", "eval"}
    return splits | ({"eval"} if given.get("validation_split") else set())


def wanted_splits(given: Flags, trains_unasked: bool) -> set[str]:
    """The splits with a --do_* flag. Without any, the stage does what it has data for."""
    wanted = {split for split in FILE_FLAGS if given.get(f"do_{split}")}
    if not wanted:
        wanted = {split for split in splits_with_data(given) if f"do_{split}" not in given}
        wanted -= set() if trains_unasked else {"train"}
    if given.get("eval_strategy", "no") != "no" or given.get("load_best_model_at_end") or given.get("validation_split"):
        wanted.add("eval")
    if not wanted and not any(given.get(flag) for flag in ("score_file", "average_with", "merge_adapter")):
        raise InputError("Nothing to do. To train, give --train_file and --do_train. To predict, give a --test_file.")
    for split, flag in FILE_FLAGS.items():
        if given.get(flag) and split not in wanted and not (split == "train" and given.get("validation_split")):
            logger.warning(f"--{flag} is not used without --do_{split}.")
    return wanted


def resolve_defaults(
    given: Flags, defaults: Mapping[str, Any], own: Sequence[type], wanted: set[str]
) -> StageArguments:
    """Fill in what the user left out, for a stage that runs the `wanted` splits."""
    groups, idea = _groups(), given.get("loaded_idea", Idea())
    added = [group for group in [*own, idea.flags] if group not in (*groups.values(), ExpertArguments)]
    own_flags = all_flags(added, {**defaults, **given})
    flags = {name: value for name, value in {**SHARED_DEFAULTS, **defaults, **given}.items() if name not in own_flags}
    asked = {
        "precision": given.get("precision", "auto") != "auto" or bool({"bf16", "fp16"} & set(given)),
        "global_batch_size": bool(given.get("global_batch_size")) and "per_device_train_batch_size" not in given,
        "max_piece_tokens": "max_piece_tokens" in given,
    }
    if not flags.get("output_dir"):
        raise InputError("--output_dir is needed: the directory that this stage writes, such as runs/first.")
    if flags.get("forecast_dir"):  # No earlier stage has run, so the model that it starts from stands in for its own.
        from .forecasts.costs import read_forecasts

        earlier = read_forecasts(flags["forecast_dir"]).get(flags.get("model_name_or_path", ""))
        flags |= {"dry_run": True} | ({"model_name_or_path": earlier.model} if earlier else {})
    if not flags.get("overwrite_output_dir"):
        flags = flags_to_go_on_with(Path(flags["output_dir"])) | flags
    inputs = {name: [flags.get(name)] for name in INPUT_FLAGS} | {"average_with": flags.get("average_with", ())}
    check_inputs_survive(flags["output_dir"], inputs, flags.get("overwrite_output_dir", False))
    if "num_train_epochs" in given and "max_steps" not in given:
        flags["max_steps"] = -1
    if flags.get("every_occurrence") or flags.get("loss") == "every_occurrence":
        flags |= {"every_occurrence": True, "loss": flags.get("loss", "every_occurrence")}
    flags.setdefault("keep_checkpoints", "save_total_limit" in given)
    if flags.get("page_input") == "whole":
        flags = WHOLE_PAGES | flags
    if flags.get("lora_rank"):
        flags["learning_rate"] = given.get("learning_rate", LORA_RATE)
    flags |= {f"do_{split}": split in wanted for split in FILE_FLAGS}
    _check_adapter_flags(flags)
    flags |= _validation_defaults(flags)
    flags |= _hardware_defaults(flags)
    _check_trainer_flags(flags)
    idea.check_is_used(flags)
    training = _training_arguments(flags)
    if asked["global_batch_size"]:
        _share_out_batch(training, flags["global_batch_size"])
    flags["global_batch_size"] = global_batch_size(training) if training.do_train else None
    return StageArguments(
        **{name: build(group, flags) for name, group in groups.items()},
        training=training,
        flags=all_flags([*groups.values(), ExpertArguments], flags) | training.to_dict(),
        own_flags=own_flags,
        chosen=[name for name in asked if not asked[name]],
        idea=idea,
    )


def global_batch_size(training: TrainingArguments) -> int:
    """The windows of one step, in all processes together."""
    return training.train_batch_size * training.world_size * training.gradient_accumulation_steps


def _share_out_batch(training: TrainingArguments, size: int) -> None:
    parts = training.world_size * training.gradient_accumulation_steps
    if size % parts:
        raise InputError(
            f"--global_batch_size {size} cannot be cut into {parts} equal parts, one for each process and accumulation "
            "step. Use fewer processes, or set another size with --per_device_train_batch_size."
        )
    training.per_device_train_batch_size = size // parts


def _training_arguments(flags: Flags) -> TrainingArguments:
    training = build(TrainingArguments, flags | {"remove_unused_columns": False})
    # Without --bf16 or --fp16, this would be the launcher's, whatever --precision says.
    training.mixed_precision = flags["precision"] if flags["bf16"] or flags["fp16"] else "no"
    check_has_kernels(training.device)
    if training.n_gpu > 1:
        raise InputError(
            f"There are {training.n_gpu} GPUs and one process. Start the script with `accelerate launch` to use them "
            "all, or choose one with CUDA_VISIBLE_DEVICES=0."
        )
    return training


def _validation_defaults(flags: Flags) -> Flags:
    """Save wherever training validates, and the reverse, so that the checkpoint with the best F1 can be kept."""
    if not (flags["do_train"] and flags["do_eval"]):
        return {}
    saving = flags.get("save_strategy")
    strategy = flags.get("eval_strategy", saving if saving in ("no", "epoch") else "steps")
    steps = flags.get("eval_steps", flags.get("save_steps", 1 / VALIDATIONS))
    defaults = {"eval_strategy": strategy, "eval_steps": steps}
    if strategy != "no":
        defaults |= {"save_strategy": saving or strategy, "save_steps": flags.get("save_steps", steps)}
        defaults["metric_for_best_model"] = flags.get("metric_for_best_model", "f1")
        defaults["load_best_model_at_end"] = flags.get("load_best_model_at_end", saving in (None, "best", strategy))
    return defaults


def _hardware_defaults(flags: Flags) -> Flags:
    cpu = on_cpu(flags.get("use_cpu", False))
    precision = choose_precision(flags, cpu)
    micro_batch_tokens = flags.get("max_piece_tokens", CPU_MICRO_BATCH_TOKENS if cpu else 0)
    return {
        "use_cpu": cpu,
        "precision": precision,
        "bf16": precision == "bf16",
        "fp16": precision == "fp16",
        "max_piece_tokens": 0 if flags.get("pad_to_max_length") else micro_batch_tokens,
        "packing": False if flags.get("pad_to_max_length") else flags.get("packing"),
    }


def _check_adapter_flags(flags: Flags) -> None:
    if flags.get("lora_rank") and not flags["do_train"]:
        raise InputError("--lora_rank needs --do_train. A saved adapter is read without it.")
    if flags.get("lora_rank") and (flags.get("average_with") or flags.get("merge_adapter")):
        raise InputError("An adapter needs a saved base. Run --average_with or --merge_adapter as a stage of its own.")
    if flags.get("reinit_layers") and not flags["do_train"]:
        raise InputError("--reinit_layers needs --do_train, since the fresh layers are random.")
    if flags.get("reinit_layers") and (flags.get("lora_rank") or flags.get("average_with")):
        raise InputError("--reinit_layers changes the starting weights, so it takes no --lora_rank or --average_with.")
    if flags.get("merge_adapter") and not is_adapter(Path(flags.get("model_name_or_path", ""))):
        raise InputError("--merge_adapter needs the directory of an adapter as --model_name_or_path.")


def _check_trainer_flags(flags: Flags) -> None:
    """Refuse what would fail late, or be ignored."""
    for name in ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"):
        if flags.get(name, 1) < 1:
            raise InputError(f"--{name} must be at least 1.")
    if flags.get("max_steps") == 0 or flags.get("num_train_epochs", 1) <= 0 or not flags.get("learning_rate", 0) >= 0:
        raise InputError("--max_steps and --num_train_epochs must be above 0, and --learning_rate at least 0.")
    if (resumed := flags.get("resume_from_checkpoint")) and not Path(resumed, "trainer_state.json").exists():
        raise InputError(
            f"--resume_from_checkpoint {resumed} is no checkpoint. A stopped run resumes without this flag."
        )
    for name in ("fsdp", "deepspeed", "label_smoothing_factor"):
        if flags.get(name) or os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
            raise InputError(
                f"--{name} is not supported, as a flag or in accelerate's config: "
                "these stages have their own loss and inference loop."
            )
    if "tensorboard" in flags.get("report_to", ()) and not any(map(find_spec, ("tensorboard", "tensorboardX"))):
        raise InputError("--report_to tensorboard needs that package: pip install tensorboard")
    if flags.get("dataloader_num_workers"):
        logger.warning("--dataloader_num_workers has no effect: windows are tokenised ahead, and only need padding.")
    if flags.get("train_sampling_strategy", "random") != "random":
        logger.warning("--train_sampling_strategy has no effect: batches are mixed by dataset.")
