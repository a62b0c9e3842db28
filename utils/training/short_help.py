"""--help for the `Trainer` stages: the flags that most runs need, shown before torch is imported."""

import ast
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import run_script

# A test holds these flags, and DEFAULTS, to those of the parser.
SHARED = {
    "Model and data": {
        "model_name_or_path": "A checkpoint directory, or a model on the Hub.",
        "train_file": "Files or folders, as [NAME=]PATH or hf:ID:SPLIT. Each file is a dataset.",
        "validation_file": "The same. The best checkpoint is chosen on these.",
        "validation_split": "In place of those, hold out this share of the training contexts.",
        "test_file": "The same. These only receive the result.",
        "columns": "Your names for the columns, as in question=query context=text.",
        "output_dir": "Where the model, logits and scores go. A stopped run goes on there.",
    },
    "What to do": {
        "do_train": "Train.",
        "do_eval": "Score the validation files, and save their logits.",
        "do_predict": "The same for the test files.",
        "dry_run": "Check the flags, data and model, and write nothing.",
        "overwrite_output_dir": "Replace an earlier run.",
    },
    "Training": {
        "learning_rate": "The highest rate, from which it falls to 0.",
        "per_device_train_batch_size": "Windows in a step.",
        "num_train_epochs": "How long to train.",
        "max_steps": "The same, in steps.",
        "freeze_layers": "Do not train the embeddings and this many layers, which is faster.",
        "seed": "Of the order, of dropout and of a new head.",
    },
    "Reading": {
        "max_seq_length": "Tokens in a window, question included.",
        "doc_stride": "Tokens that neighbouring windows share.",
        "max_answer_length": "The longest answer, in tokens.",
        "max_windows": "Outside training, read only this many windows of a context.",
        "precision": "auto, fp32, bf16, fp16 or int8.",
    },
}
OWN = {
    "run_multidataset.py": {"sampling": "How the datasets share a batch: uniform, proportional or temperature."},
    "run_expert.py": {
        "lora_rank": "Train and store only an adapter.",
        "average_with": "Checkpoints whose weights are averaged with the model's.",
        "candidates_from": "For pages: a ranker's run, which chooses the candidates to read.",
        "top_k": "For pages: how many of them.",
    },
    "run_distill.py": {
        "teacher": "A run, the output of run_ensemble.py, or a model on the Hub.",
        "gold_weight": "The gold answer's share of the target, where there is one.",
    },
}
DEFAULTS = {"seed": 42, "max_seq_length": 384, "doc_stride": 128, "max_answer_length": 30, "precision": "auto"}
COLUMN, WIDTH = 26, 100


def short_help(script: Path) -> str:
    """The script's docstring and its main flags. Its source is only parsed, since importing it would take seconds."""
    source = ast.parse(script.read_bytes())
    defaults = DEFAULTS | _own_defaults(source)
    lines = [f"usage: {Path(sys.argv[0]).name} [FLAGS.json | FLAGS.yaml] [--flag VALUE ...]", ""]
    lines.append(ast.get_docstring(source) or "")
    for title, flags in (SHARED | {"This stage": OWN[script.name]}).items():
        lines += ["", f"{title}:"]
        for name, text in flags.items():
            default = f" (default: {defaults[name]})" if name in defaults else ""
            lines += textwrap.wrap(f"  --{name} ".ljust(COLUMN) + text + default, WIDTH, subsequent_indent=" " * COLUMN)
    return "\n".join([*lines, "", "--help_all has every flag, with those of transformers' TrainingArguments."])


def _own_defaults(source: ast.Module) -> dict[str, Any]:
    """The first dict that the script assigns to a name, such as PAPER."""
    dicts = (node.value for node in source.body if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict))
    return ast.literal_eval(next(dicts))


def exit_if_help(script: str | Path, argv: Sequence[str] | None = None) -> None:
    """If --help is among the flags, show it and exit."""
    if {"-h", "--help"} & set(sys.argv[1:] if argv is None else argv):
        run_script(lambda: print(short_help(Path(script))))
        sys.exit(0)
