"""What a `Trainer` stage tells the user: what cutting windows did to the data, and what to run next."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..command_line import EXAMPLE_QUESTION, next_command
from ..data.examples import gold_answers_kept
from ..errors import logger, some_of
from ..models.window_tables import Windows
from ..reporting.tables import Table, markdown
from ..storage.saved_run import SavedRun
from .arguments import StageArguments
from .sampling import trainable_questions

MANY_LONG_ANSWERS = 0.05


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
    answerable = sum(bool(example.answers) for example in windows.questions.examples)
    share = _long_answers(windows, max_answer_length) / max(answerable, 1)
    if share > MANY_LONG_ANSWERS:
        logger.warning(
            f"{windows.questions.name}: {share:.0%} of the gold answers are longer than --max_answer_length "
            f"{max_answer_length}, so no prediction can match them. Raise it."
        )


ALWAYS_ANSWERS = (
    "The model always answers. To let it abstain, add some questions without an answer to its training and validation "
    'files, marked with "is_impossible": true.'
)


def last_words(run: SavedRun, arguments: StageArguments, table: Table) -> str:
    """The lines for a run that has just finished."""
    kinds = {"the model": arguments.saves_model, "logits and answers": arguments.scored_splits}
    made, output = list(filter(kinds.get, kinds)), run.path
    lines = list(filter(None, [markdown([table]) if len(table.rows) > 1 else table.note]))
    if arguments.training.do_train and not run.abstains and arguments.data.handle_impossible_answer is None:
        lines.append(ALWAYS_ANSWERS)
    what, command = _next_step(run.stage, arguments, output, run.kind == "pages")
    return "\n".join([*lines, f"{output} has {', '.join(made) or 'the run'}. Next, {what}:", f"  {command}"])


def _next_step(stage: str, arguments: StageArguments, output: Path, for_pages: bool) -> tuple[str, str]:
    trust = ["--trust_remote_code"] if arguments.model.trust_remote_code else []
    sources = arguments.data.sources("train", arguments.model.cache_dir) if arguments.training.do_train else []
    if stage == "run_multidataset.py" and len(sources) > 1:
        name = sources[0].name
        flags = {"model_name_or_path": output, **_changed([arguments.data, arguments.windows, arguments.decoding])}
        # With a held-out part, every expert needs all the files, in order to be validated on the same questions.
        own = (
            {"expert_on": name} if arguments.data.validation_split else {"train_file": f"{name}={sources[0].location}"}
        )
        flags |= own | {"num_train_epochs": 1}
        flags |= {f"do_{split}": True for split in ("train", *arguments.scored_splits)}
        words = _as_words(flags | {"output_dir": output.with_name(f"{output.name}_experts") / name})
        return (
            f"fine-tune an expert, and then likewise for {some_of([each.name for each in sources[1:]])}",
            next_command("expert", *trust, *words),
        )
    if stage == "run_distill.py" or not arguments.scored_splits:
        return "ask a question", next_command("answer", "--model", output, *trust, *EXAMPLE_QUESTION)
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
