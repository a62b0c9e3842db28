"""QuesBELM's last stage: stack the readers' saved logits and set the thresholds. No model, data files or torch.

    python run_quesbelm.py --readers runs/readers/* --output_dir runs/stack
    python run_quesbelm.py --readers runs/readers/* --method learned --output_dir runs/learned

Or only score a file of predictions, as the official Natural Questions script would:

    python run_quesbelm.py --score runs/stack/predict/dev/predictions.json --gold data/dev.jsonl.gz
"""

import functools
import json
import operator
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from utils.command_line import Parser, build
from utils.data.examples import digest
from utils.data.sources import resolve_sources
from utils.errors import InputError, leaves_work_to_first_process, logger, run_script
from utils.pages.cross_validation import Fit, cross_validate, flattered_splits
from utils.pages.first_paragraph import ALWAYS, answer_with_first_paragraph
from utils.pages.formats import read_gold, read_predictions
from utils.pages.learned import LearnedStack, Stack, fit_learned, stack_of
from utils.pages.metrics import official_scores
from utils.pages.outputs import write_page_split
from utils.pages.saved_runs import Stacked, read_stacked
from utils.pages.scoring import UNFITTED_THRESHOLD, AnswerArguments, answer_pages, choose_thresholds, score_pages
from utils.pages.stack_arguments import StackArguments
from utils.pages.stacking import StackedPage, Weights, choose_weights, gold_likelihoods
from utils.reporting.findings import Row, row_names
from utils.reporting.page_findings import AVERAGE, FIRST_PARAGRAPH, STACK, stack_findings
from utils.reporting.summary import ScoreArguments, closing_words, open_summary
from utils.storage.saved_runs import SPLITS, SavedRun, flags_of_members, open_compared, open_saved_runs, read_definition


def fit_stack(pages: Sequence[StackedPage], arguments: StackArguments, taking_part: np.ndarray, method: str) -> Stack:
    """A stack of the readers in the mask, with the numbers that make these pages' answers most likely."""
    is_alone = taking_part.sum() == 1
    given = taking_part.tolist() if is_alone else arguments.weights
    if not pages and (not given or method == "learned"):
        raise InputError(
            "The readers have no logits for validation pages, so weights cannot be fitted. "
            "Save them with --validation_file and --do_eval, or give --weights or --numbers."
        )
    of_types, of_words = gold_likelihoods([] if given else pages)
    for_words = given if is_alone else arguments.word_weights or given
    weights = Weights(choose_weights(given, of_types, taking_part), choose_weights(for_words, of_words, taking_part))
    return fit_learned(pages, weights, taking_part, arguments.max_answer_length) if method == "learned" else weights


def evaluate(
    stacked: Stacked,
    weights: Stack,
    settings: AnswerArguments,
    max_words: int,
    count: int = 1,
    refit: Fit | None = None,
) -> Row:
    """Answer every page with this stack, fit the thresholds, and score. With `refit`, validation is cross-validated."""
    # 4. Combine: rank_answers in utils/pages/stacking.py averages, and utils/pages/learned.py is the meta-learner.
    answered = {
        split: [answer_pages(name, pages, weights, settings, max_words, count) for name, pages in datasets.items()]
        for split, datasets in stacked.items()
    }

    # 5. Score, at the thresholds that are best on the validation pages.
    row = Row(answered, choose_thresholds(answered["eval"], settings))
    if refit and answered["eval"]:
        answered["eval"] = cross_validate(stacked["eval"], refit, row.thresholds, settings, max_words, count)
    row.flattered = flattered_splits(answered["eval"])
    return scored(row)


def row_of_stack(stacked: Stacked, other: SavedRun) -> Row:
    """The row of another stack, which is only compared: with its own numbers, and cross-validated if it was."""
    definition, flags = read_definition(other.path), other.flags
    stack, max_words = stack_of(definition), definition["max_answer_length"]
    if flags.get("numbers") or list(stacked["eval"]) != other.datasets["eval"]:
        return evaluate(stacked, stack, build(AnswerArguments, definition), max_words)
    everyone = np.ones(len(other.members), dtype=bool)
    refit = partial(fit_stack, arguments=build(StackArguments, flags), taking_part=everyone, method=flags["method"])
    return evaluate(stacked, stack, build(AnswerArguments, flags), max_words, refit=refit)


def first_paragraph_row(stacked: Stacked, weights: Weights, max_words: int) -> Row:
    """The trivial baseline."""
    answered = {
        split: [answer_with_first_paragraph(name, pages, weights, max_words) for name, pages in datasets.items()]
        for split, datasets in stacked.items()
    }
    return scored(Row(answered, ALWAYS))


def scored(row: Row) -> Row:
    """The row with the figures of its answers."""
    for split in filter(row.answered.get, SPLITS):
        row.results |= score_pages(row.answered[split], split, row.thresholds)
    return row


def run_quesbelm(arguments: StackArguments, settings: AnswerArguments) -> str:
    """Write the stage's directory, and return its tables."""
    # 1. Open the finished runs.
    readers = open_saved_runs(arguments.readers, "pages")
    others = open_compared([*filter(None, [arguments.baseline]), *arguments.compare], "pages")
    names = row_names(readers, others, bool(arguments.baseline), taken=[STACK, AVERAGE, FIRST_PARAGRAPH])
    reader_names, other_names, numbers = names[: len(readers)], names[len(readers) :], arguments.given_numbers()

    # 2. Align their logits: the same pages, and the candidates that every reader has read.
    stacked, *others_pages = read_stacked(readers, others)
    validation = [page for pages in stacked["eval"].values() for page in pages]
    if not (validation or numbers) and None in (settings.long_threshold, settings.short_threshold):
        logger.warning(f"There are no validation pages to fit on, so a threshold not given is {UNFITTED_THRESHOLD}.")
    if arguments.method == "learned" and any(page.page.is_whole for page in validation):
        raise InputError("--method learned weighs candidates, and this model reads whole pages.")

    # 3. Fit the stack.
    everyone, max_words = np.ones(len(readers), dtype=bool), arguments.max_answer_length
    stack = stack_of(numbers) if numbers else fit_stack(validation, arguments, everyone, arguments.method)
    weights = stack.weights if isinstance(stack, LearnedStack) else stack
    is_crossed = arguments.method == "learned" and not numbers

    def row_of(pages: Stacked, taking_part: np.ndarray, method: str = "average", count: int = 1) -> Row:
        fit = partial(fit_stack, arguments=arguments, taking_part=taking_part, method=method)
        # Only the meta-learner's scores are calibrated.
        exact = method == "average" and is_crossed and settings.threshold_search == "calibrated"
        rules = replace(settings, threshold_search="exact") if exact else settings
        return evaluate(pages, fit(validation), rules, max_words, count, fit)

    flags = asdict(arguments) | asdict(settings) | {"numbers": digest([numbers]) if numbers else None}
    with open_summary("run_quesbelm.py", flags, readers, others) as summary:
        if summary.is_finished:
            return summary.tables()

        # 4 and 5, for each row of the tables. A reader alone is the stack with all the weight on it.
        alone = np.eye(len(readers), dtype=bool)
        rows = {FIRST_PARAGRAPH: first_paragraph_row(stacked, weights, max_words)}
        for name, other, pages in zip(other_names, others, others_pages, strict=True):
            rows[name] = row_of_stack(pages, other) if other.members else row_of(pages, np.ones(1, dtype=bool))
        rows |= {name: row_of(stacked, mask) for name, mask in zip(reader_names, alone, strict=True)}
        if is_crossed and len(readers) > 1:
            rows[AVERAGE] = row_of(stacked, everyone)
        if numbers:
            given = {
                name: numbers[name] for name in ("long_threshold", "short_threshold") if getattr(settings, name) is None
            }
            rows[STACK] = evaluate(stacked, stack, replace(settings, **given), max_words, arguments.n_best_size)
        else:
            rows[STACK] = row_of(stacked, everyone, arguments.method, arguments.n_best_size)
        left_out = zip(reader_names, ~alone, strict=True) if len(readers) > 1 and not numbers else ()
        without_one = {f"without {name}": row_of(stacked, rest, arguments.method) for name, rest in left_out}

        lineages = {
            name: functools.reduce(operator.or_, (r.lineage for r in run.members or [run]))
            for name, run in zip(names, readers + others, strict=True)
        }
        for name, row in (rows | without_one).items():
            of = (
                []
                if name == FIRST_PARAGRAPH
                else [name]
                if name in names
                else [n for n in reader_names if f"without {n}" != name]
            )
            row.lineage = functools.reduce(operator.or_, map(lineages.get, of), row.lineage)

        # 6. Report, and save what Reader needs to answer in the same way.
        findings = stack_findings(rows, without_one, reader_names, stack, other_names[: bool(arguments.baseline)])
        final = rows[STACK]
        for split in filter(stacked.get, SPLITS):
            write_page_split(
                summary.directory.work, split, final.answered[split], final.results_of(split), final.thresholds
            )
        findings.runs = dict(zip(other_names + reader_names, others + readers, strict=True))
        findings.definition = {
            **asdict(settings),
            **{f"{kind}_threshold": threshold for kind, threshold in final.thresholds.items()},
            "method": "stack",
            "max_answer_length": max_words,
            "weights": weights.types.tolist(),
            "word_weights": weights.words.tolist(),
        }
        if isinstance(stack, LearnedStack):
            findings.definition |= {"method": "learned", "learned": stack.numbers()}
        summary.finish(findings)
        return summary.tables()


def score_only(predictions: str, gold: str, encoding: str | None = None) -> dict[str, float]:
    """The official scorer's figures for a file of predictions."""
    answers, files = read_predictions(Path(predictions)), resolve_sources([gold], encoding=encoding)
    return official_scores(answers, dict(page for file in files for page in read_gold(file).items()))


def main(argv: Sequence[str] | None = None) -> None:
    """Stack readers, or only score a file."""
    flags = Parser(__doc__, [StackArguments, AnswerArguments, ScoreArguments]).given_flags(argv)
    if leaves_work_to_first_process():
        return
    if build(ScoreArguments, flags).score:
        print(json.dumps(score_only(flags["score"], flags["gold"], flags.get("encoding"))))
    else:
        flags = flags_of_members(flags.get("readers", []), ["max_answer_length", "n_best_size"]) | flags
        arguments = build(StackArguments, flags)
        print(closing_words(run_quesbelm(arguments, build(AnswerArguments, flags)), arguments.output_dir))


if __name__ == "__main__":
    run_script(main)
