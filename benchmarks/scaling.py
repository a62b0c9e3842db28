"""How time and peak memory grow with ten times the input. Each figure is of one whole process with cold caches.

    python -m benchmarks.scaling --jobs questions context ensemble pages tables stack office index

Real questions and pages are repeated under new ids. Run it on a quiet machine.
"""

import argparse
import csv
import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import office_oxide
import openpyxl

from utils.data.formats import read_questions
from utils.data.records import read_records
from utils.data.sources import Source
from utils.files import write_json
from utils.pages.page_logits import PageLogits, read_page_logits
from utils.pages.reader_logits import write_shards
from utils.reporting.tables import markdown_table
from utils.storage.logits import LOGITS_FILE, read_logits, write_logits

from .processes import DATA, Cost, growth, measure, save_tiny_model

QUESTIONS, PAGES = DATA / "mrqa/SQuAD.jsonl.gz", DATA / "nq/train_pages.simplified.jsonl.gz"
MODEL = "distilbert/distilbert-base-cased-distilled-squad"
MESSAGE = (
    "From - Tue Jan  1 09:00:00 2030\nFrom: ada@example.org\nSubject: Gate {0}\n\n"
    + "The gate {0} is oiled by hand.\n" * 22
)
INDEX = "import sys; from utils import DocumentIndex; DocumentIndex(sys.argv[1])"
# These import no torch, whose fixed cost would flatter the ratios.
OPEN_PAGES = """import sys, pathlib, numpy
from utils.data.sources import Source
from utils.pages import cache, draws
pages = cache.open_pages(Source("pages", pathlib.Path(sys.argv[1])), None)
"""
DRAW = OPEN_PAGES + "draws.TrainingDraw(pages, numpy.ones(len(pages), dtype=int), False, None, seed=0).negatives(4)"
LAY_OUT = OPEN_PAGES + "list(map(draws.Selection().prepare, pages))"

Job = Callable[[Path, int], Iterator[tuple[str, Cost]]]
"""From a scratch folder, which both sizes share, and the size, 1 or 10, to the cost of each thing that it measures."""


def questions(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """SQuAD's dev set is read and scored, as JSON Lines and as CSV."""
    examples = read_questions(Source("squad", QUESTIONS))[0].examples
    rows = [
        {
            "id": f"{copy}-{each.id}",
            "question": each.question,
            "context": f"{each.context} {copy}",
            "answer": each.answers[0],
        }
        for copy, each in itertools.product(range(times), examples)
    ]
    write_json(answers := folder / "answers.json", {row["id"]: row["answer"] for row in rows})
    (folder / "gold.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with (folder / "gold.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    for name in ("gold.jsonl", "gold.csv"):
        yield f"10,507 questions in {name}", measure("run_ensemble.py", "--score", answers, "--gold", folder / name)


def context(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """One question is asked of SQuAD's paragraphs, joined."""
    text = "\n\n".join(dict.fromkeys(each.context for each in read_questions(Source("squad", QUESTIONS))[0].examples))
    (file := folder / "context.txt").write_text(text[: 40_000 * times], encoding="utf-8")
    yield (
        "40,000 characters",
        measure("run_answer.py", "--model", MODEL, "--question", "Who won?", "--context_file", file),
    )


def ensemble(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """One model's real logits, with a little noise added for each, stand for three experts."""
    data = ["--test_file", f"squad={QUESTIONS}", "--max_predict_samples", 300]
    measure("run_expert.py", "--model_name_or_path", MODEL, *data, "--output_dir", model := folder / "model")
    saved, experts = read_logits(model / "predict/squad" / LOGITS_FILE), [folder / f"{times}/{n}" for n in range(3)]
    numbered = list(zip(range(10_507 * times), itertools.cycle(zip(saved.questions.examples, saved.rows, strict=True))))
    examples = [replace(each, id=str(n), context=f"{each.context} {n // 300}") for n, (each, _) in numbered]
    for seed, expert in enumerate(experts):
        noise = np.random.default_rng(seed).standard_normal
        rows = [replace(row, logits=row.logits + 0.3 * noise(row.logits.shape, np.float32)) for _, (_, row) in numbered]
        noisy = replace(saved, questions=replace(saved.questions, examples=examples), rows=rows)
        write_logits(expert / "predict/squad" / LOGITS_FILE, noisy)
        shutil.copy(model / "run.json", expert)
    yield (
        "three experts on 10,507 questions",
        measure("run_ensemble.py", "--experts", *experts, "--output_dir", folder / f"{times}/out"),
    )


def pages(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """Pages are cached, and four epochs are drawn from them."""
    records = itertools.cycle([record for _, record in read_records(PAGES)])
    with (file := folder / "pages.jsonl").open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(next(records) | {"example_id": number}) + "\n" for number in range(2000 * times))
    yield "2,000 pages", measure("-c", DRAW, file)


def tables(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """A page that is one table is laid out. The table and each of its rows are candidates."""
    rows = ["<Tr> <Th> Year </Th> <Th> Winner </Th> </Tr>"]
    rows += [f"<Tr> <Td> {number} </Td> <Td> Mira </Td> </Tr>" for number in range(5000 * times)]
    places = [(0, 8 * len(rows) + 2), *((1 + 8 * row, 9 + 8 * row) for row in range(len(rows)))]
    record = {"example_id": 1, "question_text": "who won", "document_text": " ".join(["<Table>", *rows, "</Table>"])}
    candidates = [{"start_token": start, "end_token": end, "top_level": not start} for start, end in places]
    write_json(file := folder / "table.json", record | {"long_answer_candidates": candidates}, indent=None)
    yield "a page's table of 5,000 rows", measure("-c", LAY_OUT, file)


def stack(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """A stack is compared with three runs on whole pages. A random model reads them, since only sizes matter."""
    if not (model := folder / "model").exists():
        save_tiny_model(model)
        stage = ["run_expert.py", "--model_name_or_path", model, "--validation_file", f"pages={PAGES}", "--do_eval"]
        measure(*stage, "--top_level_only", "--output_dir", folder / "ranker")
        measure(*stage, "--candidates_from", folder / "ranker", "--top_k", 4, "--output_dir", folder / "reader")
        stage += ["--do_train", "--train_file", PAGES, "--max_steps", 1, "--eval_strategy", "no"]
        measure(*stage, "--page_input", "whole", "--output_dir", folder / "whole")
    reader, whole = (_repeat_run(folder / run, 100 * times, folder / f"{times}/{run}") for run in ("reader", "whole"))
    compared = ["--compare", whole, *(shutil.copytree(whole, f"{whole}_{number}") for number in (2, 3))]
    yield (
        "a stack on 100 pages",
        measure("run_quesbelm.py", "--readers", reader, *compared, "--output_dir", folder / f"{times}/out"),
    )


def _repeat_run(original: Path, count: int, copy: Path) -> Path:
    shutil.copytree(original, copy)
    saved = read_page_logits(original / "eval/pages", read_logits(original / "eval/pages" / LOGITS_FILE))
    times = range(count // len(saved.pages))
    shards = (PageLogits([replace(page, id=f"{n}{page.id}") for page in saved.pages], saved.logits) for n in times)
    write_shards(copy / "eval/pages", shards, saved.logits.weights_fingerprint)
    return copy


def office(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """Slides, a spreadsheet and a mailbox are indexed."""
    slides, book = office_oxide.PptxWriter(), openpyxl.Workbook(write_only=True)
    for number in range(500 * times):
        slides.set_slide_title(slides.add_slide(), f"Gate {number}")
        slides.add_slide_text(number, f"The gate number {number} is oiled by hand. " * 10)
    slides.save(folder / "talk.pptx")
    sheet = book.create_sheet()
    for number in range(10_000 * times):
        sheet.append([f"Gate {number}", number, "oiled by hand"])
    book.save(folder / "list.xlsx")
    (folder / "Inbox").write_text("".join(MESSAGE.format(number) for number in range(2000 * times)))
    yield "500 slides", measure("-c", INDEX, folder / "talk.pptx")
    yield "10,000 rows of a sheet", measure("-c", INDEX, folder / "list.xlsx")
    yield "2,000 messages", measure("-c", INDEX, folder / "Inbox")


def refusals(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """A spreadsheet and a mailbox that are past their limits stand beside a note."""
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for number in range(130_000 if times == 1 else 200_000):
        sheet.append([f"Gate {number}", *range(7)])
    book.save(folder / "export.xlsx")
    (folder / "Inbox").write_text(MESSAGE * (120_000 if times == 1 else 600_000))
    (folder / "note.txt").write_text("The gate is oiled by hand.")
    index = "import sys, utils; utils.DocumentIndex(sys.argv[1:])"
    for name in ("export.xlsx", "Inbox"):
        yield f"refusing {name}", measure("-c", index, folder / name, folder / "note.txt")


def index(folder: Path, times: int) -> Iterator[tuple[str, Cost]]:
    """Every tenth of the AWS guides' pages, by size, or all of them."""
    shutil.unpack_archive(DATA / "documents/aws.tar.xz", pages := folder / str(times))
    for number, path in enumerate(sorted(pages.rglob("*.md"), key=lambda path: path.stat().st_size)):
        if times == 1 and number % 10 != 5:
            path.unlink()
    yield "276 Markdown pages", measure("-c", INDEX, pages)


JOBS: dict[str, Job] = {
    job.__name__: job for job in (questions, context, ensemble, pages, tables, stack, office, refusals, index)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    rows = [["input", "as it is", "ten times", "time ratio", "memory ratio"]]
    for name in parser.parse_args().jobs:
        with tempfile.TemporaryDirectory() as folder:
            small, large = (dict(JOBS[name](Path(folder), times)) for times in (1, 10))
        rows += [growth(label, [small[label], large[label]]) for label in small]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
