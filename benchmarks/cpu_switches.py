"""What the cheap dropout and keeping freed memory each save on a CPU, with the other left on.

    python -m benchmarks.cpu_switches DATA/robustqa/indomain_train/newsqa

The settings take turns, and each figure is the median of its runs. Run it on a quiet machine.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from utils.reporting.tables import markdown_table

from .processes import measure

SETTINGS = {"both on": [], "torch's dropout": ["--no_cheap_dropout"], "memory given back": ["--no_keep_freed_memory"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    stage = ["run_expert.py", "--model_name_or_path", flags.model, "--train_file", flags.questions.resolve()]
    stage += [
        "--do_train",
        "--max_train_samples",
        100,
        "--max_steps",
        flags.steps,
        "--save_strategy",
        "no",
        "--use_cpu",
    ]
    seconds: dict[str, list[float]] = {name: [] for name in SETTINGS}
    megabytes: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for name in [*SETTINGS] * flags.runs:
        with tempfile.TemporaryDirectory() as folder:
            megabytes[name].append(measure(*stage, *SETTINGS[name], "--output_dir", folder).megabytes)
            seconds[name].append(json.loads(Path(folder, "train_results.json").read_text())["train_runtime"])
    rows = [["setting", "seconds of training", "range", "saved by the default", "peak MB"]]
    for name, times in seconds.items():
        median = statistics.median(times)
        saved = 1 - statistics.median(seconds["both on"]) / median
        memory = statistics.median(megabytes[name])
        rows.append([name, f"{median:.1f}", f"{min(times):.1f} to {max(times):.1f}", f"{saved:.0%}", f"{memory:,.0f}"])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
