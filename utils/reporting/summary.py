"""The output directory of an evaluation-only stage: its tables, its report and `ensemble.json`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..command_line import EXAMPLE_QUESTION, next_command
from ..errors import InputError
from ..files import relative_path, write_csv, write_text
from ..storage.run_directory import RunDirectory
from ..storage.run_files import TABLES, files_of_stage
from ..storage.saved_runs import SavedRun, write_definition
from .findings import Findings
from .headline import finding, lead_tables
from .tables import as_text, markdown, spreadsheet_rows

DETAILS = "\n## All tables\n\n"  # In results.md, what stands before this is what the stage prints.


@dataclass(frozen=True)
class ScoreArguments:
    """The flags with which an evaluation-only script only scores a file."""

    score: str = field(
        default="", metadata={"help": "Only score this file of predictions, as the official script would."}
    )
    gold: str = field(default="", metadata={"help": "The labelled data that --score is checked against."})

    def __post_init__(self) -> None:
        if bool(self.score) != bool(self.gold):
            raise InputError("--score PREDICTIONS and --gold FILE go together.")


@dataclass(frozen=True)
class Summary:
    """An evaluation-only stage's output directory. If it `is_finished`, this very run is already there."""

    directory: RunDirectory
    members: Sequence[SavedRun]
    is_finished: bool

    def finish(self, findings: Findings) -> None:
        """Write `ensemble.json`, the tables and the report, and mark the run as done."""
        from .report import render_report  # matplotlib would double the time that --help takes.

        path, comparisons = self.directory.work, findings.comparisons + findings.left_out
        write_definition(path, self.members, findings.definition)
        tables = markdown([*findings.scores, *findings.intervals(comparisons), *findings.fitted])
        lead = [f"{as_text(sentence)}\n" for sentence in (finding(findings), *findings.cautions)] + [
            markdown(lead_tables(findings))
        ]
        write_text(path / TABLES, "\n".join(filter(None, lead)) + DETAILS + tables)
        rows = spreadsheet_rows(comparisons + [each for each in findings.headline if each.is_held_out], findings.marks)
        write_csv(path / "results.csv", rows, "utf-8-sig")  # The byte-order mark makes Excel read it as UTF-8.
        write_text(path / "report.html", render_report(self.directory.path.resolve().name, findings))
        self.directory.finish(
            scores=findings.results,
            marks=findings.marks,
            abstains=findings.definition.get("abstains", True),
            scored_on=self.members[0].inputs,
        )

    def tables(self) -> str:
        """The finished run's tables, as Markdown."""
        return (self.directory.path / TABLES).read_text(encoding="utf-8")


def closing_words(tables: str, output_dir: str) -> str:
    """What an evaluation-only stage prints, given its results.md: the finding, one table, and what to do next."""
    asking = next_command("answer", "--model", output_dir, *EXAMPLE_QUESTION)
    return (
        f"{tables.partition(DETAILS)[0]}\nThe report is {Path(output_dir, 'report.html')}, "
        f"and {TABLES} beside it has all the tables. Next, ask a question:\n  {asking}"
    )


@contextmanager
def open_summary(
    stage: str, arguments: Mapping[str, Any], members: Sequence[SavedRun], others: Sequence[SavedRun]
) -> Iterator[Summary]:
    """Hold the lock on --output_dir while the block runs. `others` are the runs that are only compared."""
    inputs = {f"member {number}": run.fingerprint for number, run in enumerate(members, 1)}
    inputs |= {f"baseline {number}": run.fingerprint for number, run in enumerate(others, 1)}
    path = Path(arguments["output_dir"]).expanduser()
    roles = ["member"] * len(members) + ["baseline"] * bool(arguments.get("baseline")) + ["compared"] * len(others)
    runs = enumerate(zip(roles, [*members, *others], strict=False), 1)
    shown = {f"{role} {number}": relative_path(run.path, path) for number, (role, run) in runs}
    files = files_of_stage(members[0].datasets, saves_model=False, is_summary=True)
    with RunDirectory(path, stage, arguments, inputs, files) as directory:
        directory.record["members"] = shown  # If they have moved or changed roles, the tables are written again.
        yield Summary(directory, members, is_finished=not directory.begin(arguments["overwrite_output_dir"]))
