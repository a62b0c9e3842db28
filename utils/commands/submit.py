"""`run_answer.py --output_dir`: from a stack and a file of pages to the official predictions and Kaggle's file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ..data.examples import digest
from ..data.formats import is_page
from ..data.records import read_records, source_fingerprint
from ..errors import InputError
from ..files import write_json
from ..pages.answered_pages import write_kaggle_file
from ..pages.formats import parse_page, parse_prediction
from ..pages.page import Page
from ..storage.run_directory import RunDirectory, read_record
from .answer import AskingArguments

if TYPE_CHECKING:
    from ..serving.reader import Reader

STAGE, FILES = "run_answer.py", ["predictions.json", "submission.csv"]


def submit_pages(arguments: AskingArguments) -> str:
    """Answer every page of --input_file into --output_dir. Returns a line that says where the files are."""
    file, folder = Path(str(arguments.input_file)).expanduser(), Path(str(arguments.output_dir)).expanduser()
    if (stage := read_record(folder).get("stage", STAGE)) != STAGE:
        raise InputError(f"{folder} holds a run of {stage}, which this would spoil. Choose another --output_dir.")
    reader = arguments.load()
    if not reader.reads_pages:
        raise InputError("--output_dir needs a QuesBELM stack or reader. Without it the answers are printed.")
    thresholds = reader.combiner.thresholds
    if arguments.handle_impossible_answer is False:
        thresholds = dict.fromkeys(thresholds, 0.0)
    inputs = {"model": digest([reader.fingerprint, thresholds]), "pages": source_fingerprint(file)}
    flags = {name: getattr(arguments, name) for name in ("max_answer_length", "precision", "encoding")}

    with RunDirectory(folder, STAGE, flags, inputs, FILES, reads=[file]) as directory:
        if directory.begin(arguments.overwrite_output_dir):
            count = sum(
                1 for _ in _pages(reader, file, arguments.encoding)
            )  # A bad page stops it before the long work.
            pages = tqdm(_pages(reader, file, arguments.encoding), total=count, unit="page")
            ranked = reader.answer(pages, max_answer_len=arguments.max_answer_length)
            predictions = [best["prediction"] for best, *_ in ranked]
            write_json(directory.work / "predictions.json", {"predictions": predictions}, indent=None)
            write_kaggle_file(directory.work, [parse_prediction(each, STAGE) for each in predictions], thresholds)
            directory.finish()
    return f"{folder} has predictions.json for the official scorer, and submission.csv for Kaggle."


def _pages(reader: "Reader", file: Path, encoding: str | None) -> Iterator[Page]:
    """The file's pages, checked, one at a time."""
    ids = set()
    for location, record in read_records(file, encoding=encoding):
        if not is_page(record):
            raise InputError(f"{location}: --output_dir is for Natural Questions pages, and this is not one.")
        page = parse_page(record, location)
        reader.check_question(page.question, location)
        if page.id in ids:
            raise InputError(f"{location}: the id {page.id} is used twice. A leaderboard takes one answer for each.")
        ids.add(page.id)
        yield page
    if not ids:
        raise InputError(f"{file} holds no pages.")
