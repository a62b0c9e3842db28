"""Training and inference beside a plain `Trainer`, on the same questions, model, windows and batch size.

    make benchmark FLAGS="--train_questions 100 --test_questions 128"

Each figure is of one whole process with cold caches. Run it on a quiet machine.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

from utils.data.examples import QuestionSet, draw_questions
from utils.data.formats import read_questions
from utils.data.sources import resolve_sources
from utils.models.checkpoints import load_checkpoint
from utils.models.hardware import native_precision, on_cpu
from utils.models.loaded_runs import FLOAT_TYPES
from utils.models.model_flags import ModelArguments, WindowArguments
from utils.models.window_tables import windows_in_memory
from utils.models.windows import Windower
from utils.reporting.tables import markdown_table

from .processes import DATA, Cost, measure, write_questions

BATCH = 16


def matrix_product_peak(precision: str, device: str) -> float:
    """Operations a second, in the best of several products of an encoder's size."""
    dtype = FLOAT_TYPES.get(precision, torch.float32)
    tokens = 4096 if device == "cpu" else 2**18  # A GPU would finish the smaller in the time it takes to ask.
    left, right = (torch.randn(rows, 768, dtype=dtype, device=device) for rows in (tokens, 3072))
    seconds = []
    for _ in range(10):
        began = time.perf_counter()
        (left @ right.T)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * left.numel() * len(right) / min(seconds)


def forward_operations(model: str, questions: QuestionSet) -> tuple[int, float]:
    """The windows, and the multiplications and additions that reading them needs without any padding."""
    checkpoint = load_checkpoint(ModelArguments(model), WindowArguments.max_seq_length, trains=False)
    lengths = windows_in_memory(questions, Windower(checkpoint.tokenizer, WindowArguments())).column("length") * 1.0
    config, parts = checkpoint.model.config, checkpoint.model.modules()
    weights = sum(part.weight.numel() for part in parts if isinstance(part, torch.nn.Linear))
    attention = 4 * config.num_hidden_layers * config.hidden_size
    return len(lengths), float((2 * weights * lengths + attention * lengths**2).sum())


def sample(folder: Path, count: int) -> QuestionSet:
    """`count` questions of each dataset."""
    drawn = [draw_questions(read_questions(source)[0], count, seed=0) for source in resolve_sources([str(folder)])]
    return QuestionSet("sample", [e for each in drawn for e in each.examples])


def run_job(job: str, model: str, questions: QuestionSet, precisions: list[str], peak: float) -> str:
    windows, operations = forward_operations(model, questions)
    operations *= 3 if job == "train" else 1  # The backward pass is twice the forward one.
    costs: dict[str, Cost] = {}
    scores: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        file = write_questions(Path(folder, "questions.jsonl"), questions.examples)
        ours: list[object] = [
            "run_multidataset.py",
            "--train_file",
            file,
            "--num_train_epochs",
            1,
            "--save_strategy",
            "no",
        ]
        ours = ours if job == "train" else ["run_expert.py", "--test_file", file, "--handle_impossible_answer", "false"]
        ours += ["--model_name_or_path", model, "--per_device_train_batch_size", BATCH]
        ours += ["--per_device_eval_batch_size", BATCH]
        for name in ["default", "tuned", *precisions]:
            out = Path(folder, name)
            if name in precisions:
                costs[name] = measure(*ours, "--precision", name, "--output_dir", out)
            else:
                costs[name] = measure("-m", "benchmarks.stock_trainer", job, name, model, file, out, BATCH)
            if job == "predict":
                scores[name] = f"{json.loads((out / 'predict_results.json').read_text())['predict_f1']:.2f}"
    rows = [[job, "seconds", "peak MB", "against default", "against tuned", "share of peak", "F1"]]
    for name, cost in costs.items():
        label = f"ours, {name}" if name in precisions else f"Trainer, {name}"
        ratios = (f"{costs[form].seconds / cost.seconds:.2f}" for form in ("default", "tuned"))
        share = f"{operations / cost.seconds / peak:.0%}"
        rows.append([label, f"{cost.seconds:.1f}", f"{cost.megabytes:,.0f}", *ratios, share, scores.get(name, "")])
    table = markdown_table([row if scores else row[:-1] for row in rows])
    return f"{len(questions):,} questions in {windows:,} windows:\n\n{table}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA / "robustqa", help="The course's datasets/ folder.")
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--train_questions", type=int, default=100, help="From each in-domain training set.")
    parser.add_argument("--test_questions", type=int, default=128, help="From each dataset of --test_folder.")
    parser.add_argument("--test_folder", default="oodomain_val", help="In --data. A GPU needs a larger one.")
    parser.add_argument("--jobs", nargs="+", choices=["train", "predict"], default=["train", "predict"])
    flags = parser.parse_args()
    for folder in ("indomain_train", flags.test_folder):
        if not (flags.data / folder).is_dir():
            parser.error(f"{flags.data / folder} is missing. Give the course's data with --data.")
    cpu = on_cpu(False)
    precision = native_precision(cpu)
    peak = matrix_product_peak(precision, "cpu" if cpu else str(torch.accelerator.current_accelerator()))
    where = f"with {torch.get_num_threads()} threads" if cpu else "on the GPU"
    print(f"A bare {precision} matrix product reaches {peak / 1e9:,.0f} GFLOPS {where}.\n", flush=True)
    if "train" in flags.jobs:
        questions = sample(flags.data / "indomain_train", flags.train_questions)
        print(run_job("train", flags.model, questions, ["auto"], peak), flush=True)
    if "predict" in flags.jobs:
        questions = sample(flags.data / flags.test_folder, flags.test_questions)
        print(run_job("predict", flags.model, questions, ["auto", *["int8"] * cpu], peak))


if __name__ == "__main__":
    main()
