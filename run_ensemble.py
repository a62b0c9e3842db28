"""Step 3: combine the experts' saved logits. It needs no model, no data files and no torch.

    python run_ensemble.py --experts runs/experts/* --baseline runs/multi --output_dir runs/ensemble

Give the mean and standard deviation over finished runs, such as seeds:

    python run_ensemble.py --summarize runs/seed_*/ensemble --output_dir runs/summary

Or only score a file of predictions, as the official SQuAD scripts would:

    python run_ensemble.py --score runs/ensemble/predict/race/predictions.json --gold datasets/oodomain_val/race
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from utils.command_line import Parser, build
from utils.data.formats import LayoutArguments
from utils.data.languages import LanguageArguments
from utils.errors import InputError, leaves_work_to_first_process, run_script
from utils.postprocess.calibration import confidences
from utils.postprocess.combining import CHOOSING_METHODS, FITTED_METHODS, METHODS, Combination, predict_dataset
from utils.postprocess.decoding import DecodingArguments
from utils.postprocess.outputs import write_split
from utils.postprocess.scoring import Answered, score_file
from utils.postprocess.selection import can_route
from utils.postprocess.weight_fitting import fit_folds, predict_by_context
from utils.reporting.ensemble_findings import ENSEMBLE, add_calibration, ensemble_findings
from utils.reporting.findings import Row, row_names
from utils.reporting.left_out import MOST_REFITTED, rows_without_each
from utils.reporting.over_runs import SummarizeArguments, summarize
from utils.reporting.summary import ScoreArguments, closing_words, open_summary
from utils.storage.logits import DatasetLogits
from utils.storage.saved_runs import (
    SPLITS,
    SavedRun,
    check_directories,
    flags_of_members,
    open_compared,
    open_saved_runs,
    read_aligned,
)

SavedLogits = dict[str, list[dict[int, DatasetLogits]]]
"""By split, then dataset, then the run's index: first the experts, then the runs that are only compared."""


@dataclass(frozen=True)
class EnsembleArguments:
    """The flags that say what is combined, and how."""

    experts: list[str] = field(default_factory=list, metadata={"help": "Output directories with saved logits."})
    baseline: str | None = field(default=None, metadata={"help": "One more, which gains are measured from."})
    output_dir: str = field(default="", metadata={"help": "Where answers, scores, ensemble.json and report.html go."})
    method: str = field(
        default="product",
        metadata={
            "choices": METHODS,
            "help": "product is the paper's. weighted, gate, route and best are fitted on the validation files.",
        },
    )
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run in --output_dir."})
    compare: list[str] = field(default_factory=list, metadata={"help": "More runs or ensembles, only for the tables."})
    compare_methods: bool = field(default=False, metadata={"help": "Give every --method a row in the tables."})

    def __post_init__(self) -> None:
        check_directories("--experts", self.experts, self.output_dir, [self.baseline, *self.compare])


def evaluate(
    saved: SavedLogits, members: Sequence[int], method: str, decoding: DecodingArguments, runs: Sequence[SavedRun]
) -> Row:
    """Answer every question with the runs whose indices are `members`, and score the answers."""
    row = Row(members=members, combination=Combination(method, weights=(1.0,) * len(members)))
    for split in SPLITS:
        datasets = [[logits[member] for member in members] for logits in saved[split] if set(members) <= set(logits)]
        if split == "eval" and method in FITTED_METHODS:
            # 3. Fit the weights or the choice. The validation files are answered by fits that did not see them.
            trained_on = [runs[member].trained_on for member in members]
            row.combination, row.fold_fits = fit_folds(method, datasets, decoding, trained_on)
            predictions = [predict_by_context(experts, decoding, row.fold_fits) for experts in datasets]
        else:
            # 4. Combine. The paper's formula is product_of_experts, in utils/postprocess/combining.py.
            predictions = [predict_dataset(experts, decoding, row.combination) for experts in datasets]

        # 5. Score.
        abstains = any(runs[member].abstains for member in members)
        asked = (replace(experts[0].questions, may_abstain=abstains) for experts in datasets)
        row.add(split, list(map(Answered, asked, predictions)), decoding)
    return row


def leave_each_out(
    saved: SavedLogits, ensemble: Row, decoding: DecodingArguments, runs: Sequence[SavedRun]
) -> list[Row]:
    """For each member of an ensemble of several, the row of the others."""
    members, method = ensemble.members, ensemble.combination.method
    if ensemble.fold_fits and len(members) > MOST_REFITTED:
        return [] if method in CHOOSING_METHODS else rows_without_each(ensemble, saved, decoding)
    others = ([member for member in members if member != left_out] for left_out in members)
    return [evaluate(saved, rest, method, decoding, runs) for rest in others if rest]


def compared_row(saved: SavedLogits, other: SavedRun, decoding: DecodingArguments, runs: Sequence[SavedRun]) -> Row:
    """The row of a run that is only compared. An ensemble is combined again, with its own method and flags."""
    if not other.members:
        return evaluate(saved, [runs.index(other)], "product", decoding, runs)
    if other.datasets["eval"] != runs[0].datasets["eval"]:
        raise InputError(f"{other.path} was fitted on other validation files than these experts have logits for.")
    own = replace(build(DecodingArguments, other.flags), n_best_size=1)
    return evaluate(saved, [runs.index(run) for run in other.members], other.flags.get("method", "product"), own, runs)


def run_ensemble(
    arguments: EnsembleArguments, decoding: DecodingArguments, scoring: LanguageArguments | None = None
) -> str:
    """Write the stage's directory, and return its tables."""
    # 1. Open the finished runs.
    experts = open_saved_runs(arguments.experts, "questions")
    others = open_compared([*filter(None, [arguments.baseline]), *arguments.compare], "questions")
    names = row_names(experts, others, bool(arguments.baseline), taken=[ENSEMBLE, *METHODS])

    # 2. Align their logits: the same questions, in the same order.
    datasets, scoring = experts[0].datasets, scoring or LanguageArguments()
    scoring.check_language_names(datasets["eval"] + datasets["predict"])
    compared = [run for other in others for run in other.members or [other]]
    saved = {
        split: [read_aligned(experts, split, name, compared, scoring.language_of(name)) for name in datasets[split]]
        for split in SPLITS
    }
    if not saved["eval"] and (arguments.method in FITTED_METHODS or arguments.compare_methods):
        raise InputError(
            "The methods weighted, gate, route and best are fitted on validation files, and the experts have no logits "
            "for any. Save them with --validation_file and --do_eval."
        )

    flags = asdict(arguments) | asdict(decoding) | asdict(scoring)
    with open_summary("run_ensemble.py", flags, experts, others) as summary:
        if summary.is_finished:
            return summary.tables()

        # 3 to 5, for each row of the tables. Only the ensemble needs n-best lists.
        members, best_only = range(len(experts)), replace(decoding, n_best_size=1)
        runs, named = experts + compared, dict(zip(names, experts + others, strict=True))
        rows = {name: compared_row(saved, named[name], best_only, runs) for name in names[len(experts) :]}
        rows |= {names[member]: evaluate(saved, [member], "product", best_only, runs) for member in members}
        if arguments.compare_methods:
            unfit = set() if can_route([logits[0].questions for logits in saved["eval"]]) else {"route"}
            rivals = [name for name in METHODS if name not in (arguments.method, *unfit)]
            rows |= {name: evaluate(saved, members, name, best_only, experts) for name in rivals}
        ensemble = rows[ENSEMBLE] = evaluate(saved, members, arguments.method, decoding, experts)
        left_out = leave_each_out(saved, ensemble, best_only, experts)
        without_one = {f"without {name}": row for name, row in zip(names, left_out, strict=False)}

        # 6. Report, and save what Reader needs to answer in the same way.
        findings = ensemble_findings(rows, without_one, runs, names, bool(arguments.baseline))
        findings.runs = {name: named[name] for name in rows if name in named}
        scored = filter(ensemble.labelled, SPLITS)
        temperature = add_calibration(
            findings, {split: confidences(ensemble.labelled(split), ensemble.thresholds[split]) for split in scored}
        )
        for split in filter(saved.get, SPLITS):
            results, threshold = ensemble.results_of(split), ensemble.thresholds[split]
            write_split(summary.directory.work, split, ensemble.answered[split], results, threshold, temperature)
        tuned = replace(decoding, null_score_diff_threshold=ensemble.thresholds["predict"])
        findings.definition = asdict(ensemble.combination) | {"temperature": temperature} | asdict(tuned)
        findings.definition["abstains"] = any(expert.abstains for expert in experts)
        summary.finish(findings)
        return summary.tables()


def score_only(predictions: str, gold: str, data: LayoutArguments) -> dict[str, float | str]:
    """The official scorer's figures for a file of predictions."""
    source, *others = data.resolve([gold])
    if others:
        raise InputError(f"--gold takes one dataset, and {gold} holds {1 + len(others)}.")
    data.check_language_names([source.name])
    return score_file(Path(predictions), data.read(source)[0])


def main(argv: Sequence[str] | None = None) -> None:
    """Combine experts, summarise runs, or only score a file."""
    groups = [EnsembleArguments, DecodingArguments, SummarizeArguments, ScoreArguments, LayoutArguments]
    flags = Parser(__doc__, groups).given_flags(argv)
    if leaves_work_to_first_process():
        return
    if build(ScoreArguments, flags).score:
        print(json.dumps(score_only(flags["score"], flags["gold"], build(LayoutArguments, flags))))
    elif flags.get("summarize"):
        if flags.get("experts"):
            raise InputError("--summarize reads finished runs, and takes no --experts.")
        print(summarize(flags["summarize"], flags.get("output_dir"), flags.get("overwrite_output_dir", False)), end="")
    else:
        arguments = build(EnsembleArguments, flags)
        inherited = ["max_answer_length", "n_best_size", "window_scores"]
        if len(arguments.experts) == 1:  # A product has its own scale.
            inherited.append("null_score_diff_threshold")
        decoding = build(DecodingArguments, flags_of_members(arguments.experts, inherited) | flags)
        print(closing_words(run_ensemble(arguments, decoding, build(LanguageArguments, flags)), arguments.output_dir))


if __name__ == "__main__":
    run_script(main)
