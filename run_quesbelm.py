"""QuesBELM's last stage: stack the readers' saved logits and set the thresholds. No model, data files or torch.

    python run_quesbelm.py --readers runs/readers/* --output_dir runs/stack

Or only score a file of predictions, as the official Natural Questions script would:

    python run_quesbelm.py --score runs/stack/predict/dev/predictions.json --gold data/dev.jsonl.gz
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from utils.command_line import Parser, build
from utils.data.formats import ENCODING_HELP
from utils.data.sources import resolve_sources
from utils.errors import InputError, check_range, leaves_work_to_first_process, logger, run_script
from utils.pages.formats import read_gold, read_predictions
from utils.pages.metrics import official_scores
from utils.pages.outputs import write_page_split
from utils.pages.saved_runs import Stacked, read_stacked
from utils.pages.scoring import UNFITTED_THRESHOLD, AnswerArguments, answer_pages, choose_thresholds, score_pages
from utils.pages.stacking import ONE_READER, Weights, choose_weights, gold_likelihoods
from utils.reporting.findings import Row, row_names
from utils.reporting.page_findings import STACK, stack_findings
from utils.reporting.summary import ScoreArguments, open_summary
from utils.storage.saved_runs import SPLITS, check_directories, flags_of_members, open_compared, open_saved_runs


@dataclass(frozen=True)
class StackArguments:
    """The flags that say which readers are stacked, and with what weights."""

    readers: list[str] = field(default_factory=list, metadata={"help": "Output directories with logits for pages."})
    weights: list[float] = field(
        default_factory=list, metadata={"help": "One for each reader. If not given, they are fitted on validation."}
    )
    word_weights: list[float] = field(
        default_factory=list, metadata={"help": "Other weights for placing the short answer. If not given, --weights."}
    )
    output_dir: str = field(default="", metadata={"help": "Where answers, scores, ensemble.json and report.html go."})
    max_answer_length: int = field(default=30, metadata={"help": "Longest short answer, in words."})
    n_best_size: int = field(default=20, metadata={"help": "Candidates listed in nbest_predictions.json."})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run in --output_dir."})
    baseline: str | None = field(
        default=None, metadata={"help": "One more run, which gains are measured from. If not given, the best reader."}
    )
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})

    def __post_init__(self) -> None:
        check_directories("--readers", self.readers, self.output_dir, [self.baseline])
        for flag, weights in {"--weights": self.weights, "--word_weights": self.word_weights}.items():
            if weights and len(weights) != len(self.readers):
                raise InputError(f"There are {len(self.readers)} readers and {len(weights)} {flag}.")
            if weights and not (min(weights) >= 0 and 0 < sum(weights) < np.inf):
                raise InputError(f"{flag} must be numbers of at least 0, and not all 0.")
        check_range(self, "max_answer_length", "n_best_size", least=1)


def fit_stack(stacked: Stacked, arguments: StackArguments, masks: Iterable[np.ndarray]) -> list[Weights]:
    """Weights for the readers in each mask: the user's, or those that make the validation answers most likely."""
    given = [1.0] if len(arguments.readers) == 1 else arguments.weights
    validation = [] if given else [page for pages in stacked["eval"].values() for page in pages]
    of_types, of_words = gold_likelihoods(validation)
    if not given and not len(of_types):
        raise InputError(
            "The readers have no logits for validation pages, so weights cannot be fitted. "
            "Save them with --validation_file and --do_eval, or give --weights."
        )
    return [
        Weights(choose_weights(given, of_types, mask), choose_weights(arguments.word_weights or given, of_words, mask))
        for mask in masks
    ]


def evaluate(stacked: Stacked, weights: Weights, settings: AnswerArguments, max_words: int, count: int = 1) -> Row:
    """Answer every page with these weights, fit the thresholds, and score the answers."""
    # 4. Combine. The weighted average is rank_answers, in utils/pages/stacking.py.
    answered = {
        split: [answer_pages(name, pages, weights, settings, max_words, count) for name, pages in datasets.items()]
        for split, datasets in stacked.items()
    }

    # 5. Score, at the thresholds that are best on the validation pages.
    row = Row(answered, choose_thresholds(answered["eval"], settings))
    for split in filter(answered.get, SPLITS):
        row.results |= score_pages(answered[split], split, row.thresholds)
    return row


def run_quesbelm(arguments: StackArguments, settings: AnswerArguments) -> str:
    """Write the stage's directory, and return its tables."""
    # 1. Open the finished runs.
    readers = open_saved_runs(arguments.readers, "pages")
    baselines = open_compared([arguments.baseline] if arguments.baseline else [], "pages")
    names = row_names(readers, baselines, bool(baselines), taken=[STACK])

    # 2. Align their logits: the same pages, and the candidates that every reader has read.
    stacked, baseline_pages = read_stacked(readers, baselines)
    if not stacked["eval"] and None in (settings.long_threshold, settings.short_threshold):
        logger.warning(f"There are no validation pages to fit on, so a threshold not given is {UNFITTED_THRESHOLD}.")

    # 3. Fit the weights of all readers, and of all but one.
    alone = np.eye(len(readers))
    all_but_one = [shares == 0 for shares in alone if len(readers) > 1]
    weights, *weights_without = fit_stack(stacked, arguments, [np.ones(len(readers), dtype=bool), *all_but_one])

    with open_summary("run_quesbelm.py", asdict(arguments) | asdict(settings), readers, baselines) as summary:
        if summary.is_finished:
            return summary.tables()

        # 4 and 5, for each row of the tables. A reader alone is the stack with all the weight on it.
        row_of = partial(evaluate, settings=settings, max_words=arguments.max_answer_length)
        rows = {name: row_of(baseline_pages, ONE_READER) for name in names[len(readers) :]}
        rows |= {name: row_of(stacked, Weights(shares, shares)) for name, shares in zip(names, alone, strict=False)}
        stack = rows[STACK] = row_of(stacked, weights, count=arguments.n_best_size)
        without_one = {
            f"without {name}": row_of(stacked, rest) for name, rest in zip(names, weights_without, strict=False)
        }

        # 6. Report, and save what Reader needs to answer in the same way.
        for split in filter(stacked.get, SPLITS):
            results = stack.results_of(split)
            write_page_split(summary.directory.path, split, stack.answered[split], results, stack.thresholds)
        findings = stack_findings(rows, without_one, names[: len(readers)], weights)
        findings.definition = {
            **asdict(settings),
            **{f"{kind}_threshold": threshold for kind, threshold in stack.thresholds.items()},
            "method": "stack",
            "max_answer_length": arguments.max_answer_length,
            "weights": weights.types.tolist(),
            "word_weights": weights.words.tolist(),
        }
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
        print(run_quesbelm(build(StackArguments, flags), build(AnswerArguments, flags)), end="")


if __name__ == "__main__":
    run_script(main)
