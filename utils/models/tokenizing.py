"""A context's token ids, and each token's range of characters."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import Unigram

from ..data.answer_spans import trim
from ..data.examples import Span
from ..numerics import Ints

CHARACTERS_AT_ONCE = 100_000  # The tokenizer needs some hundred bytes a character, so longer contexts go in chunks.
TEXTS_AT_ONCE = 16
WORD_GAP = re.compile(r"(?<=\S) \S")


def definition_for_plain_text(tokenizer: Any) -> str:
    """The tokenizer as JSON. A SentencePiece vocabulary has `</s>` as an ordinary piece, which is ruled out here."""
    definition = tokenizer.backend_tokenizer.to_str()
    if not isinstance(tokenizer.backend_tokenizer.model, Unigram):
        return definition
    parts, special = json.loads(definition), set(tokenizer.all_special_tokens)
    parts["model"]["vocab"] = [[piece, -1e4 if piece in special else score] for piece, score in parts["model"]["vocab"]]
    return json.dumps(parts)


@dataclass(frozen=True)
class PlainTokenizer:
    """All that windows need of a tokenizer, without transformers. `definition` is the text of a tokenizer.json."""

    definition: str = field(repr=False)
    unknown_id: int | None
    classification_id: int | None
    pads_left: bool

    @classmethod
    def of(cls, tokenizer: Any) -> "PlainTokenizer":
        """Take what is needed from a transformers tokenizer."""
        pads_left = tokenizer.padding_side == "left"
        return cls(definition_for_plain_text(tokenizer), tokenizer.unk_token_id, tokenizer.cls_token_id, pads_left)

    @cached_property
    def backend(self) -> Tokenizer:
        """The tokenizer itself, which is built once."""
        # Some tokenizers take a word's first letter for the space that they have added, and trim it. `tokenize` trims.
        backend = Tokenizer.from_str(re.sub(r'"trim_offsets": *true', '"trim_offsets":false', self.definition))
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        return backend

    def __getstate__(self) -> dict[str, Any]:
        # Another process builds its own, since a pickled one forgets encode_special_tokens.
        return {name: value for name, value in vars(self).items() if name != "backend"}


def tokenize(backend: Tokenizer, texts: Sequence[str]) -> dict[str, tuple[list[int], Ints]]:
    """Each text's token ids and (tokens, 2) ranges. A range never includes the space before its word."""
    ids: dict[str, list[int]] = {text: [] for text in texts}
    offsets: dict[str, list[Ints]] = {text: [np.zeros((0, 2), dtype=np.int32)] for text in ids}
    chunks = ((text, _first_kept(backend, text, *span), span[1]) for text in ids for span in _chunks(text))
    while group := list(itertools.islice(chunks, TEXTS_AT_ONCE)):
        encodings = backend.encode_batch([text[start:end] for text, start, end in group], add_special_tokens=False)
        for (text, start, _), encoding in zip(group, encodings, strict=True):
            ranges = [trim(text, start + first, start + last) for first, last in encoding.offsets]
            ids[text] += encoding.ids
            offsets[text].append(np.array(ranges, dtype=np.int32).reshape(-1, 2))
    return {text: (ids[text], np.concatenate(offsets[text])) for text in ids}


def _chunks(text: str) -> Iterator[Span]:
    """Cut before a single space between words, where no tokenizer joins anything; failing that, anywhere."""
    start = 0
    while start < len(text):
        end = min(start + CHARACTERS_AT_ONCE, len(text))
        space = WORD_GAP.search(text, end, end + CHARACTERS_AT_ONCE)
        yield start, (start := space.start() if space else end)


def _first_kept(backend: Tokenizer, text: str, start: int, end: int) -> int:
    """If a SentencePiece normaliser deletes a text's first characters, all its offsets come out too low."""
    while (
        start < end and text[start] != " " and backend.normalizer and not backend.normalizer.normalize_str(text[start])
    ):
        start += 1
    return start
