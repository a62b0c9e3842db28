"""What the evaluation-only scripts do in place of combining: --summarize finished runs, or --score one file."""

import itertools
import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..command_line import Flags, build
from ..data.examples import digest
from ..data.formats import LayoutArguments
from ..data.json_files import read_json
from ..errors import InputError, counted, logger, some_of
from ..files import escape_formula, write_csv, write_text
from ..pages.formats import read_gold, read_predictions
from ..pages.metrics import official_scores
from ..postprocess.answered import score_file
from ..postprocess.held_out import FEW_SHOT, HELD_OUT, joined_marks
from ..reporting.latex import latex
from ..reporting.tables import SPLIT_TITLES, Marks, Table, markdown
from ..storage.run_directory import RunDirectory, read_finished
from ..storage.saved_runs import SPLITS, check_directories
from ..storage.upgrades import Record

MEASURES = {"f1": "F1", "exact_match": "EM", "long_f1": "long F1", "short_f1": "short F1"}
BASELINE = " (baseline)"
HEADER = ["split", "measure", "dataset", "model", "runs", "mean", "std", "gain", "gain_std", "marks"]

Scores = Mapping[str, Mapping[str, float]]
"""One run's figures, by the name of the row."""


def summarize(directories: Sequence[str], output_dir: str | None, overwrite: bool) -> str:
    """The tables as Markdown. With an `output_dir` they are also written there, in four formats."""
    paths = [Path(name).expanduser() for name in directories]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--summarize names one run twice, which would make the deviation look small.")
    records = [read_finished(path) for path in paths]
    runs = [_scores(path, record) for path, record in zip(paths, records, strict=True)]
    _check_same_questions(paths, records, runs)
    models = [name for name in runs[0] if all(name in run for run in runs)]
    if not models:
        raise InputError("The runs have no row in common. Give the outputs of one and the same stage.")
    if lacking := sorted({name for run in runs for name in run} - set(models)):
        logger.warning(f"Rows that some runs lack are left out: {some_of(lacking)}.")
    marks = {
        model: {
            prefix: joined_marks(record["marks"].get(model, {}).get(prefix, "") for record in records)
            for prefix in _sizes(runs[0])
        }
        for model in models
    }
    tables, rows = _tables(runs, marks)
    if output_dir:
        from ..reporting.report import write_tables_page  # matplotlib would double the time that --help takes.

        check_directories("--summarize", directories, output_dir)
        inputs, files = {"scores": digest(runs)}, ["results.md", "results.csv", "results.tex", "report.html"]
        with RunDirectory(Path(output_dir).expanduser(), "--summarize", {}, inputs, files) as directory:
            if directory.begin(overwrite):
                write_text(directory.work / "results.md", markdown(tables))
                write_csv(directory.work / "results.csv", [HEADER, *rows], "utf-8-sig")
                write_text(directory.work / "results.tex", latex(tables))
                heading = f"Mean and standard deviation over {counted(len(runs), 'runs')}"
                write_tables_page(directory.work, directory.path.resolve().name, heading, tables)
                directory.finish()
    return markdown(tables)


def _check_same_questions(paths: Sequence[Path], records: Sequence[Record], runs: Sequence[Scores]) -> None:
    """An old ensemble whose members are gone has no fingerprints, and is known only by its questions' ids."""
    for path, record, run in zip(paths, records, runs, strict=True):
        if _sizes(run) != _sizes(runs[0]):
            raise InputError(
                f"{paths[0]} and {path} were scored on different datasets, or on different numbers of questions."
            )
        if record["arguments"].get("language") != records[0]["arguments"].get("language"):
            raise InputError(f"{paths[0]} and {path} were scored with different --language flags.")
        for dataset in (prefix.replace("_", "/", 1) for prefix in _sizes(run) if "_" in prefix):
            pair = [each["scored_on"].get(dataset) for each in (records[0], record)]
            if None in pair:
                answers = (read_json(each / dataset / "predictions.json") for each in (paths[0], path))
                pair = [
                    [row["example_id"] for row in each["predictions"]] if "predictions" in each else list(each)
                    for each in answers
                ]
            if pair[0] != pair[1]:
                raise InputError(f"{paths[0]} and {path} were scored on different questions in {dataset}.")


def _scores(path: Path, record: Record) -> Scores:
    files = [file for split in SPLITS if (file := path / f"{split}_results.json").exists()]
    scores = record.get("scores") or {"model": {key: value for file in files for key, value in read_json(file).items()}}
    if not _sizes(scores):
        raise InputError(f"{path} has no scores. Run its stage with labelled --validation_file or --test_file.")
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
            own = "".join(mark for mark in marks[model][prefix] if mark == FEW_SHOT or not name.endswith(HELD_OUT))
            for cells, figures in ((means[model], score), (gains[model], gain)):
                cells.append(f"{' ± '.join(filter(None, figures))} {own}".rstrip())
            rows.append(
                [split, MEASURES[key], *map(escape_formula, (dataset, model)), str(len(runs)), *score, *gain, own]
            )
        files, over = f"{SPLIT_TITLES[split]} files", f"mean ± standard deviation over {len(runs)} runs:"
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


@dataclass(frozen=True)
class ScoreArguments:
    """The flags that only score a file."""

    score: str = field(
        default="", metadata={"help": "Only score this file of predictions, as the official script would."}
    )
    gold: str = field(default="", metadata={"help": "The labelled data that --score is checked against."})


@dataclass(frozen=True)
class SummarizeArguments:
    """The flag that only summarises runs."""

    summarize: list[str] = field(
        default_factory=list, metadata={"help": "Only give the mean and standard deviation over these finished runs."}
    )


def did_side_job(flags: Flags, kind: str) -> bool:
    """Do either job if the flags ask for it. `kind` is "questions" or "pages"."""
    if bool(flags.get("score")) != bool(flags.get("gold")):
        raise InputError("--score PREDICTIONS and --gold FILE go together.")
    if flags.get("score"):
        predictions, data = Path(flags["score"]), build(LayoutArguments, flags)
        sources = data.resolve([flags["gold"]])
        if kind == "pages":
            gold = dict(page for source in sources for page in read_gold(source).items())
            print(json.dumps(official_scores(read_predictions(predictions), gold)))
            return True
        if len(sources) > 1:
            raise InputError(f"--gold takes one dataset, and {flags['gold']} holds {len(sources)}.")
        data.check_language_names([sources[0].name])
        print(json.dumps(score_file(predictions, data.read(sources[0])[0])))
    elif flags.get("summarize"):
        if flags.get("experts") or flags.get("readers"):
            raise InputError("--summarize reads finished runs, and takes no --experts or --readers.")
        print(summarize(flags["summarize"], flags.get("output_dir"), flags.get("overwrite_output_dir", False)), end="")
    return bool(flags.get("score") or flags.get("summarize"))
