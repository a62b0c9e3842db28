"""What run_answer.py reads and prints."""

import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..command_line import Flags, build, next_command
from ..data.columns import COLUMNS_HELP, Columns, parse_columns
from ..data.fields import Located
from ..data.formats import is_page, questions_in
from ..data.html_text import is_html
from ..data.json_files import parse_json
from ..data.records import read_records
from ..data.text_files import Text, read_text
from ..errors import InputError, check_range
from ..search.documents import HTML_SUFFIXES, Document, document_of
from .loading import ReaderArguments

if TYPE_CHECKING:
    from .reader import Reader, Result

MARGIN = 200  # Characters of the passage on each side of the answer.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # A passage must not steer the terminal.


@dataclass(frozen=True)
class AskingArguments(ReaderArguments):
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


def asking_arguments(flags: Flags) -> AskingArguments:
    """The flags of the command line, checked."""
    files = flags.get("context_file", [])
    if len(files) > 1 or any(Path(name).is_dir() or name.lower().endswith(".pdf") for name in files):
        words = ["--model", flags.get("model", "MODEL"), "--question", flags.get("question", "QUESTION")]
        command = next_command("answer", *words, "--documents", *files)
        raise InputError(f"--context_file takes one text or HTML file. For several, a folder or a PDF:\n  {command}")
    return build(AskingArguments, flags | {"context_file": files[0] if files else None})


def answer_one(arguments: AskingArguments) -> str:
    """The answer to --question, as text to print."""
    if arguments.documents:
        return _search(arguments)
    context = arguments.context or ""
    if arguments.context_file:
        context = read_text(Path(arguments.context_file), arguments.encoding)
    reader = arguments.load()
    key = (
        "html" if is_html(context) or Path(arguments.context_file or "").suffix.lower() in HTML_SUFFIXES else "context"
    )
    (ranked,) = _answer(reader, [reader.parse({"question": arguments.question, key: context}, "the input")], arguments)
    if arguments.json:
        return json.dumps(ranked[0] if arguments.top_k == 1 else ranked)
    document = document_of("the context", context, is_markup=key == "html")
    return "\n\n".join(_show_in(document, result) for result in ranked)


def _search(arguments: AskingArguments) -> str:
    reader = arguments.load()
    index = reader.index(arguments.documents, arguments.encoding)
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
    return "\n\n".join(_show_in(index[result["document"]], result) for result in ranked) or "No answer."


def _show_in(document: Document, result: "Result") -> str:
    """`show`, in the text as a reader of the document sees it."""
    offsets = {
        key: document.in_text(result[key]) for key in ("start", "end", "long_start", "long_end") if key in result
    }
    return show(result | offsets, document.text, sys.stdout.isatty() and not os.environ.get("NO_COLOR"))


def answer_many(arguments: AskingArguments) -> Iterator[str]:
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
        yield from _answer_lines(reader, _flattened(burst, columns), arguments)


def _answer_lines(reader: "Reader", questions: Iterable[Located], arguments: AskingArguments) -> Iterator[str]:
    ids, failures = deque[Any](), list[InputError]()

    def items() -> Iterator[Any]:
        try:
            for location, record in questions:
                ids.append(record.get("example_id", record.get("id")))
                yield reader.parse(record, location)
        except InputError as error:  # The lines before it are still answered.
            failures.append(error)

    for ranked in _answer(reader, items(), arguments):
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


def _answer(reader: "Reader", items: Iterable[Any], arguments: AskingArguments) -> "Iterator[list[Result]]":
    abstains, max_windows = arguments.handle_impossible_answer, arguments.max_windows
    return reader.answer(items, arguments.top_k, arguments.max_answer_length, abstains, max_windows=max_windows)


def show(result: "Result", context: str, colour: bool) -> str:
    """The answer, and its passage with the answer highlighted."""
    start, end = result["start"], result["end"]
    lines = [f"{result['answer']}  (score {result['score']:.2f})" if result["answer"] else "No answer."]
    first, last = max(start - MARGIN, 0), min(end + MARGIN, len(context))
    if "long_answer" in result:
        lines = [f"Short answer: {lines[0]}" if result["answer"] else "No short answer."]
        lines += [f"Long answer (score {result['long_score']:.2f}):" if result["long_answer"] else "No long answer."]
        first, last = (result["long_start"], result["long_end"]) if result["long_answer"] else (first, last)
    if "document" in result:
        lines.insert(1, f"in {result['document']}" + (f", page {result['page']}" if "page" in result else ""))
    lines = [CONTROL.sub(" ", line) for line in lines]
    before, inside, after = (CONTROL.sub(" ", context[a:b]) for a, b in ((first, start), (start, end), (end, last)))
    if start < end:
        cut = ["…" if goes_on and not result.get("long_answer") else "" for goes_on in (first > 0, last < len(context))]
        marked = f"\x1b[1;7m{inside}\x1b[0m" if colour else f"[[{inside}]]"
        lines += ["", (cut[0] + before + marked + after + cut[1]).strip()]
    elif result.get("long_answer"):
        lines += ["", CONTROL.sub(" ", result["long_answer"])]
    return "\n".join(lines)
