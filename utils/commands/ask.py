"""Ask your documents: get the passages that answer a question, with the sentences and any short answer marked.

    qa-experts ask --documents manuals/ --question "How often is the pump oiled?"

Or ask a file of questions, which needs no contexts and may be a spreadsheet. Each gets a line of JSON:

    qa-experts ask --documents manuals/ --input_file questions.csv

If the file has answers, score the search, see where it fails, and get a file to tune the reader on:

    qa-experts ask --documents manuals/ --input_file questions.csv --output_dir runs/scored
"""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..command_line import Parser, build, next_command
from ..data.examples import digest
from ..data.formats import LayoutArguments
from ..documents.asking import Search
from ..documents.cascade import as_passages
from ..documents.document_index import DocumentIndex, as_paths
from ..documents.evaluation import (
    Asked,
    SearchOutcome,
    is_stated,
    read_asked,
    search_scores,
    training_records,
    with_documents,
)
from ..errors import InputError, check_range, counted
from ..files import write_json, write_text
from ..models.model_flags import DEFAULT_READER
from ..serving.reader import Reader
from ..serving.requests import AnswerOptions
from ..storage.run_directory import RunDirectory, refuse_other_stage
from ..storage.run_files import weight_files
from ..text.file_kinds import SUFFIXES, suffix_of
from .reader_flags import ReaderArguments
from .terminal import show_passages

FILES = ["predict_results.json", "report.html", "train.jsonl"]


@dataclass(frozen=True)
class AskArguments(ReaderArguments, LayoutArguments):
    """The flags of `ask`."""

    question: str | None = field(default=None, metadata={"help": "One question."})
    input_file: str | None = field(default=None, metadata={"help": "A file of questions, in any data format."})
    output_dir: str | None = field(default=None, metadata={"help": "Score --input_file, and write the report here."})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier report."})
    top_k: int = field(default=3, metadata={"help": "How many passages to give."})
    json: bool = field(default=False, metadata={"help": "Print the passages for --question as JSON."})
    max_answer_length: int | None = field(default=None, metadata={"help": "Longest short answer, in tokens."})
    handle_impossible_answer: bool = field(  # type: ignore[assignment]  # A switch that is None until it is given.
        default=None, metadata={"help": "With false, every passage gets a short answer, however poor."}
    )

    def __post_init__(self) -> None:
        if not self.documents or (self.question is None) == (self.input_file is None):
            raise InputError('Give --documents FOLDER, and either --question "..." or --input_file FILE.')
        if self.question is not None and not self.question.strip():
            raise InputError("--question is blank.")
        if self.output_dir and not self.input_file:
            raise InputError("--output_dir is for scoring the questions and answers of an --input_file.")
        check_range(self, "top_k", "max_answer_length", least=1)
        ReaderArguments.__post_init__(self)

    @property
    def options(self) -> AnswerOptions:
        """How each question is answered."""
        return AnswerOptions(self.top_k, self.max_answer_length, self.handle_impossible_answer, self.max_windows)


def main(argv: Sequence[str] | None = None) -> None:
    """Answer one question or a file of them, or score such a file."""
    args = _without_the_questions(build(AskArguments, Parser(__doc__, [AskArguments]).given_flags(argv)))
    sources = args.resolve([args.input_file]) if args.input_file else []
    questions = [asked for source in sources for asked in read_asked(source, args)]
    if args.output_dir and all(asked.answers is None for asked in questions):
        raise InputError(f"{args.input_file} has no answers to score against. Add a column named answer.")
    reader = args.load()
    for asked in questions:
        reader.check_question(asked.question, f"{args.input_file}, question {asked.id}")
    search, index = Search(reader), args.index(reader)

    if args.question is not None:
        passages = search.passages(args.question, index, args.options)
        print(json.dumps(passages) if args.json else show_passages(passages))
    elif args.output_dir:
        score(args, [asked for asked in questions if asked.answers is not None], reader, index)
    else:
        for asked in tqdm(questions, unit="question", delay=2, mininterval=1, leave=False):
            print(
                json.dumps({"id": asked.id, "answers": search.passages(asked.question, index, args.options)}),
                flush=True,
            )


def _without_the_questions(args: AskArguments) -> AskArguments:
    """A spreadsheet of questions inside a searched folder holds the answers, and must not be searched."""
    files = [Path(str(source.location)).resolve() for source in args.resolve(filter(None, [args.input_file]))]
    folders = [path.resolve() for path in as_paths(args.documents)]
    inside = [file for file in files if suffix_of(file.name) in SUFFIXES and any(map(file.is_relative_to, folders))]
    return replace(args, exclude=[*args.exclude, *map(str, inside)])


def score(args: AskArguments, questions: Sequence[Asked], reader: Reader, index: DocumentIndex) -> None:
    """Write the scores, the report and the training file to --output_dir, and print the scores."""
    from ..documents.search_report import search_tables, write_search_report
    from ..reporting.tables import markdown

    folder = Path(str(args.output_dir)).expanduser()
    refuse_other_stage(folder, "ask")
    located = with_documents(questions, index)
    ranker = reader.ranker()
    inputs = {"model": reader.fingerprint, "ranker": ranker.fingerprint if ranker else ""}
    inputs |= {
        "questions": digest(asked[:5] for asked in questions),
        "documents": digest(index[name].text for name in index),
    }
    flags = {
        name: getattr(args, name)
        for name in ("top_k", "max_windows", "handle_impossible_answer", "reranker", "precision")
    }
    flags["max_answer_len"] = args.max_answer_length
    with RunDirectory(folder, "ask", flags, inputs, FILES, reads=[Path(str(args.input_file))]) as directory:
        if not directory.begin(args.overwrite_output_dir):
            return
        progress = tqdm(located, unit="question", delay=2, mininterval=1, leave=False)
        outcomes = [_outcome(asked, reader, index, args.options) for asked in progress]
        trained_on = frozenset(key for member in reader.combiner.members for key in member.lineage.trained.sketches)
        results, records = search_scores(outcomes, args.top_k, trained_on), list(training_records(outcomes, index))
        tables = search_tables(results, args.top_k)
        write_json(directory.work / "predict_results.json", results)
        write_search_report(directory.work / "report.html", tables, outcomes, index)
        write_text(directory.work / "train.jsonl", "".join(json.dumps(record) + "\n" for record in records))
        directory.finish()
    print(f"{markdown(tables)}\n{folder / 'report.html'} shows each question. {_tuning_advice(args, folder, records)}")


def _outcome(asked: Asked, reader: Reader, index: DocumentIndex, options: AnswerOptions) -> SearchOutcome:
    search = Search(reader)
    retrieved, hits = search.cascade(asked.question, index, options)
    shown = search.marked(asked.question, index, hits, options.top_k)
    by_bm25 = Search(reader, uses_ranker=False).passages(asked.question, index, options)
    read = [hit.passage for hit in shown]
    read += [hit.passage for hit in hits if hit.passage not in read]
    return SearchOutcome(asked, retrieved, read, as_passages(shown), by_bm25, is_stated(asked, index))


def _tuning_advice(args: AskArguments, folder: Path, records: Sequence[dict[str, Any]]) -> str:
    positives = sum(not record["is_impossible"] for record in records)
    if not positives:
        return "No answer stands word for word in a passage, so train.jsonl has nothing to tune the reader on."
    is_checkpoint = not Path(args.model).exists() or weight_files(Path(args.model))
    names = (Path(f"{folder}_reader{f'_{number}' if number > 1 else ''}") for number in itertools.count(1))
    output = next(name for name in names if not name.exists())
    words: list[object] = ["--model_name_or_path", args.model if is_checkpoint else DEFAULT_READER]
    words += ["--trust_remote_code"] if args.trust_remote_code else []
    words += ["--model_revision", args.revision] if args.revision and is_checkpoint else []
    words += ["--train_file", folder / "train.jsonl", "--do_train", "--num_train_epochs", 2, "--learning_rate", "1e-5"]
    return (
        f"train.jsonl has {counted(positives, 'answers')} that stand word for word in a passage.\n"
        "Next, tune the reader. Then give its folder to --model, and score it on other questions:\n"
        f"  {next_command('expert', *words, '--output_dir', output)}"
    )
