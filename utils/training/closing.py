"""What a `Trainer` stage prints last: one table, where its output is, and what to run next."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..command_line import EXAMPLE_QUESTION, next_command
from ..reporting.tables import Table, markdown
from .arguments import StageArguments

ALWAYS_ANSWERS = (
    "The model always answers. To let it abstain, add some questions without an answer to its training and validation "
    'files, marked with "is_impossible": true.'
)


def last_words(record: Mapping[str, Any], arguments: StageArguments, output: Path, table: Table) -> str:
    """The lines for a run that has just finished."""
    made = ["the model"] * arguments.saves_model + ["logits and answers"] * bool(arguments.scored_splits)
    lines = [markdown([table])] if len(table.rows) > 1 else [table.note] * bool(table.note)
    if arguments.training.do_train and not record["abstains"] and arguments.data.handle_impossible_answer is None:
        lines.append(ALWAYS_ANSWERS)
    what, command = _next_step(record["stage"], arguments, output, record["kind"] == "pages")
    return "\n".join([*lines, f"{output} has {', '.join(made) or 'the run'}. Next, {what}:", f"  {command}"])


def _next_step(stage: str, arguments: StageArguments, output: Path, for_pages: bool) -> tuple[str, str]:
    sources = arguments.data.sources("train", arguments.model.cache_dir) if arguments.training.do_train else []
    if stage == "run_multidataset.py" and len(sources) > 1:
        name = sources[0].name
        flags = {"model_name_or_path": output, **_changed([arguments.data, arguments.windows, arguments.decoding])}
        flags |= {"train_file": f"{name}={sources[0].location}", "num_train_epochs": 1}
        flags |= {f"do_{split}": True for split in ("train", *arguments.scored_splits)}
        words = _as_words(flags | {"output_dir": output.with_name(f"{output.name}_experts") / name})
        return "fine-tune an expert for each dataset", next_command("expert", *words)
    if stage == "run_distill.py" or not arguments.scored_splits:
        return "ask a question", next_command("answer", "--model", output, *EXAMPLE_QUESTION)
    combiner, flag = ("quesbelm", "--readers") if for_pages else ("ensemble", "--experts")
    command = next_command(combiner, flag, output, "--output_dir", f"{output}_report")
    return "make a report, to which you can add other runs", command


def _changed(groups: Sequence[object]) -> dict[str, object]:
    """The flags of these dataclasses that are not at their defaults."""
    pairs = ((asdict(group), asdict(type(group)())) for group in groups)  # type: ignore[call-overload]
    return {name: value for given, usual in pairs for name, value in given.items() if value != usual[name]}


def _as_words(flags: Mapping[str, object]) -> list[object]:
    words: list[object] = []
    for name, value in flags.items():
        words += [f"--{name}", *(value if isinstance(value, list) else [] if value is True else [value])]
    return words
