"""The output directory of an evaluation-only stage: its tables, its report and `ensemble.json`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..command_line import EXAMPLE_QUESTION, Flags, all_flags, next_command
from ..files import relative_path, write_csv, write_text
from ..postprocess.base import ModelAnswers
from ..storage.member_runs import check_directories, open_compared
from ..storage.run_directory import RunDirectory
from ..storage.run_files import QUESTIONS_TABLE, TABLES, files_of_stage
from ..storage.saved_run import SPLITS, SavedRun
from .findings import Findings
from .headline import finding, lead_tables
from .provenance import differing_flags
from .tables import as_text, latex, markdown, spreadsheet_rows


@dataclass(frozen=True)
class ComparisonArguments:
    """The flags that both evaluation-only scripts have."""

    output_dir: str = field(default="", metadata={"help": "Where answers, scores, ensemble.json and report.html go."})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run in --output_dir."})
    baseline: str | None = field(
        default=None, metadata={"help": "One more run, which gains are measured from. If not given, the best member."}
    )
    compare: list[str] = field(default_factory=list, metadata={"help": "More runs or ensembles, only for the tables."})

    def open_others(self, flag: str, members: Sequence[str], kind: str) -> list[SavedRun]:
        """Check the directories, and open the runs that are only compared, the baseline first."""
        names = [*filter(None, [self.baseline]), *self.compare]
        check_directories(flag, members, self.output_dir, names)
        return [open_compared(name, kind) for name in names]


@dataclass(frozen=True)
class Summary:
    """An evaluation-only stage's output directory. If it `is_finished`, this very run is already there."""

    directory: RunDirectory
    is_finished: bool

    @property
    def path(self) -> Path:
        """Where its files go."""
        return self.directory.work

    def finish(self, answers: ModelAnswers, findings: Findings) -> None:
        """Write the answers, the tables and the report, and mark the run as done."""
        from .report import write_report  # matplotlib would double the time that --help takes.

        answers.write(self.path)
        comparisons = findings.comparisons + findings.left_out
        sentences = [f"{as_text(sentence)}\n" for sentence in (finding(findings), *findings.cautions)]
        lead = "\n".join(filter(None, [*sentences, markdown(lead_tables(findings))]))
        tables = [
            *findings.scores,
            *findings.intervals(comparisons),
            *findings.analysis,
            *findings.fitted,
            *differing_flags(findings.runs),
        ]
        write_text(self.path / TABLES, f"{lead}\n## All tables\n\n{markdown(tables)}")
        write_text(self.path / "results.tex", latex([*lead_tables(findings), *tables], finding(findings)))
        rows = spreadsheet_rows(comparisons + [each for each in findings.headline if each.is_held_out], findings.marks)
        # The byte-order mark makes Excel read it as UTF-8.
        write_csv(self.path / "results.csv", [*rows, *findings.spreadsheet], "utf-8-sig")
        for split, lines in findings.questions.items():
            write_csv(self.path / split / QUESTIONS_TABLE, lines, "utf-8-sig")
        write_report(self.path, self.directory.path.resolve().name, findings)
        facts = {
            "abstains": getattr(answers.model, "abstains", True),
            "scored_on": answers.model.members[0].inputs,
        }
        self.directory.finish(scores=findings.results, marks=findings.marks, lead=lead, **facts)


@contextmanager
def open_summary(
    stage: str, groups: Sequence[type], given: Flags, members: Sequence[SavedRun], others: Sequence[SavedRun]
) -> Iterator[Summary]:
    """Hold the lock on --output_dir while the block runs, and then print the finding and what to do next.

    `groups` are the script's dataclasses of flags, and `others` the runs that are only compared.
    """
    flags, path = all_flags(groups, given), Path(given["output_dir"]).expanduser()
    inputs = {f"member {number}": run.fingerprint for number, run in enumerate(members, 1)}
    inputs |= {f"baseline {number}": run.fingerprint for number, run in enumerate(others, 1)}
    roles = ["member"] * len(members) + (["baseline"] if flags["baseline"] else []) + ["compared"] * len(others)
    runs = enumerate(zip(roles, [*members, *others], strict=False), 1)
    with RunDirectory(
        path,
        stage,
        flags,
        inputs,
        files_of_stage({split: members[0].datasets[split] for split in SPLITS}, False, is_summary=True),
    ) as directory:
        # If the runs have moved or changed roles, the tables are written again.
        directory.note(members={f"{role} {number}": relative_path(run.path, path) for number, (role, run) in runs})
        yield Summary(directory, is_finished=not directory.begin(flags["overwrite_output_dir"]))
    trust = ["--trust_remote_code"] if any(run.flags.get("trust_remote_code") for run in members) else []
    print(SavedRun.open(path).lead)
    print(
        f"The report is {path / 'report.html'}, and {TABLES} beside it has all the "
        f"tables. Next, ask a question:\n  {next_command('answer', '--model', path, *trust, *EXAMPLE_QUESTION)}"
    )
