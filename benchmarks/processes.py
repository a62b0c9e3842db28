"""Time whole processes, and write the files that they read."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from utils.data.examples import Example

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("QA_EXPERTS_DATA", ROOT / "../shared/data"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # Peak resident memory.

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


# A process's peak memory starts at its parent's, so a small parent stands between the benchmark and what it measures.
PARENT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure(*words: object) -> Cost:
    """Run Python with these words, and with empty caches of windows and pages."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", PARENT, sys.executable, *map(str, words)]
        began = time.monotonic()
        peak = subprocess.check_output(command, env=os.environ | {"HF_DATASETS_CACHE": cache}, cwd=ROOT)
        return Cost(time.monotonic() - began, int(peak) / (2**20 if sys.platform == "darwin" else 2**10))


def growth(name: str, costs: Sequence[Cost]) -> list[str]:
    """A table's row for a small and a large input."""
    return [name, *map(str, costs), *(f"{large / small:.2f}" for small, large in zip(*costs, strict=True))]


def write_questions(path: Path, examples: Iterable[Example]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for number, example in enumerate(examples):
            located = [{"text": example.context[start:end], "answer_start": start} for start, end in example.spans[:1]]
            answers = located + [{"text": text} for text in example.answers if text not in [a["text"] for a in located]]
            record = {"id": number, "question": example.question, "context": example.context, "answers": answers}
            file.write(json.dumps(record) + "\n")
    return path


def save_tiny_model(folder: Path) -> None:
    """BERT's tokenizer, and one narrow layer of random weights."""
    from transformers import AutoTokenizer, BertConfig, BertForQuestionAnswering

    AutoTokenizer.from_pretrained("google-bert/bert-base-uncased").save_pretrained(folder)
    config = BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    BertForQuestionAnswering(config).save_pretrained(folder)
