"""From the answers of a stack and its rivals to intervals, curves and cases."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..data.examples import Span
from ..errors import counted
from ..pages.answered_pages import AnsweredPages, Thresholds, outcomes
from ..pages.layout import MARKUP, word_offsets
from ..pages.metrics import JUDGES, at_threshold, curve
from ..pages.page import Answer, Place, training_answer
from ..pages.page_logits import ReadCandidate
from ..postprocess.base import ModelAnswers, Rows
from ..storage.saved_run import SPLITS
from .findings import CaseAnswer, Curves, Findings, evenly_spaced, make_case
from .intervals import Comparison, compare
from .tables import Table, page_spreadsheet_rows, page_tables

FIRST_PARAGRAPH = "first paragraph"
MOST_CURVE_POINTS = 400


def stack_findings(rows: Rows) -> Findings:
    """Tables, intervals, curves and cases of a stack and its rivals."""
    findings = Findings.of(rows, "pages", compare_page_rows)
    answers, readers = rows.compared[findings.combined], rows.members
    stack, length = answers.model, answers.model.settings.max_answer_length
    findings.setting = (
        f"The method is {stack.method}, and an answer has at most {counted(length, 'words')}. "
        f"Each question is read by {counted(len(readers), 'models')}, after any rankers."
    )
    for split in filter(answers.labelled, SPLITS):
        is_cross_validated = split == "eval" and split not in stack.splits_not_cross_validated
        note = "Weights and thresholds are cross-validated by title." if is_cross_validated else ""
        datasets = [dataset.name for dataset in answers.answered[split]]
        findings.scores += page_tables(split, datasets, findings.results, findings.marks, note)
        findings.spreadsheet += page_spreadsheet_rows(split, datasets, findings.results, findings.marks)
        findings.curves[split] = page_curves(split, rows.compared)
        for kind in JUDGES:  # The test pages come last, and so are the ones shown.
            given = [(each.score, each.correct) for each in outcomes(answers.answered[split], kind) if each.answered]
            scores, right = np.array(given, dtype=float).reshape(-1, 2).T
            findings.reliability[f"{kind} answers"] = scores, right
    findings.caution_if_below(readers, "That is the mean of long and short F1. Consider that reader alone.")
    findings.add_disagreements(
        {name: rows.compared[name] for name in [rows.reference, *rows.compared] if name != FIRST_PARAGRAPH},
        lambda row, dataset: [_given(answer, row.model.thresholds) for answer in dataset.against_thresholds()],
        lambda given: len(set(given)) > 1,
        _case,
        _has_wrong_long_answer,
    )
    cells = [["model", "type weight", "word weight", "long threshold", "short threshold"]]
    for name, row in rows.compared.items():
        shares = (f"{of_kind[readers.index(name)]:.3f}" if name in readers else "" for of_kind in stack.weights)
        cells.append([name, *shares, *(f"{threshold:.3f}" for threshold in row.model.thresholds.values())])
    findings.fitted.append(Table("Weights and thresholds:", cells))
    if stack.method == "learned":
        numbers = [*stack.numbers["long"].items(), *zip(readers, stack.numbers["readers"], strict=True)]
        numbers += [(f"short answer: {name}", value) for name, value in stack.numbers["short"].items()]
        cells = [["feature", "weight"], *([name, f"{value:+.2f}"] for name, value in numbers)]
        findings.fitted.append(Table("The meta-learner:", cells))
    return findings


def compare_page_rows(split: str, rows: Mapping[str, ModelAnswers], reference: str) -> list[Comparison]:
    """Long and short F1 of every row against the reference, with pages as the units.

    F1 is 2 * right / (given + gold), at thresholds that stay as they were fitted.
    """
    tallies = {}
    for datasets in zip(*(row.labelled(split) for row in rows.values()), strict=True):
        tally = tallies[datasets[0].name] = np.zeros((len(datasets[0].pages), len(JUDGES), len(rows), 2))
        for model, (dataset, row) in enumerate(zip(datasets, rows.values(), strict=True)):
            for measure, kind in enumerate(JUDGES):
                has_gold, answered, correct, score = np.array(outcomes([dataset], kind), dtype=float).T
                given = answered * (score >= row.model.thresholds[kind])
                tally[:, measure, model] = np.stack([2 * given * correct, given + has_gold], axis=1)
    return compare(split, [f"{kind} F1" for kind in JUDGES], list(rows), reference, tallies)


def page_curves(split: str, rows: Mapping[str, ModelAnswers]) -> Curves:
    """Each row's precision-recall curves, with the points of its thresholds."""
    curves: Curves = {kind: {} for kind in JUDGES}
    for kind, models in curves.items():
        for name, row in rows.items():
            judged = outcomes(row.answered[split], kind)
            models[name] = (
                evenly_spaced(curve(judged), MOST_CURVE_POINTS),
                at_threshold(judged, row.model.thresholds[kind]),
            )
    return curves


def _has_wrong_long_answer(row: ModelAnswers, dataset: AnsweredPages) -> list[bool]:
    answered = [
        (each, each.answered and each.score >= row.model.thresholds["long"]) for each in outcomes([dataset], "long")
    ]
    return [not each.correct if given else each.has_gold for each, given in answered]


def _given(answer: Answer, thresholds: Thresholds) -> Answer:
    long = answer.long if answer.long_score >= thresholds["long"] else Place()
    return Answer(long, answer.shorts, answer.yes_no) if answer.short_score >= thresholds["short"] else Answer(long)


def _case(label: str, number: int, answered: Mapping[str, AnsweredPages], answers: Mapping[str, Answer]) -> dict:
    """The context is the candidates that gold or some answer lies in, each under its number."""
    *_, page = pages = [dataset.pages[number] for dataset in answered.values()]
    chosen = [candidate for dataset in answered.values() for candidate, _, _ in dataset.ranked[number]]
    listed = [*chosen, *(candidate for twin in pages if not twin.is_whole for candidate in twin.candidates)]
    read = {candidate.place[:2]: candidate for candidate in listed}
    gold = training_answer(page.annotations)
    holders = {answer: _holder(answer, list(read.values())) for answer in (gold, *answers.values())}
    context, starts = "", {}
    for index, text in sorted({(candidate.index, candidate.context) for candidate in holders.values() if candidate}):
        context += ("\n\n" if context else "") + f"Candidate {index + 1}: "
        starts[index] = len(context)
        context += text

    def describe(answer: Answer) -> tuple[str, Span | None]:
        if (holder := holders[answer]) is None:
            return ("a candidate that was not read" if answer.long.exists else ""), None
        first = starts[holder.index]
        span, short = (first, first + len(holder.context)), answer.yes_no if answer.has_short else ""
        if answer.shorts:
            (start, end), tokens = answer.covering_tokens, holder.word_places[:, 0]
            inside = first + word_offsets(holder.context.split(" "))[np.flatnonzero((start <= tokens) & (tokens < end))]
            span = (int(inside[0, 0]), int(inside[-1, 1])) if len(inside) else span
            short = context[span[0] : span[1]]
        long = f"candidate {holder.index + 1}" if answer.long.exists else "no long answer"
        return f"{long}, {short or 'no short answer'}", span

    model_answers = []
    for name, answer in answers.items():
        judged = [judge(answer, page.annotations) for judge in JUDGES.values()]
        credits = [float(outcome.correct or not (outcome.has_gold or outcome.answered)) for outcome in judged]
        text, span = describe(answer)
        model_answers.append(CaseAnswer(name, text, credits, span))
    text, span = describe(gold)
    shown = ([text] if text else [], [span] if span else []) if page.annotations else None
    case = make_case(label, page.id, page.question, context, shown, model_answers)
    return case | {"segments": [(_without_markup(text), kinds) for text, kinds in case["segments"]]}


def _without_markup(text: str) -> str:
    """A row or an item starts a line, and the other tags are dropped."""
    return re.sub("|".join(f"{tag} ?" for tag in MARKUP), "", re.sub(" ?<(Tr|Li|Dt)> ?", "\n", text))


def _holder(answer: Answer, candidates: Sequence[ReadCandidate]) -> ReadCandidate | None:
    if answer.long.exists:
        return next((candidate for candidate in candidates if candidate.place.matches(answer.long)), None)
    if not answer.shorts:
        return None
    start, end = answer.covering_tokens
    return next(
        (
            candidate
            for candidate in candidates
            if candidate.place.start_token <= start and end <= candidate.place.end_token
        ),
        None,
    )
