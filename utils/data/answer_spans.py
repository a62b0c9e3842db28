"""Find a gold answer's span in its context, mending wrong offsets."""

import re
import unicodedata
from dataclasses import dataclass, replace

from .examples import Example, Span
from .normalization import normalize_answer

QUOTES = {quote: f"[{family}]" for family in ("'‘’`´", '"“”„') for quote in family}


@dataclass(frozen=True, slots=True)
class StatedAnswer:
    """An answer as a file gives it. Only MRQA states an `end`."""

    text: str
    start: int | None = None
    end: int | None = None


def trim(context: str, start: int, end: int) -> Span:
    """The span without white space at its ends; empty if it holds nothing else."""
    text = context[start:end]
    start += len(text) - len(text.lstrip())
    return start, start + len(text.strip())


def from_utf16(context: str, offset: int) -> int:
    """The character at an offset as JavaScript counts it, where an emoji takes two."""
    return len(context[:offset].encode("utf-16-le", "replace")[: 2 * offset].decode("utf-16-le", "ignore"))


def stated_span(context: str, answer: StatedAnswer) -> Span | None:
    """The span that the offsets give, if the answer is there."""
    if answer.start is None or answer.start < 0:
        return None
    if context.startswith(answer.text, answer.start):
        return trim(context, answer.start, answer.start + len(answer.text))
    # MRQA's spans were matched by tokens, so they may differ from the text in case, articles and punctuation.
    if answer.end is not None:
        covered = _letters(context[answer.start : answer.end])
        if covered and covered == _letters(answer.text):
            return trim(context, answer.start, answer.end)
    return None


def nearest_span(context: str, answer: StatedAnswer) -> Span | None:
    """The occurrence nearest to the stated start, or the first if none is stated.

    The start may count UTF-16 units or UTF-8 bytes. Whole words are preferred, so that "art" is not found in "party".
    Only if there is no exact occurrence are case and the composition of accents ignored, and then spacing and the
    shape of quotes.
    """
    start = answer.start or 0
    from_bytes = len(context[:start].encode(errors="replace")[:start].decode(errors="ignore"))
    for other in (from_utf16(context, start), from_bytes) if start > 0 else ():
        if span := stated_span(context, replace(answer, start=other)):
            return span
    exact = re.escape(answer.text.strip())
    forms = sorted({answer.text, unicodedata.normalize("NFC", answer.text), unicodedata.normalize("NFD", answer.text)})
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    unspaced = "|".join(r"\s*".join(QUOTES.get(c, re.escape(c)) for c in "".join(form.split())) for form in forms)
    for pattern in (exact, f"(?i:{loose})", rf"(?i:(?<!\w)(?:{unspaced})(?!\w))"):
        spans = [match.span(1) for match in re.finditer(f"(?=({pattern}))", context)]
        if spans:
            return min(spans, key=lambda span: (cuts_word(context, span), abs(span[0] - start)))
    return None


def with_every_occurrence(example: Example) -> Example:
    """The example with a span for each occurrence of a gold text as whole words, in any case."""
    context, spans = example.context, list(example.spans)
    for text in example.answers:
        found = (match.span() for match in re.finditer(re.escape(text.strip()), context, re.IGNORECASE))
        spans += [span for span in found if not cuts_word(context, span)]
    return replace(example, spans=tuple(dict.fromkeys(spans)))


def cuts_word(context: str, span: Span) -> bool:
    """Whether a span starts or ends between two letters or digits."""
    # Scripts from U+0E00 on include those without spaces, where neighbouring letters say nothing.
    pairs = (context[edge - 1 : edge + 1] for edge in span if 0 < edge < len(context))
    return any(pair.isalnum() and max(pair) < "\u0e00" for pair in pairs)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, normalize_answer(text)))
