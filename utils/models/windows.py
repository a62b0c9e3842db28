"""Cut examples into overlapping windows of `[CLS] question [SEP] context [SEP]`, and label them."""

import copy
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import Unigram

from ..data.examples import AnswerType, Example, QuestionSet, Span, digest, spans_within, trim
from ..errors import InputError
from ..files import file_hash
from ..numerics import Ints
from .model_flags import WindowArguments

CHARACTERS_AT_ONCE = 100_000  # The tokenizer needs some hundred bytes a character, so longer contexts go in chunks.
TEXTS_AT_ONCE = 16
WORD_GAP = re.compile(r"(?<=\S) \S")

CACHE_VERSION = 4  # An edit to the files in Windower.fingerprint is noticed without raising it.
LEAST_SPARE_TOKENS = 8
# FEATURES, in window_tables.py, has the type and meaning of each.
COLUMNS = """example input_ids token_type_ids length context_start offsets null_position start_position end_position
    targets question_cut unknown_at_edge answerable answer_type""".split()  # noqa: SIM905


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


class Windower:
    """Cuts windows for one tokenizer.

    Question and context are tokenised apart and joined by the tokenizer's own pair template. So a context
    is tokenised once for all its questions, and a long question cannot leave a window without room.
    """

    def __init__(self, tokenizer: Any, settings: WindowArguments) -> None:
        self.settings, self._empty_window_rate = settings, 1.0
        self._tokenizer = tokenizer if isinstance(tokenizer, PlainTokenizer) else PlainTokenizer.of(tokenizer)
        probe = self._backend().encode("a", "b")
        # A run of special tokens, of question tokens (0) or of context tokens (1): (sequence, ids, type ids).
        self._template: list[tuple[int | None, list[int], list[int]]] = []
        for sequence, run in itertools.groupby(range(len(probe)), key=probe.sequence_ids.__getitem__):
            positions = list(run)
            self._template.append((sequence, [probe.ids[i] for i in positions], [probe.type_ids[i] for i in positions]))
        self._null_at_end = probe.ids[-1] == self._tokenizer.classification_id != probe.ids[0]
        if self._null_at_end and self._tokenizer.pads_left:  # XLNet reads the context first.
            self._template = [(None if part is None else 1 - part, ids, kinds) for part, ids, kinds in self._template]
        specials = probe.sequence_ids.count(None)
        self._room = settings.max_seq_length - specials
        spare = self._room - settings.doc_stride
        if spare < LEAST_SPARE_TOKENS:
            raise InputError(
                f"--doc_stride {settings.doc_stride} is too large for --max_seq_length {settings.max_seq_length}. "
                "It is the number of tokens that neighbouring windows share. "
                f"Lower it to at most {max(self._room - LEAST_SPARE_TOKENS, 0)}, "
                f"or raise the length to at least {settings.doc_stride + specials + LEAST_SPARE_TOKENS}."
            )
        # A quarter of what the overlap leaves always goes to new context, so that windows advance.
        self._least_step, half = spare // 4, min(settings.max_seq_length // 2, self._room - spare // 4)
        self.question_limit = min(settings.max_query_length or half, max(half, spare - self._least_step))

    def count(self, question: str) -> int:
        """How many tokens a question has."""
        return len(self._backend().encode(question, add_special_tokens=False))

    def check_question(self, question: str, place: str) -> None:
        """Refuse a question that would be cut, unless that very cut was asked for."""
        length = self.count(question)
        if length > self.question_limit != self.settings.max_query_length:
            raise InputError(
                f"{place}: the question has {length:,} tokens, and windows of {self.settings.max_seq_length} have room "
                f"for {self.question_limit}. Shorten it, or move its background into the context."
            )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides the windows, which is their key in the cache."""
        files = ("windows.py", "window_tables.py")
        code = [file_hash(Path(__file__).with_name(name)) for name in files]
        return digest([CACHE_VERSION, code, self._backend().to_str(), self._template, asdict(self.settings)])

    def thinned(self, rate: float) -> "Windower":
        """A copy for training on whole pages, which keeps only this share of the windows without the answer."""
        thinner = copy.copy(self)
        thinner._empty_window_rate, thinner.fingerprint = rate, digest([self.fingerprint, rate])
        return thinner

    def _backend(self) -> Tokenizer:
        return self._tokenizer.backend

    def cut(self, examples: Sequence[Example], numbers: Sequence[int]) -> dict[str, list[Any]]:
        """The `windows` of these examples, as columns."""
        rows = list(self.windows(examples, numbers))
        return {name: [row[name] for row in rows] for name in COLUMNS}

    def windows(self, examples: Sequence[Example], numbers: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Each window as a dict of COLUMNS, in order. Unless `thinned`, every example gets at least one."""
        backend = self._backend()
        passages = [example.passages or [(0, len(example.context))] for example in examples]
        texts = [e.context[start:end] for e, spans in zip(examples, passages, strict=True) for start, end in spans]
        tokens = tokenize(backend, texts)
        questions = backend.encode_batch([example.question.strip() for example in examples], add_special_tokens=False)
        for number, example, question, spans in zip(numbers, examples, questions, passages, strict=True):
            for start, end in spans:
                ids, offsets = tokens[example.context[start:end]]
                read = (
                    replace(example, spans=spans_within(example.spans, (start, end))) if example.passages else example
                )
                for window in self._windows(read, question.ids, ids, offsets + start):
                    yield {"example": number, **window}

    def _windows(
        self, example: Example, question: list[int], context: list[int], offsets: Ints
    ) -> Iterator[dict[str, Any]]:
        kept = question[: self.question_limit]
        size = self._room - len(kept)
        overlap = min(self.settings.doc_stride, size - self._least_step)  # Less only beside a very long question.
        answers = dict.fromkeys(tokens for span in example.spans if (tokens := _token_range(offsets, span)))
        unknown_at_edge = any(
            context[token] == self._tokenizer.unknown_id and not start <= offsets[token, 0] < offsets[token, 1] <= end
            for start, end in example.spans[:1]
            for token in _token_range(offsets, (start, end)) or ()
        )
        cuts = [0, *np.searchsorted(offsets[:, 0], example.pieces).tolist(), len(context)]
        ranges = (
            (first, min(first + size, last))
            for piece, last in itertools.pairwise(cuts)
            for first in range(piece, max(last - overlap, piece + 1), size - overlap)
        )
        for first, stop in ranges:
            input_ids, type_ids, context_start = self._join(kept, context[first:stop])
            null = len(input_ids) - 1 if self._null_at_end else 0
            shift = context_start - first
            inside = [(i + shift, j + shift) for i, j in answers if first <= i and j < stop] or [(null, null)]
            start, end = inside[0]
            kind = AnswerType.LONG if example.answer_type == AnswerType.SHORT and start == null else example.answer_type
            if example.whole_page and start == null:
                kind = AnswerType.NONE
                if int(digest([example.id, first]), 16) >= self._empty_window_rate * 16**32:
                    continue
            yield {
                "input_ids": input_ids,
                "token_type_ids": type_ids,
                "length": len(input_ids),
                "context_start": context_start,
                "offsets": offsets[first:stop].ravel(),
                "null_position": null,
                "start_position": start,
                "end_position": end,
                "targets": list(itertools.chain(*inside)),
                "question_cut": len(kept) < len(question),
                "unknown_at_edge": unknown_at_edge,
                "answerable": bool(example.answers),
                "answer_type": -1 if kind is None else int(kind),
            }

    def _join(self, question: list[int], context: list[int]) -> tuple[list[int], list[int], int]:
        input_ids: list[int] = []
        type_ids: list[int] = []
        context_start = 0
        for sequence, ids, kinds in self._template:
            if sequence == 1:
                context_start = len(input_ids)
            part = ids if sequence is None else (question, context)[sequence]
            input_ids += part
            type_ids += kinds if sequence is None else kinds[:1] * len(part)
        return input_ids, type_ids, context_start


def _token_range(offsets: Ints, span: Span) -> tuple[int, int] | None:
    """The first and the last token that overlap the span."""
    starts, ends = offsets.T
    touching = np.flatnonzero((starts < span[1]) & (ends > span[0]) & (starts < ends))
    return (int(touching[0]), int(touching[-1])) if len(touching) else None


@dataclass(frozen=True)
class WindowList:
    """The windows of questions that are answered once. Inference reads it like a table, and it needs no `datasets`."""

    questions: QuestionSet
    rows: list[dict[str, Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> Any:
        """One of COLUMNS, for all windows."""
        values = [row[name] for row in self.rows]
        return values if name == "offsets" else np.array(values)

    def take(self, indices: list[int]) -> list[dict[str, Any]]:
        """Some of the windows."""
        return [self.rows[index] for index in indices]
