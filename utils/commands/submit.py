"""`run_answer.py --output_dir`: from a stack and a file of pages to the official predictions and Kaggle's file."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ..data.examples import digest
from ..data.fields import Located
from ..data.formats import is_page
from ..data.records import read_records, source_fingerprint
from ..errors import InputError
from ..files import write_json
from ..pages.answered_pages import write_kaggle_file
from ..pages.formats import parse_page, parse_prediction
from ..pages.stack import Stack
from ..serving.reader import Reader
from ..storage.run_directory import RunDirectory, refuse_other_stage
from .answer import RunAnswerArguments, answer_lines

STAGE, FILES = "run_answer.py", ["predictions.json", "submission.csv"]


def submit_pages(arguments: RunAnswerArguments) -> str:
    """Answer every page of --input_file into --output_dir. Returns a line that says where the files are."""
    file, folder = Path(str(arguments.input_file)).expanduser(), Path(str(arguments.output_dir)).expanduser()
    refuse_other_stage(folder, STAGE)
    reader = arguments.load()
    if not isinstance(reader.combiner, Stack):
        raise InputError("--output_dir needs a QuesBELM stack or reader. Without it the answers are printed.")
    thresholds = reader.combiner.thresholds
    if arguments.handle_impossible_answer is False:
        thresholds = dict.fromkeys(thresholds, 0.0)
    inputs = {"model": digest([reader.fingerprint, thresholds]), "pages": source_fingerprint(file)}
    flags = {name: getattr(arguments, name) for name in ("max_answer_length", "precision", "encoding")}

    with RunDirectory(folder, STAGE, flags, inputs, FILES, reads=[file]) as directory:
        if directory.begin(arguments.overwrite_output_dir):
            records = partial(read_records, file, encoding=arguments.encoding)
            located = tqdm(records(), total=_count_pages(reader, records(), file), unit="page")
            predictions = [json.loads(line)["prediction"] for line in answer_lines(reader, located, arguments)]
            write_json(directory.work / "predictions.json", {"predictions": predictions}, indent=None)
            write_kaggle_file(directory.work, [parse_prediction(each, STAGE) for each in predictions], thresholds)
            directory.finish()
    return f"{folder} has predictions.json for the official scorer, and submission.csv for Kaggle."


def _count_pages(reader: Reader, records: Iterable[Located], file: Path) -> int:
    """Check every page, so that a bad one stops the command before its long work."""
    ids = set()
    for location, record in records:
        if not is_page(record):
            raise InputError(f"{location}: --output_dir is for Natural Questions pages, and this is not one.")
        page = parse_page(record, location)
        reader.check_question(page.question, location)
        if page.id in ids:
            raise InputError(f"{location}: the id {page.id} is used twice. A leaderboard takes one answer for each.")
        ids.add(page.id)
    if not ids:
        raise InputError(f"{file} holds no pages.")
    return len(ids)
