"""Answers and passages as text for a terminal."""

import os
import sys
from collections.abc import Sequence

from ..errors import printable
from ..serving.requests import Result
from ..text.file_kinds import page_name
from ..text.visible_text import SourceMap

MARGIN = 200  # Characters of the passage on each side of the answer.
NOTHING_RELEVANT = "Nothing in the documents seems to answer this."


def _marked(before: str, inside: str, after: str, colour: bool) -> str:
    before, inside, after = map(printable, (before, inside, after))
    return before + (f"\x1b[1;7m{inside}\x1b[0m" if colour else f"[[{inside}]]") + after


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def _source(result: Result) -> str:
    return result["document"] + (f", {page_name(result['document'], result['page'])}" if "page" in result else "")


def show_passages(passages: Sequence[Result]) -> str:
    """What `ask` prints: each passage under its source, with its best sentences and any short answer marked."""
    may_answer = any(found["sentence"] and not found["doubt"] for found in passages)
    if not passages:
        return f"{NOTHING_RELEVANT} No passage shares a word with the question."
    unknown = passages[0]["unknown_words"]
    lacking = printable(f" No document has the word {_either(unknown)}.") if unknown else ""
    verdict = "No passage says just what you asked." if any(found["doubt"] for found in passages) else NOTHING_RELEVANT
    parts = [] if may_answer else [f"{verdict}{lacking} The nearest passages:"]
    for number, found in enumerate(passages, 1):
        source = " > ".join([_source(found), *found["headings"]])
        remark = "" if found["sentence"] else ", only a near match"
        lines = [f"{number}. {source}  (relevance {found['long_score']:.2f}{remark})"]
        lines += [f"   Answer: {' '.join(found['answer'].split())}"] if found["stands_out"] else []
        lines += [f"   Perhaps a near miss. {found['doubt']}"] if found["doubt"] else []
        parts.append("\n".join([*map(printable, lines), *(f"   | {line}" for line in _with_marks(found).split("\n"))]))
    return "\n\n".join(parts)


def _either(words: Sequence[str]) -> str:
    return " or ".join(f'"{word}"' for word in words)


def _with_marks(found: Result) -> str:
    """The sentences stand between » and «, and the short answer is marked in them."""
    text, first, start = printable(found["long_answer"]), found["sentence_at"], found["answer_at"]
    if first < 0:
        return text
    last, end = first + len(found["sentence"]), start + len(found["answer"])
    inside = (
        _marked(text[first:start], text[start:end], text[end:last], _has_colour())
        if start >= 0 and not found["doubt"]
        else text[first:last]
    )
    return f"{text[:first]}»{inside}«{text[last:]}"


def show_in(text: str, places: SourceMap | None, result: Result) -> str:
    """`show`, in the text that a reader of the document sees. Markup has `places`."""
    keys = (key for key in ("start", "end", "long_start", "long_end") if key in result)
    return show(result | ({key: places.in_text(result[key]) for key in keys} if places else {}), text, _has_colour())


def show(result: Result, context: str, colour: bool) -> str:
    """The answer, and its passage with the answer highlighted."""
    start, end = result["start"], result["end"]
    lines = [f"{result['answer']}  (score {result['score']:.2f})" if result["answer"] else "No answer."]
    first, last = max(start - MARGIN, 0), min(end + MARGIN, len(context))
    if "long_answer" in result:
        lines = [f"Short answer: {lines[0]}" if result["answer"] else "No short answer."]
        lines += [f"Long answer (score {result['long_score']:.2f}):" if result["long_answer"] else "No long answer."]
        first, last = (result["long_start"], result["long_end"]) if result["long_answer"] else (first, last)
    if "document" in result:
        lines.insert(1, f"in {_source(result)}")
    lines = [printable(line) for line in lines]
    if start < end:
        cut = ["…" if goes_on and not result.get("long_answer") else "" for goes_on in (first > 0, last < len(context))]
        marked = _marked(context[first:start], context[start:end], context[end:last], colour)
        lines += ["", (cut[0] + marked + cut[1]).strip()]
    elif result.get("long_answer"):
        lines += ["", printable(result["long_answer"])]
    return "\n".join(lines)
