"""What run_answer.py reads and prints, and for a file of pages the official predictions and Kaggle's file."""

import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..command_line import Flags, build, next_command
from ..data.examples import digest
from ..data.fields import COLUMNS_HELP, Columns, Located, parse_columns
from ..data.formats import is_page, questions_in
from ..data.records import read_records, source_fingerprint
from ..data.text_files import Text, parse_json
from ..errors import InputError, check_range
from ..files import write_json
from ..pages.answered_pages import write_kaggle_file
from ..pages.formats import parse_page, parse_prediction
from ..pages.stack import Stack
from ..serving.reader import Reader
from ..serving.requests import AnswerOptions
from ..storage.run_directory import RunDirectory, refuse_other_stage
from ..text.file_kinds import HTML_SUFFIXES, MAIL_SUFFIXES, OFFICE_SUFFIXES, SAVE_AS, read_document_text, suffix_of
from ..text.html_text import is_html, parse_html
from .reader_flags import ReaderArguments
from .terminal import show_in

STAGE, FILES = "run_answer.py", ["predictions.json", "submission.csv"]


@dataclass(frozen=True)
class RunAnswerArguments(ReaderArguments):
    """The flags of run_answer.py."""

    question: str | None = field(default=None, metadata={"help": "One question, for a context or --documents."})
    context: str | None = field(default=None, metadata={"help": "The text that holds the answer."})
    context_file: str | None = field(  # The flag takes several, only to say what to do with them.
        default=None, metadata={"help": "A text or HTML file in place of --context.", "nargs": "+", "metavar": "FILE"}
    )
    input_file: str | None = field(
        default=None,
        metadata={"help": "Questions or pages in any data format, answered as JSON Lines. Default: standard input."},
    )
    output_dir: str | None = field(
        default=None,
        metadata={"help": "For the pages of --input_file: write predictions.json and submission.csv here."},
    )
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace earlier answers in --output_dir."})
    columns: list[str] = field(default_factory=list, metadata={"help": COLUMNS_HELP})
    json: bool = field(default=False, metadata={"help": "Print the answer to --question as JSON."})
    top_k: int = field(default=1, metadata={"help": "How many answers to give."})
    max_answer_length: int | None = field(default=None, metadata={"help": "If not given, that of the model's stage."})
    handle_impossible_answer: bool = field(  # type: ignore[assignment]  # A switch that is None until it is given.
        default=None,
        metadata={"help": "Allow the empty answer. If not given, the run decides; a model from elsewhere may abstain."},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        contexts = (self.context is not None) + (self.context_file is not None) + bool(self.documents)
        if contexts != (self.question is not None) or (contexts and self.input_file):
            raise InputError(
                "Give --question with one of --context and --context_file, or with --documents. Or give --input_file."
            )
        if self.output_dir and (self.input_file in (None, "-") or self.top_k > 1 or self.max_windows):
            raise InputError(
                "--output_dir needs a file of pages in --input_file, and takes no --top_k or --max_windows."
            )
        check_range(self, "top_k", "max_answer_length", least=1)

    @property
    def options(self) -> AnswerOptions:
        """How each question is answered."""
        return AnswerOptions(self.top_k, self.max_answer_length, self.handle_impossible_answer, self.max_windows)


def run_answer_arguments(flags: Flags) -> RunAnswerArguments:
    """The flags of the command line, checked."""
    files = flags.get("context_file", [])
    if len(files) > 1 or any(
        Path(name).is_dir() or suffix_of(name) in (".pdf", *OFFICE_SUFFIXES, *MAIL_SUFFIXES, *SAVE_AS) for name in files
    ):
        words = ["--model", flags.get("model", "MODEL"), "--question", flags.get("question", "QUESTION")]
        command = next_command("answer", *words, "--documents", *files)
        raise InputError(
            f"--context_file takes one text or HTML file. For several, a folder or another kind:\n  {command}"
        )
    return build(RunAnswerArguments, flags | {"context_file": files[0] if files else None})


def answer_one(arguments: RunAnswerArguments) -> str:
    """The answer to --question, as text to print."""
    if arguments.documents:
        return _search(arguments)
    context, is_markup = arguments.context or "", suffix_of(arguments.context_file or "") in HTML_SUFFIXES
    if arguments.context_file:
        context = read_document_text(Path(arguments.context_file), arguments.encoding, is_markup)
    reader = arguments.load()
    key = "html" if is_markup or is_html(context) else "context"
    (ranked,) = reader.answer(
        [reader.parse({"question": arguments.question, key: context}, "the input")], arguments.options
    )
    if arguments.json:
        return json.dumps(ranked[0] if arguments.top_k == 1 else ranked)
    text, places = parse_html(context)[:2] if key == "html" else (context, None)
    return "\n\n".join(show_in(text, places, result) for result in ranked)


def _search(arguments: RunAnswerArguments) -> str:
    reader = arguments.load()
    index = arguments.index(reader)
    ranked = reader.search(
        str(arguments.question),
        index,
        arguments.top_k,
        max_windows=arguments.max_windows,
        max_answer_len=arguments.max_answer_length,
        handle_impossible_answer=arguments.handle_impossible_answer,
    )
    if arguments.json:
        return json.dumps(ranked)
    documents = [index[result["document"]] for result in ranked]
    shown = (show_in(each.text, each.places, result) for each, result in zip(documents, ranked, strict=True))
    return "\n\n".join(shown) or "No answer."


def answer_many(arguments: RunAnswerArguments) -> Iterator[str]:
    """A JSON line for each question, in order.

    A file is checked whole before the model is loaded. Piped lines are answered whenever no more are waiting.
    """
    columns, bursts = parse_columns(arguments.columns), list[Iterable[Located]]()
    if arguments.input_file not in (None, "-"):
        records = partial(read_records, Path(str(arguments.input_file)), columns, arguments.encoding)
        deque(_flattened(records(), columns), maxlen=0)
        bursts = [records()]
    elif sys.stdin.isatty():
        raise InputError("Give --question and --context, or JSON Lines in --input_file or on standard input.")
    reader = arguments.load()
    for burst in bursts or map(_parsed, Text(sys.stdin.buffer, Path("standard input"), arguments.encoding).bursts()):
        yield from answer_lines(reader, _flattened(burst, columns), arguments)


def answer_lines(reader: Reader, questions: Iterable[Located], arguments: RunAnswerArguments) -> Iterator[str]:
    ids, failures = deque[Any](), list[InputError]()

    def items() -> Iterator[Any]:
        try:
            for location, record in questions:
                ids.append(record.get("example_id", record.get("id")))
                yield reader.parse(record, location)
        except InputError as error:  # The lines before it are still answered.
            failures.append(error)

    for ranked in reader.answer(items(), arguments.options):
        identifier = ids.popleft()
        named = {} if identifier is None else {"id": identifier}
        yield json.dumps(named | ranked[0] | ({"answers": ranked} if arguments.top_k > 1 else {}))
    if failures:
        raise failures[0]


def _parsed(lines: Iterable[tuple[int, str | None]]) -> Iterator[Located]:
    for number, line in lines:
        if line is None:
            raise InputError(f"standard input, line {number}: longer than the limit for a line.")
        yield f"standard input, line {number}", parse_json(line.rstrip(), "standard input", number)


def _flattened(records: Iterable[Located], columns: Columns) -> Iterator[Located]:
    for location, record in records:
        if is_page(record, columns):
            yield location, record
        else:
            yield from (
                (here, qa | {"context": context}) for here, context, qa in questions_in(record, location, columns)
            )


def submit_pages(arguments: RunAnswerArguments) -> str:
    """Answer every page of --input_file into --output_dir. Returns a line that says where the files are."""
    file, folder = Path(str(arguments.input_file)).expanduser(), Path(str(arguments.output_dir)).expanduser()
    refuse_other_stage(folder, STAGE)
    reader = arguments.load()
    if not isinstance(reader.combiner, Stack):
        raise InputError("--output_dir needs a QuesBELM stack or reader. Without it the answers are printed.")
    thresholds = reader.combiner.thresholds
    if arguments.handle_impossible_answer is False:
        thresholds = dict.fromkeys(thresholds, 0.0)
    inputs = {"model": digest([reader.fingerprint, thresholds]), "pages": source_fingerprint(file)}
    flags = {name: getattr(arguments, name) for name in ("max_answer_length", "precision", "encoding")}

    with RunDirectory(folder, STAGE, flags, inputs, FILES, reads=[file]) as directory:
        if directory.begin(arguments.overwrite_output_dir):
            records = partial(read_records, file, encoding=arguments.encoding)
            located = tqdm(records(), total=_count_pages(reader, records(), file), unit="page")
            predictions = [json.loads(line)["prediction"] for line in answer_lines(reader, located, arguments)]
            write_json(directory.work / "predictions.json", {"predictions": predictions}, indent=None)
            write_kaggle_file(directory.work, [parse_prediction(each, STAGE) for each in predictions], thresholds)
            directory.finish()
    return f"{folder} has predictions.json for the official scorer, and submission.csv for Kaggle."


def _count_pages(reader: Reader, records: Iterable[Located], file: Path) -> int:
    """Check every page, so that a bad one stops the command before its long work."""
    ids = set()
    for location, record in records:
        if not is_page(record):
            raise InputError(f"{location}: --output_dir is for Natural Questions pages, and this is not one.")
        page = parse_page(record, location)
        reader.check_question(page.question, location)
        if page.id in ids:
            raise InputError(f"{location}: the id {page.id} is used twice. A leaderboard takes one answer for each.")
        ids.add(page.id)
    if not ids:
        raise InputError(f"{file} holds no pages.")
    return len(ids)
