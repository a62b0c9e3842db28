"""Parse flags, or a JSON or YAML file of them, into dataclasses.

Every script takes its flags as `HfArgumentParser` does. The training scripts use that class itself. The others start
in a fraction of the time without importing transformers, so `Parser` adds their flags in the same way.
"""

import argparse
import difflib
import json
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, asdict, fields
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import yaml

from .errors import InputError, first_line

Arguments = TypeVar("Arguments")
Flags = dict[str, Any]
KEEP_FREED_MEMORY_HELP = "On a CPU with glibc, keep freed memory for the next batch. That is faster, and needs more."
MAX_WINDOWS_HELP = "Outside training, read only this many windows of a context: those that match the question best."
EXAMPLE_QUESTION = ("--question", "Who won?", "--context", "After the rain, Mira won the race.")

RETIRED_FLAGS = {
    "evaluation_strategy": "It is now --eval_strategy.",
    "warmup_ratio": "Give the same fraction to --warmup_steps.",
    "group_by_length": "Leave it out: steps are already split by length. See --max_piece_tokens.",
    "no_cuda": "It is now --use_cpu.",
    "per_gpu_train_batch_size": "It is now --per_device_train_batch_size.",
    "per_gpu_eval_batch_size": "It is now --per_device_eval_batch_size.",
    "predict_file": "It is now --validation_file or --test_file.",
}
TRUTH_WORDS = dict.fromkeys(["yes", "true", "t", "y", "1"], True) | dict.fromkeys(["no", "false", "f", "n", "0"], False)


def true_or_false(word: str) -> bool:
    """The value of a switch that is written out, as in `--overwrite_output_dir false`."""
    if word.lower() not in TRUTH_WORDS:
        raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")
    return TRUTH_WORDS[word.lower()]


class Parser(argparse.ArgumentParser):
    """A flag for each field of the dataclasses in `groups`. An error is one line, without the usage text."""

    def __init__(self, description: str | None, groups: Sequence[type] = (), **kwargs: Any) -> None:
        super().__init__(
            description=description,
            usage="%(prog)s [FLAGS.json | FLAGS.yaml] [--flag VALUE ...]",
            allow_abbrev=False,
            **kwargs,
        )
        self.formatter_class = HelpFormatter
        for group in groups:
            self.add_fields(fields(group))

    def error(self, message: str) -> NoReturn:
        """Raise the message, where argparse would print it and exit."""
        raise InputError(f"{message}. See --help.")

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        """Add a flag. One that takes a list keeps all its values if it is given twice."""
        options.pop("main", None)
        if options.get("nargs") == "+":
            options["action"] = "extend"
        if getattr(options.get("type"), "__name__", "") == "string_to_bool":  # Also one whose default is None.
            options |= {"nargs": "?", "const": True}
        return super().add_argument(*names, **options)

    def add_fields(self, declared: Iterable[Field[Any]]) -> None:
        """Add a flag for each of these fields."""
        for field in declared:
            kind: Any = get_args(field.type)[0] if type(None) in get_args(field.type) else field.type
            options: Flags = {"type": kind}
            if kind is bool:
                options = {"type": true_or_false, "nargs": "?", "const": True}
            elif get_origin(kind) is Literal:
                options = {"choices": get_args(kind)}
            elif get_origin(kind) is list:
                options = {"type": get_args(kind)[0], "nargs": "+"}
            spellings = dict.fromkeys([f"--{field.name}", f"--{field.name.replace('_', '-')}"])
            default = None if field.default is MISSING else field.default
            self.add_argument(*spellings, default=default, **options | dict(field.metadata))
            if field.default is True:
                negated = [f"--no_{field.name}", f"--no-{field.name.replace('_', '-')}"]
                self.add_argument(*negated, action="store_false", dest=field.name, default=False, **field.metadata)

    def given_flags(self, argv: Sequence[str] | None = None) -> Flags:
        """Only the flags that the user gave, so that defaults may depend on them. Flags override the file's."""
        argv = list(sys.argv[1:] if argv is None else argv)
        if {"--help_all", "--help-all"} & set(argv):  # The training scripts answer --help with fewer flags.
            argv = ["--help"]
        from_file, argv = self.split_off_file(argv)
        # This pass also serves --help, while the defaults are still there.
        unknown = self.parse_known_args(from_file)[1] + self.parse_known_args(argv)[1]
        if unknown:
            raise InputError(self._explain(unknown[0]))
        self._defaults.clear()
        for action in self._actions:
            action.default = argparse.SUPPRESS
        return vars(self.parse_args(from_file)) | vars(self.parse_args(argv))

    def split_off_file(self, argv: Sequence[str]) -> tuple[list[str], list[str]]:
        """The words that a file of flags stands for, if the first argument is one, and the other arguments."""
        if argv and argv[0].lower().endswith((".json", ".yaml", ".yml")) and not argv[0].startswith("-"):
            return self._flags_in(Path(argv[0])), list(argv[1:])
        return [], list(argv)

    def _explain(self, word: str) -> str:
        flag = word.split("=")[0]
        name = flag.lstrip("-").replace("-", "_")
        if not word.startswith("-"):
            return f"{word!r} belongs to no flag. If a value has spaces, put quotes around it. See --help."
        if name in RETIRED_FLAGS:
            return f"{flag} is no longer a flag. {RETIRED_FLAGS[name]}"
        close = difflib.get_close_matches(flag, self._option_string_actions, n=1)
        return f"{flag} is not a flag of this script. " + (f"Did you mean {close[0]}?" if close else "See --help.")

    def _flags_in(self, path: Path) -> list[str]:
        try:
            if path.suffix.lower() == ".json":
                values = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
            else:
                values = yaml.load(path.read_bytes(), _FlagLoader)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
            raise InputError(f"{path}{line} cannot be read as a file of flags: {error.problem}") from None
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise InputError(f"{path} cannot be read as a file of flags: {first_line(error)}") from None
        if not isinstance(values, dict):
            raise InputError(f"{path} must map flag names to values.")
        words: list[str] = []
        for name, value in values.items():
            flag, action = f"--{name}", self._option_string_actions.get(f"--{name}")
            if action is not None and action.nargs == 0:
                words += [flag] if value else []
            elif isinstance(value, list):
                words += [flag, *map(str, value)] if value else []
            elif value is False and action is not None and "no" in (action.choices or ()):
                words.append(f"{flag}=no")  # YAML reads a bare `no` as false.
            elif value is not None:
                words.append(f"{flag}={json.dumps(value) if isinstance(value, dict) else value}")
        return words


def _without_repeats(pairs: Sequence[tuple[Any, Any]]) -> Flags:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"`{repeated[0]}` stands twice. Put all of its values under one.")
    return dict(pairs)


class _FlagLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and drop the other in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _without_repeats([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)


for _kind in ("timestamp", "binary"):  # A bare date is text, as it would be on the command line.
    _FlagLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", yaml.SafeLoader.construct_yaml_str)
_FlagLoader.add_constructor("tag:yaml.org,2002:set", yaml.SafeLoader.construct_yaml_map)


class HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Shows one spelling of each flag, and its default unless that is off or empty."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=28, width=max(shutil.get_terminal_size().columns - 2, 118))

    def _format_action_invocation(self, action: argparse.Action) -> str:
        choices = f" {{{','.join(map(str, action.choices))}}}" if action.choices else ""
        return ", ".join(name for name in action.option_strings if "-" not in name[2:]) + choices

    def _get_help_string(self, action: argparse.Action) -> str:
        shown = action.default is not False and action.default not in (None, "", [], argparse.SUPPRESS)
        return f"{action.help} (default: %(default)s)" if shown else action.help or ""


def build(dataclass: type[Arguments], flags: Mapping[str, Any]) -> Arguments:
    """Make a dataclass from those of the flags that are its fields."""
    names = {field.name for field in fields(dataclass) if field.init}  # type: ignore[arg-type]
    try:
        return dataclass(**{name: value for name, value in flags.items() if name in names})
    except ValueError as error:
        raise InputError(str(error)) from None


def all_flags(groups: Iterable[type], flags: Mapping[str, Any]) -> Flags:
    """Every flag of these dataclasses, with its value in `flags` or else its default, as run.json has them."""
    return {name: value for group in groups for name, value in asdict(build(group, flags)).items()}


def next_command(name: str, *words: object) -> str:
    """A command as this user would type it: with `qa-experts` if the package is installed, else as in a clone."""
    if __package__ != "utils":
        start = ["qa-experts", name]
    elif (script := Path(__file__).resolve().parent.with_name(f"run_{name}.py")).exists():
        start = ["python", script.name if script.parent == Path.cwd() else str(script)]
    else:
        start = ["python", "-m", "utils", name]
    return shlex.join([*start, *map(str, words)])
