"""--summarize: scores over finished runs, such as seeds. With --baseline, it is the fair test's table."""

import csv
import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..command_line import Flags
from ..data.examples import digest
from ..errors import InputError, counted, logger, some_of
from ..files import escape_formula, write_csv, write_text
from ..postprocess.base import HELD_OUT, joined_marks, marks_if_held_out
from ..reporting.fair_test import FairTest, verdict_sentence
from ..reporting.intervals import gains_over_seeds
from ..reporting.provenance import differing_flags
from ..reporting.tables import SPLIT_TITLES, Marks, Table, as_text, latex, markdown
from ..storage.member_runs import check_directories, short_names
from ..storage.run_directory import RunDirectory
from ..storage.run_files import QUESTIONS_TABLE
from ..storage.saved_run import SPLITS, SavedRun

MEASURES = {"f1": "F1", "exact_match": "EM", "long_f1": "long F1", "short_f1": "short F1"}
BASELINE = " (baseline)"
NONE_HELD_OUT = "No verdict: some run was trained or chosen on the passage of every question."
HEADER = ["split", "measure", "dataset", "model", "runs", "mean", "std", "gain", "gain_std", "marks"]

Scores = Mapping[str, Mapping[str, float]]
"""One run's figures, by the name of the row."""


@dataclass(frozen=True)
class SummarizeArguments:
    """The flag that only summarises runs."""

    summarize: list[str] = field(
        default_factory=list,
        metadata={
            "help": "Only give the mean and standard deviation over these finished runs. With --baseline NAME, runs "
            "whose directories have one name are a row, and each gets a verdict against that one."
        },
    )


def summarize(flags: Flags) -> str:
    """The tables as Markdown. With --output_dir they are also written there, in four formats."""
    if flags.get("experts") or flags.get("readers"):
        raise InputError("--summarize reads finished runs, and takes no --experts or --readers.")
    saved = [SavedRun.open(name, must_be_run=True) for name in flags["summarize"]]
    if len({run.path.resolve() for run in saved}) < len(saved):
        raise InputError("--summarize names one run twice, which would make the deviation look small.")
    if flags.get("baseline"):
        return _fair_test(flags, saved)
    runs = list(map(_scores, saved))
    _check_same_questions(saved, runs)
    models = [name for name in runs[0] if all(name in run for run in runs)]
    if not models:
        raise InputError("The runs have no row in common. Give the outputs of one and the same stage.")
    if lacking := sorted({name for run in runs for name in run} - set(models)):
        logger.warning(f"Rows that some runs lack are left out: {some_of(lacking)}.")
    marks = {
        model: {
            prefix: joined_marks(run.marks.get(model, {}).get(prefix, "") for run in saved)
            for prefix in _sizes(runs[0])
        }
        for model in models
    }
    tables, rows = _tables(runs, marks)
    baselines = [model for model in models if model.endswith(BASELINE)]
    finding = _verdict(saved, models[-1], baselines[0], _sizes(runs[0])) if baselines else ""
    return _written(flags, tables, finding, [HEADER, *rows])


def _verdict(reports: Sequence[SavedRun], model: str, baseline: str, scored: Mapping[str, float]) -> str:
    """The sentences on a model's gain over the baseline, from the held-out rows of each report's `questions.csv`."""
    gains: list[dict[tuple[str, str, str], float]] = []
    for path in (run.path / ("predict" if "predict" in scored else "eval") / QUESTIONS_TABLE for run in reports):
        if not path.exists():  # Pages have no such table.
            return ""
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["held_out"] == "yes"]
        own, other = (escape_formula(f"{name} F1") for name in (model, baseline))
        gains.append({(row["passage"], row["dataset"], row["id"]): float(row[own]) - float(row[other]) for row in rows})
    if not (shared := sorted(set(gains[0]).intersection(*gains))):
        return NONE_HELD_OUT
    (gain,) = gains_over_seeds(np.array([[[own[key] for key in shared] for own in gains]]), [key[0] for key in shared])
    return verdict_sentence(gain, len(gains), counted(len(shared), "questions"), baseline)


def _fair_test(flags: Flags, saved: Sequence[SavedRun]) -> str:
    """Runs of one name are a row, and the rows' runs are paired in the order given."""
    plain, compared = flags["baseline"], [SavedRun.open(name, must_be_run=True) for name in flags.get("compare", ())]
    outsiders = short_names(compared, taken=[run.path.name for run in saved])
    rows: dict[str, list[SavedRun]] = {name: [run] for name, run in zip(outsiders, compared, strict=True)} | {plain: []}
    for run in saved:
        rows.setdefault(run.path.name, []).append(run)
    if not rows[plain]:
        raise InputError(f"With --summarize, --baseline is the name of some of its directories, and {plain} is not.")
    for name in (name for name in rows if name not in outsiders and len(rows[name]) != len(rows[plain])):
        raise InputError(f"{name} has {counted(len(rows[name]), 'runs')}, and {plain} has {len(rows[plain])}.")
    for run in (run for run in [*saved, *compared] if run.kind == "pages" or run.scores):
        raise InputError(f"{run.path} is no single model on questions, so it cannot be summarised with --baseline.")
    _check_same_questions([*saved, *compared], list(map(_scores, [*saved, *compared])))
    test = FairTest.of(rows, plain, outsiders)
    if not test.groups:
        raise InputError(NONE_HELD_OUT)
    tables = [test.table(), *differing_flags({name: rows[name][0] for name in rows if name not in outsiders})]
    return _written(flags, tables, test.finding(), test.spreadsheet(), test)


def _written(
    flags: Flags, tables: Sequence[Table], finding: str, rows: Sequence[Sequence[str]], test: FairTest | None = None
) -> str:
    text = "\n".join(filter(None, [markdown(tables), finding and f"{as_text(finding)}\n"]))
    if not (output_dir := flags.get("output_dir")):
        return text
    from ..reporting.plots import verdict_plot  # matplotlib would double the time that --help takes.
    from ..reporting.report import write_tables_page

    check_directories("--summarize", flags["summarize"], output_dir)
    inputs = {"scores": digest([_scores(SavedRun.open(name)) for name in flags["summarize"]])}
    inputs |= {"table": digest([text])} if test else {}
    files = ["results.md", "results.csv", "results.tex", "report.html", *(["plots/gains.pdf"] if test else [])]
    with RunDirectory(Path(output_dir).expanduser(), "--summarize", {}, inputs, files) as directory:
        if directory.begin(flags.get("overwrite_output_dir", False)):
            write_text(directory.work / "results.md", text)
            write_csv(directory.work / "results.csv", rows, "utf-8-sig")
            write_text(directory.work / "results.tex", latex(tables, finding))
            heading = finding or f"Mean and standard deviation over {counted(len(flags['summarize']), 'runs')}"
            plots = [verdict_plot(test.gains, test.judged, test.plain)] if test and test.gains[test.judged] else []
            write_tables_page(directory.work, directory.path.resolve().name, heading, tables, plots)
            directory.finish(lead=text)
    return text


def _check_same_questions(saved: Sequence[SavedRun], scores: Sequence[Scores]) -> None:
    """An old ensemble whose members are gone has no fingerprints, and is known only by its questions' ids."""
    for run, own in zip(saved, scores, strict=True):
        both = f"{saved[0].path} and {run.path}"
        if _sizes(own) != _sizes(scores[0]):
            raise InputError(f"{both} were scored on different datasets, or on different numbers of questions.")
        if run.flags.get("language") != saved[0].flags.get("language"):
            raise InputError(f"{both} were scored with different --language flags.")
        for dataset in (prefix.replace("_", "/", 1) for prefix in _sizes(own) if "_" in prefix):
            pair: list[object] = [each.scored_on.get(dataset) for each in (saved[0], run)]
            if None in pair:
                answers = (each.read_json(f"{dataset}/predictions.json") for each in (saved[0], run))
                pair = [
                    [row["example_id"] for row in each["predictions"]] if "predictions" in each else list(each)
                    for each in answers
                ]
            if pair[0] != pair[1]:
                raise InputError(f"{both} were scored on different questions in {dataset}.")


def _scores(run: SavedRun) -> Scores:
    scores = run.scores or {"model": run.read_json("eval_results.json") | run.read_json("predict_results.json")}
    if not _sizes(scores):
        raise InputError(f"{run.path} has no scores. Run its stage with labelled --validation_file or --test_file.")
    return scores


def _sizes(run: Scores) -> dict[str, float]:
    """The number of questions by prefix, such as `predict_race`, or `predict` for all of them."""
    figures = next(iter(run.values()))
    return {key.removesuffix("_samples"): size for key, size in figures.items() if key.endswith("_samples")}


def _tables(runs: Sequence[Scores], marks: Marks) -> tuple[list[Table], list[list[str]]]:
    """The tables, and the spreadsheet's rows. Gains are over each run's own baseline, if it has one."""
    models, tables, rows = list(marks), [], []
    first, baseline = runs[0][models[0]], next((name for name in models if name.endswith(BASELINE)), None)
    for split, key in itertools.product(SPLITS, MEASURES):
        if f"{split}_{key}" not in first or (key == "f1" and f"{split}_long_f1" in first):
            continue
        prefixes = {prefix.partition("_")[2]: prefix for prefix in _sizes(runs[0]) if prefix.startswith(f"{split}_")}
        prefixes |= {"pooled": split} if len(prefixes) > 1 else {}
        columns = {dataset: (prefix, f"{prefix}_{key}") for dataset, prefix in prefixes.items()}
        if all(f"{split}_{key}{HELD_OUT}" in run[models[0]] for run in runs):
            columns["all, held out"] = split, f"{split}_{key}{HELD_OUT}"
        means, gains = ({model: [model] for model in models} for _ in range(2))
        for model, (dataset, (prefix, name)) in itertools.product(models, columns.items()):
            score = _mean_and_deviation([run[model][name] for run in runs], "z.2f")
            gain = (
                _mean_and_deviation([run[model][name] - run[baseline][name] for run in runs], "+z.2f")
                if baseline
                else ["", ""]
            )
            own = marks_if_held_out(marks[model][prefix]) if name.endswith(HELD_OUT) else marks[model][prefix]
            for cells, figures in ((means[model], score), (gains[model], gain)):
                cells.append(f"{' ± '.join(filter(None, figures))} {own}".rstrip())
            rows.append(
                [split, MEASURES[key], *map(escape_formula, (dataset, model)), str(len(runs)), *score, *gain, own]
            )
        files, over = f"{SPLIT_TITLES[split]} files", f"mean ± standard deviation over {counted(len(runs), 'runs')}:"
        tables.append(Table(f"{files}, {MEASURES[key]}, {over}", [["model", *columns], *means.values()]))
        if baseline:
            shown = [cells for model, cells in gains.items() if model != baseline]
            tables.append(
                Table(f"{files}, gain in {MEASURES[key]} over {baseline}, {over}", [["model", *columns], *shown])
            )
    return tables, rows


def _mean_and_deviation(values: Sequence[float], form: str) -> list[str]:
    """The deviation is that of a sample, with n - 1, so one value has none."""
    return [f"{statistics.fmean(values):{form}}", f"{statistics.stdev(values):.2f}" if len(values) > 1 else ""]
