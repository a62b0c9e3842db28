"""--unlabelled_file: passages without questions, and which scored questions they give away."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from .examples import Example, QuestionSet
from .fields import match_columns, text_field
from .formats import questions_in
from .normalization import search_terms
from .records import STARTS_AS_JSON, read_records
from .sources import Source
from .text_files import read_text

PLAIN_TEXT = re.compile(r"\.(txt|text|md)(\.gz)?$", re.IGNORECASE)
PHRASE_WORDS = 8
LEAST_QUOTED = 0.5  # The share of a context's phrases that make it count as seen.


def read_passages(source: Source) -> QuestionSet:
    """A source's distinct passages, as examples without a question."""
    texts = dict.fromkeys(filter(str.strip, _texts(source)))
    if not texts:
        raise InputError(f"{source.location} holds no passages.")
    return QuestionSet(source.name, [Example(str(number), "", text) for number, text in enumerate(texts)], False)


def _texts(source: Source) -> Iterator[str]:
    """Plain text has a passage between empty lines, or without any on each line. A data file has its contexts."""
    if isinstance(source.location, Path) and PLAIN_TEXT.search(source.location.name):
        text = read_text(source.location, source.encoding).strip()
        if not STARTS_AS_JSON.match(text):
            paragraphs = re.split(r"\n\s*\n", text)
            yield from map(str.strip, paragraphs if len(paragraphs) > 1 else text.split("\n"))
            return
    for location, record in read_records(source.location, source.columns, source.encoding):
        named = match_columns(tuple(record), source.columns) if isinstance(record, dict) else {}
        if "context" in named:
            yield text_field(record, named["context"][0], location)
        else:
            yield from (context for _, context, _ in questions_in(record, location, source.columns))


def quoted_in(unlabelled: Sequence[QuestionSet], scored: Sequence[QuestionSet]) -> list[QuestionSet]:
    """The questions of each `scored` dataset whose context is mostly in the unlabelled text, however that was cut."""
    if not unlabelled:
        return []
    contexts = {example.context for dataset in scored for example in dataset.examples}
    phrases = {context: set(_phrases(search_terms(context))) for context in contexts}
    unseen = set[int]().union(*phrases.values())
    words: list[str] = []
    for passage in (example.context for passages in unlabelled for example in passages.examples):
        words = words[1 - PHRASE_WORDS :] + search_terms(passage)  # A context may go on in the next passage.
        unseen.difference_update(_phrases(words))
    is_quoted = {text: bool(own) and len(own - unseen) >= LEAST_QUOTED * len(own) for text, own in phrases.items()}
    return [dataset.take(is_quoted[example.context] for example in dataset.examples) for dataset in scored]


def _phrases(words: Sequence[str]) -> Iterator[int]:
    return (hash(tuple(words[first : first + PHRASE_WORDS])) for first in range(len(words) - PHRASE_WORDS + 1))
