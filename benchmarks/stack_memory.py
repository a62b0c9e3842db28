"""How the memory of run_quesbelm.py grows with the pages, when three runs on whole pages are compared with a stack.

    python -m benchmarks.stack_memory DATA/nq/train_pages.simplified.jsonl.gz

A tiny random model reads the pages once, since what it says changes no size. Its saved files are then repeated under
new ids.
"""

import argparse
import itertools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from transformers import AutoTokenizer, BertConfig, BertForQuestionAnswering

from utils.pages.page_logits import PageLogits, read_page_logits
from utils.pages.streams import write_shards
from utils.reporting.tables import markdown_table
from utils.storage.logits import LOGITS_FILE, read_logits

from .processes import measure

DATASET = "eval/pages"


def save_tiny_model(folder: Path) -> None:
    """BERT's tokenizer, and one narrow layer of random weights."""
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    config = BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    tokenizer.save_pretrained(folder)
    BertForQuestionAnswering(config).save_pretrained(folder)


def save_runs(pages: Path, folder: Path) -> None:
    """A `ranker`, a `reader` of its top 4, and a model of `whole` pages with the paper's windows."""
    save_tiny_model(folder / "model")
    stage = [
        "run_expert.py",
        "--model_name_or_path",
        folder / "model",
        "--validation_file",
        f"pages={pages}",
        "--do_eval",
    ]
    measure(*stage, "--top_level_only", "--output_dir", folder / "ranker")
    measure(*stage, "--candidates_from", folder / "ranker", "--top_k", 4, "--output_dir", folder / "reader")
    trained = ["--do_train", "--train_file", pages, "--max_steps", 1, "--eval_strategy", "no", "--save_strategy", "no"]
    windows = ["--page_input", "whole", "--max_seq_length", 512, "--doc_stride", 368]
    measure(*stage, *trained, *windows, "--output_dir", folder / "whole")


def repeat_run(original: Path, count: int, folder: Path) -> Path:
    """A copy of a run that has read `count` pages."""
    shutil.copytree(original, folder)
    saved = read_page_logits(original / DATASET, read_logits(original / DATASET / LOGITS_FILE))
    examples = iter(saved.logits.questions.examples)
    by_page = [(page, rows, list(itertools.islice(examples, len(rows)))) for page, rows in saved.by_page()]
    drawn = list(itertools.islice(itertools.cycle(by_page), count))
    questions = replace(saved.logits.questions, examples=[example for _, _, own in drawn for example in own])
    logits = replace(saved.logits, questions=questions, rows=[row for _, rows, _ in drawn for row in rows])
    pages = [replace(page, id=str(number)) for number, (page, _, _) in enumerate(drawn)]
    write_shards(folder / DATASET, [PageLogits(pages, logits)], questions.fingerprint, logits.weights_fingerprint)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 1000])
    arguments = parser.parse_args()
    costs = []
    with tempfile.TemporaryDirectory() as name:
        save_runs(arguments.pages.resolve(), Path(name))
        for size in arguments.sizes:
            folder = Path(name, str(size))
            reader, whole = (repeat_run(Path(name, run), size, folder / run) for run in ("reader", "whole"))
            compared = [whole, *(shutil.copytree(whole, folder / f"whole_{number}") for number in (2, 3))]
            rows = ["--readers", reader, "--compare", *compared]
            costs.append(measure("run_quesbelm.py", *rows, "--output_dir", folder / "stack"))
    added = (costs[1].megabytes - costs[0].megabytes) / (arguments.sizes[1] - arguments.sizes[0])
    header = [*(f"{size:,} pages" for size in arguments.sizes), "MB for each further page"]
    print(markdown_table([header, [*map(str, costs), f"{added:.2f}"]]))


if __name__ == "__main__":
    main()
