"""What run_answer.py reads and prints."""

import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..command_line import Flags, build, next_command
from ..data.columns import COLUMNS_HELP, Columns, parse_columns
from ..data.fields import Located
from ..data.formats import is_page, questions_in
from ..data.json_files import parse_json
from ..data.records import read_records
from ..data.text_files import Text
from ..errors import InputError, check_range
from ..serving.reader import Reader
from ..serving.requests import AnswerOptions
from ..text.document import Document, document_of_markup
from ..text.document_files import HTML_SUFFIXES, MAIL_SUFFIXES, OFFICE_SUFFIXES, SAVE_AS, read_document_text, suffix_of
from ..text.html_text import is_html, parse_html
from .reader_flags import ReaderArguments
from .terminal import show_in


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
    document = document_of_markup("", parse_html(context)) if key == "html" else Document("", context)
    return "\n\n".join(show_in(document, result) for result in ranked)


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
    return "\n\n".join(show_in(index[result["document"]], result) for result in ranked) or "No answer."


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
