"""What run_ensemble.py costs beside one expert's inference, and with ten times the questions.

    python -m benchmarks.ensemble_scaling DATA/mrqa/SQuAD.jsonl.gz

One model's real logits, with a little noise added for each, stand for three experts. With --sample it reads only
that many questions, which are repeated to the file's size, and its time for the whole file is an estimate.
"""

import argparse
import itertools
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.files import write_json
from utils.reporting.tables import markdown_table
from utils.storage.logits import LOGITS_FILE, read_logits, write_logits

from .processes import growth, measure

NOISE = 0.3


def make_expert(original: Path, folder: Path, count: int, seed: int) -> Path:
    saved, random = read_logits(original / "predict/questions" / LOGITS_FILE), np.random.default_rng(seed)
    examples, rows = [], []
    for number, (example, row) in zip(
        range(count), itertools.cycle(zip(saved.questions.examples, saved.rows, strict=True))
    ):
        # Each repeat gets contexts of its own, as new questions would have.
        examples.append(replace(example, id=str(number), context=f"{example.context} {number // len(saved.rows)}"))
        rows.append(replace(row, logits=row.logits + NOISE * random.standard_normal(row.logits.shape, np.float32)))
    noisy = replace(
        saved, questions=replace(saved.questions, examples=examples), rows=rows, weights_fingerprint=str(seed)
    )
    write_logits(folder / "predict/questions" / LOGITS_FILE, noisy)
    write_json(
        folder / "run.json", json.loads((original / "run.json").read_text()) | {"weights_fingerprint": str(seed)}
    )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--sample", type=int)
    flags = parser.parse_args()
    count = len(read_questions(Source("questions", flags.questions))[0])
    read = min(flags.sample or count, count)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stage = [
            "run_expert.py",
            "--model_name_or_path",
            flags.model,
            "--test_file",
            f"questions={flags.questions.resolve()}",
        ]
        seconds = measure(*stage, "--max_predict_samples", read, "--output_dir", folder / "model").seconds
        if read < count:
            start = measure(*stage, "--max_predict_samples", 1, "--output_dir", folder / "start").seconds
            seconds = start + (seconds - start) * count / read
        costs = []
        for size in (count, 10 * count):
            experts = [make_expert(folder / "model", folder / f"{size}/{seed}", size, seed) for seed in range(3)]
            costs.append(measure("run_ensemble.py", "--experts", *experts, "--output_dir", folder / f"{size}/out"))
        page = (folder / f"{size}/out/report.html").stat().st_size
    header = ["process", f"{count:,} questions", f"{10 * count:,} questions", "time ratio", "memory ratio"]
    print(markdown_table([header, growth("run_ensemble.py", costs)]))
    how = "takes" if read == count else f"would take, going by {read:,} questions,"
    print(f"\nOne expert {how} {seconds:,.0f} s for {count:,}. The ensemble: {costs[0].seconds / seconds:.1%} of it.")
    print(f"The larger report.html has {page / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
