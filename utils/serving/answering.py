"""What run_answer.py reads and prints."""

import bisect
import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..command_line import KEEP_FREED_MEMORY_HELP
from ..data.columns import COLUMNS_HELP, Columns, parse_columns
from ..data.fields import Located
from ..data.formats import ENCODING_HELP, is_page, questions_in
from ..data.html_text import HtmlText, is_html, parse_html
from ..data.json_files import parse_json
from ..data.records import read_records
from ..data.text_files import Text, read_text
from ..errors import InputError, check_range

if TYPE_CHECKING:
    from .reader import Reader, Result

MARGIN = 200  # Characters of the passage on each side of the answer.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # A passage must not steer the terminal.


@dataclass(frozen=True)
class AskingArguments:
    """The flags of run_answer.py."""

    model: str = field(default="", metadata={"help": "A checkpoint, a Hub model, or the output of any stage."})
    question: str | None = field(default=None, metadata={"help": "One question, for --context or --context_file."})
    context: str | None = field(default=None, metadata={"help": "The text that holds the answer."})
    context_file: str | None = field(default=None, metadata={"help": "A text or HTML file in place of --context."})
    input_file: str | None = field(
        default=None,
        metadata={"help": "Questions or pages in any data format, answered as JSON Lines. Default: standard input."},
    )
    columns: list[str] = field(default_factory=list, metadata={"help": COLUMNS_HELP})
    json: bool = field(default=False, metadata={"help": "Print the answer to --question as JSON."})
    top_k: int = field(default=1, metadata={"help": "How many answers to give."})
    max_answer_length: int | None = field(default=None, metadata={"help": "If not given, that of the model's stage."})
    handle_impossible_answer: bool = field(  # type: ignore[assignment]  # A switch that is None until it is given.
        default=None, metadata={"help": "Allow the empty answer. If not given, it is allowed if it was in the run."}
    )
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = field(
        default="auto", metadata={"help": "auto takes the fastest float that the hardware does natively."}
    )
    use_cpu: bool = field(default=False, metadata={"help": "Even if there is a GPU."})
    trust_remote_code: bool = field(default=False, metadata={"help": "Run the model's own code from the Hub."})
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})
    keep_freed_memory: bool = field(default=True, metadata={"help": KEEP_FREED_MEMORY_HELP})

    def __post_init__(self) -> None:
        if not self.model:
            raise InputError("--model is needed: a checkpoint, a Hub model, or the output of a stage.")
        contexts = (self.context is not None) + (self.context_file is not None)
        if contexts != (self.question is not None) or (contexts and self.input_file):
            raise InputError("Give --question with one of --context and --context_file, or else --input_file.")
        check_range(self, "top_k", "max_answer_length", least=1)


def answer_one(arguments: AskingArguments) -> str:
    """The answer to --question, as text to print."""
    context = arguments.context or ""
    if arguments.context_file:
        context = read_text(Path(arguments.context_file), arguments.encoding)
    reader = _load(arguments)
    key = (
        "html"
        if is_html(context) or Path(arguments.context_file or "").suffix.lower() in (".html", ".htm")
        else "context"
    )
    (ranked,) = _answer(reader, [reader.parse({"question": arguments.question, key: context}, "the input")], arguments)
    if arguments.json:
        return json.dumps(ranked[0] if arguments.top_k == 1 else ranked)
    if key == "html":
        context, ranked = _in_readable_text(parse_html(context), ranked)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return "\n\n".join(show(result, context, colour) for result in ranked)


def _in_readable_text(parsed: HtmlText, ranked: "list[Result]") -> "tuple[str, list[Result]]":
    """A page's text without its tags, and the results with their offsets in that."""
    starts, keys = [start for start, _ in parsed.places], ("start", "end", "long_start", "long_end")
    return parsed.text, [
        result | {key: bisect.bisect_left(starts, result[key]) for key in keys if key in result} for result in ranked
    ]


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
    reader = _load(arguments)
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


def _load(arguments: AskingArguments) -> "Reader":
    # These import torch, which --help and a mistake in the input need not wait for.
    import transformers

    from ..models.hardware import keep_freed_memory, use_every_core
    from .reader import Reader

    use_every_core()
    if arguments.keep_freed_memory:
        keep_freed_memory()
    transformers.logging.disable_progress_bar()
    device = "cpu" if arguments.use_cpu else None
    return Reader(
        arguments.model, device=device, precision=arguments.precision, trust_remote_code=arguments.trust_remote_code
    )


def _answer(reader: "Reader", items: Iterable[Any], arguments: AskingArguments) -> "Iterator[list[Result]]":
    return reader.answer(items, arguments.top_k, arguments.max_answer_length, arguments.handle_impossible_answer)


def show(result: "Result", context: str, colour: bool) -> str:
    """The answer, and its passage with the answer highlighted."""
    start, end = result["start"], result["end"]
    lines = [f"{result['answer']}  (score {result['score']:.2f})" if result["answer"] else "No answer."]
    first, last = max(start - MARGIN, 0), min(end + MARGIN, len(context))
    if "long_answer" in result:
        lines = [f"Short answer: {lines[0]}" if result["answer"] else "No short answer."]
        lines += [f"Long answer (score {result['long_score']:.2f}):" if result["long_answer"] else "No long answer."]
        first, last = (result["long_start"], result["long_end"]) if result["long_answer"] else (first, last)
    lines = [CONTROL.sub(" ", line) for line in lines]
    before, inside, after = (CONTROL.sub(" ", context[a:b]) for a, b in ((first, start), (start, end), (end, last)))
    if start < end:
        cut = ["…" if goes_on and not result.get("long_answer") else "" for goes_on in (first > 0, last < len(context))]
        marked = f"\x1b[1;7m{inside}\x1b[0m" if colour else f"[[{inside}]]"
        lines += ["", (cut[0] + before + marked + after + cut[1]).strip()]
    elif result.get("long_answer"):
        lines += ["", CONTROL.sub(" ", result["long_answer"])]
    return "\n".join(lines)
