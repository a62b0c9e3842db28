"""Score a search against labelled questions, find the step at which each miss was lost, and make training data.

Each answer gets a verdict, as the documents' owner would give it. F1 cannot: it gives 50 to "Monday mornings" for
"Thursday mornings", and 0 to "£48" for "48".
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ..data.examples import Example, QuestionSet, Span, StatedAnswer, cuts_word, nearest_span, passage_key
from ..data.fields import ABOUT_DOCUMENTS
from ..data.formats import LayoutArguments, collect_questions, questions_in
from ..data.languages import languages_of
from ..data.normalization import normalize_answer
from ..data.records import read_records
from ..data.sources import Source
from ..errors import InputError
from ..postprocess.metrics import question_scores
from ..serving.requests import Result
from ..text.bm25 import index_terms
from .document_index import DocumentIndex
from .marking import ASKS_FOR_STEPS, NEEDS_EXPLAINING
from .sections import Passage

RIGHT, PARTLY_RIGHT, WRONG = VERDICTS = ("right", "partly right", "wrong")
NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
SCALES = {
    *index_terms("thirty forty fifty sixty seventy eighty ninety hundred thousand million billion half once twice")
}
FILLERS = {*index_terms("a an the of in on at by to for from with is are it its you your and every each per")}
NEGATIONS = {"no", "not", "never", "t", "cannot", "without"}  # The "t" is that of "don't".
NUMBER = re.compile(r"((?<![\w.])[-−])?(\d+(?:[.:]\d+)*)")
UNIT_SIGN = re.compile(r"[%$£€¥₹°]")

# An answer of this many terms may be reworded. A passage holds it if it has this share of them.
LONG_ANSWER, SHARE_HELD = 4, 0.7
NEGATIVES = 2  # For each question, in the training file.
STEPS = ("retrieval", "ranking", "reading")
UNSTATED = "unstated"  # In place of a step: no document has the expected answer in those words.
HYPHEN = re.compile(r"(?<=[^\W\d])-(?=[^\W\d])")


def verdict_of(question: str, given: str, expected: str) -> str:
    """One of VERDICTS. An answer is right if it has all that was expected, and nothing that changes the sense."""
    own, wanted = _terms(given), _terms(expected)
    wanted = wanted - _terms(question) or wanted  # "27" will do for "27 days", if days are asked for.
    lacking, added = wanted - own, own - _terms(expected) - (_terms(question) - {"or"})
    signs = [set(UNIT_SIGN.findall(text)) for text in (given, expected)]
    if not own & wanted or (all(signs) and signs[0].isdisjoint(signs[1])):
        return WRONG
    if _has_number(lacking) and _has_number(added):
        return WRONG
    if not lacking:
        if NEEDS_EXPLAINING.search(question):
            return RIGHT
        says_more = len(added) >= LONG_ANSWER or "or" in added or (_has_number(added) and _has_number(wanted))
        return WRONG if added & NEGATIONS and len(added) < LONG_ANSWER else PARTLY_RIGHT if says_more else RIGHT
    if lacking & NEGATIONS:
        return WRONG
    is_reworded = len(wanted) >= LONG_ANSWER and 2 * len(lacking) <= len(wanted)
    return PARTLY_RIGHT if not added or is_reworded else WRONG


def _terms(text: str) -> set[str]:
    """Stems and numbers. 84,000 is 84000, 4.50 is 4.5, and "two" is 2."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", unicodedata.normalize("NFKC", text))
    text = re.sub(r"\w+", lambda word: _as_digits(word[0]), text)
    numbers = {
        "-" * bool(sign) + (digits.rstrip("0").rstrip(".") if digits.count(".") == 1 else digits)
        for sign, digits in NUMBER.findall(text)
    }
    words = set(index_terms(NUMBER.sub(" ", text)))
    return numbers | (words - FILLERS) or words


def _as_digits(word: str) -> str:
    return str(NUMBER_WORDS.index(word.lower())) if word.lower() in NUMBER_WORDS else word


def _has_number(terms: set[str]) -> bool:
    return any(term[-1:].isdigit() or term in SCALES for term in terms)


class Asked(NamedTuple):
    """A question about documents. `answers` is None if it is unlabelled, and empty if it has no answer."""

    id: str
    question: str
    answers: tuple[str, ...] | None
    document: str = ""  # The end of the path of the document that holds the answer.
    language: str = ""  # Of its scoring. If empty, the script decides.
    names: frozenset[str] = frozenset()  # Of that document in the index, and of its twins. See `with_documents`.

    def is_about(self, name: str) -> bool:
        """Whether that is its document. If it names none, any may be."""
        return name in self.names or not self.document

    def span_in(self, text: str) -> Span | None:
        """Where one of its answers stands in a text, as whole words. A hyphen may stand for a space."""
        answers = [] if self.is_yes_or_no else [StatedAnswer(answer) for answer in self.answers or ()]
        spans = (nearest_span(form, answer) for form in (text, HYPHEN.sub(" ", text)) for answer in answers)
        return next((span for span in spans if span and not cuts_word(text, span)), None)

    @property
    def is_yes_or_no(self) -> bool:
        """Whether its answers are verdicts, which no document states in that word."""
        return bool(self.answers) and {normalize_answer(answer) for answer in self.answers or ()} <= {"yes", "no"}

    def is_answered_by(self, passage: Passage) -> bool:
        """Whether a passage, of whatever document, has an answer or most words of a long one."""
        held, wanted = set(index_terms(passage.context)), (set(index_terms(text)) for text in self.answers or ())
        is_reworded = any(
            len(terms) >= LONG_ANSWER and len(terms & held) >= SHARE_HELD * len(terms) for terms in wanted
        )
        return is_reworded or bool(self.span_in(passage.text))


def read_asked(source: Source, layout: LayoutArguments) -> list[Asked]:
    """The questions of a file in any data format. They need no contexts."""
    layout.check_language_names([source.name])
    columns = (*source.columns, *ABOUT_DOCUMENTS)
    # Each question's document takes the place of its context, so that two rows of one id must agree on it.
    found = (
        (here, str(qa.get("document") or "").strip(), qa)
        for location, record in read_records(source.location, columns, source.encoding)
        for here, _, qa in questions_in(record, location, columns)
    )
    questions, repairs = collect_questions(source, found, layout.blank_answers, layout.no_answer_marker)
    if repairs.blank:
        raise InputError(f"{source.location}: the question {repairs.blank[0]} is blank.")
    labelled = [
        Asked(e.id, e.question, e.answers if questions.labelled else None, e.context, layout.language_of(source.name))
        for e in questions.examples
    ]
    return labelled + [Asked(example.id, example.question, None, example.context) for example in repairs.unlabelled]


def with_documents(questions: Sequence[Asked], index: DocumentIndex) -> list[Asked]:
    """The questions with the `names` of their documents. A twin, such as a.html beside a.txt, counts too.

    One whose document is not among those searched is refused, since it would count as a miss.
    """
    twins: dict[str, list[Path]] = {}
    for name in index:
        twins.setdefault(Path(name).stem, []).append(Path(name))
    found = []
    for asked in questions:
        wanted = PurePath(asked.document.replace("\\", "/"))
        alike = twins.get(wanted.stem, [])
        folders = {path.parent for path in alike if path.absolute().parts[-len(wanted.parts) :] == wanted.parts}
        if asked.document and asked.answers and not folders:
            raise InputError(
                f"The question {asked.id} names the document {asked.document}, which is not among those searched. "
                "Give its file name, with the suffix, or leave that cell blank."
            )
        found.append(asked._replace(names=frozenset(str(path) for path in alike if path.parent in folders)))
    return found


def is_stated(asked: Asked, index: DocumentIndex) -> bool:
    """Whether a passage of its document, or of any if it names none, holds the answer."""
    own = [each for name in asked.names for each in index.passages_of(name)]
    return any(map(asked.is_answered_by, own or index.best(" ".join(asked.answers or ()), 100)))


@dataclass(frozen=True)
class SearchOutcome:
    """What became of a labelled question. `retrieved` are BM25's passages, and `read` the ranker's, best first."""

    asked: Asked
    retrieved: Sequence[Passage]
    read: Sequence[Passage]
    shown: Sequence[Result]  # The first of those, as `ask` gives them.
    by_bm25: Sequence[Result]  # What `ask` gives without a ranker.
    is_stated: bool

    @property
    def answer(self) -> str:
        return short_answer(self.shown)

    @property
    def scores(self) -> tuple[float, float]:
        """The short answer's exact match and F1, from 0 to 1."""
        return self.scores_of(self.answer)

    def scores_of(self, text: str) -> tuple[float, float]:
        context = self.read[0].text if self.read else ""
        (language,) = languages_of(
            QuestionSet("", [Example("", self.asked.question, context)], language=self.asked.language)
        )
        return question_scores(text, self.asked.answers or (), True, language)

    @property
    def offered(self) -> Result | None:
        """The first passage that has a marked sentence."""
        return next((found for found in self.shown if found["sentence"]), None)

    @property
    def given(self) -> str:
        """What its asker would take for the answer: the short one, or the sentences if the question needs those."""
        if not (found := self.offered):
            return ""
        return (
            found["answer"] if found["answer"] and not ASKS_FOR_STEPS.search(self.asked.question) else found["sentence"]
        )

    @property
    def verdict(self) -> str:
        """One of VERDICTS. What the search itself calls a near miss is no answer, and at best partly right."""
        found, question = self.offered, self.asked.question
        if not self.asked.answers:
            return RIGHT if not found or found["doubt"] else WRONG if found["stands_out"] else PARTLY_RIGHT
        verdict = min((verdict_of(question, self.given, each) for each in self.asked.answers), key=VERDICTS.index)
        return PARTLY_RIGHT if verdict == RIGHT and found and found["doubt"] else verdict

    def holding(self, passages: Sequence[Passage]) -> list[Passage]:
        """Which of these passages hold the answer."""
        return [
            each for each in passages if self.asked.is_about(each.document.name) and self.asked.is_answered_by(each)
        ]

    @property
    def lost_at(self) -> str:
        """One of STEPS, UNSTATED, or "" unless the answer is wrong. To invent an answer is the reader's fault."""
        if self.verdict != WRONG:
            return ""
        if not self.asked.answers or self.holding(self.read):
            return "reading"
        return "ranking" if self.holding(self.retrieved) else "retrieval" if self.is_stated else UNSTATED

    def page_of(self, passage: Passage) -> int:
        """That of the passage's first mark, or 0 if its document has no pages."""
        return passage.document.page_of(passage.start + next((span[0] for span, _ in self.marks(passage)), 0))

    def marks(self, passage: Passage) -> list[tuple[Span, str]]:
        """The ranges of a passage's text that the report marks, each with its kind."""
        marks = [(span, "gold") for span in [self.asked.span_in(passage.text)] if span]
        for found in (found for own, found in zip(self.read, self.shown, strict=False) if own is passage):
            starts = {
                "given": (found["answer_at"], found["answer"]),
                "sentence": (found["sentence_at"], found["sentence"]),
            }
            marks += [((at, at + len(text)), kind) for kind, (at, text) in starts.items() if at >= 0]
        return marks

    def was_trained_on(self, passage_keys: frozenset[str]) -> bool:
        """Whether a reader that was trained on these passages has met this question's."""
        own = self.holding(self.retrieved) if self.asked.answers else self.read
        return any(passage_key(passage.context) in passage_keys for passage in own)


def short_answer(passages: Sequence[Result]) -> str:
    """The short answer of the best passage that has one."""
    return next((found["answer"] for found in passages if found["answer"]), "")


def shown_first(passages: Sequence[Result]) -> str:
    """The short answer if it stands out, or else the first marked sentences."""
    return next((found["answer" if found["stands_out"] else "sentence"] for found in passages if found["sentence"]), "")


def search_scores(outcomes: Sequence[SearchOutcome], top_k: int, trained_on: frozenset[str]) -> dict[str, float]:
    """The figures of predict_results.json. The keys with `bm25` are what BM25's order alone would give."""
    answerable = [each for each in outcomes if each.asked.answers]
    named = [each for each in answerable if each.asked.document]
    new = [each for each in outcomes if not each.was_trained_on(trained_on)]

    def is_first(outcome: SearchOutcome, passages: Sequence[Passage]) -> bool:
        return bool(passages) and outcome.asked.is_about(passages[0].document.name)

    shares: dict[str, Sequence[float]] = {
        "exact_match": [each.scores[0] for each in outcomes],
        "f1": [each.scores[1] for each in outcomes],
        "shown_f1": [each.scores_of(shown_first(each.shown))[1] for each in outcomes],
        "bm25_exact_match": [each.scores_of(short_answer(each.by_bm25))[0] for each in outcomes],
        "bm25_f1": [each.scores_of(short_answer(each.by_bm25))[1] for each in outcomes],
        "bm25_shown_f1": [each.scores_of(shown_first(each.by_bm25))[1] for each in outcomes],
        "held_out_f1": [each.scores[1] for each in new if len(new) < len(outcomes)],
        "answer_shown": [bool(each.holding(each.read[:top_k])) for each in answerable],
        "bm25_answer_shown": [bool(each.holding(each.retrieved[:top_k])) for each in answerable],
        "first_document": [is_first(each, each.read) for each in named],
        "bm25_first_document": [is_first(each, each.retrieved) for each in named],
    }
    counts = {
        "samples": len(outcomes),
        "trained_on": len(outcomes) - len(new),
        UNSTATED: sum(each.lost_at == UNSTATED for each in outcomes),
    }
    counts |= {name.replace(" ", "_"): sum(each.verdict == name for each in outcomes) for name in VERDICTS}
    counts |= {f"lost_at_{step}": sum(each.lost_at == step for each in outcomes) for step in STEPS}
    figures = {name: 100 * float(np.mean(values)) for name, values in shares.items() if values} | counts
    return {f"predict_{name}": value for name, value in figures.items()}


def training_records(outcomes: Sequence[SearchOutcome], index: DocumentIndex) -> Iterator[dict[str, Any]]:
    """For run_expert.py: each question with a passage that has its answer, and up to two that do not hold it.

    A question whose answer stands nowhere word for word is left out, since it would only teach the reader to abstain.
    """
    for outcome in outcomes:
        asked = outcome.asked
        own = [each for name in sorted(asked.names) for each in index.passages_of(name)]
        searched = (each for each in [*outcome.read, *outcome.retrieved, *own] if asked.is_about(each.document.name))
        positive = next((each for each in searched if asked.span_in(each.context[len(each.lead_in) :])), None)
        if asked.answers and not positive:
            continue
        # The named document may give the answer in other words, so none of its passages is called unanswerable.
        others = (each for each in outcome.read if not asked.answers or each.document.name not in asked.names)
        negatives = [each for each in others if not asked.is_answered_by(each)][:NEGATIVES]
        for number, passage in enumerate([*filter(None, [positive]), *negatives]):
            body = passage.context[len(passage.lead_in) :]
            spans = [span for span in [asked.span_in(body)] if span]
            texts, starts = [body[i:j] for i, j in spans], [len(passage.lead_in) + i for i, _ in spans]
            yield {"id": f"{asked.id}-{number}", "question": asked.question, "context": passage.context} | {
                "answers": {"text": texts, "answer_start": starts},
                "is_impossible": not spans,
            }
