"""The baseline: question answering with a plain `Trainer`, written as the transformers example does it.

`default` is fp32, padded to the maximum length. `tuned` takes the hardware's bf16 or fp16, pads to the batch, and
groups by length. Only the file reader and the scorer are this project's.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import (
    AutoModelForQuestionAnswering,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

from utils.data.examples import QuestionSet
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.models.hardware import native_precision, on_cpu
from utils.postprocess.metrics import squad_v1

LENGTH, OVERLAP, LONGEST_ANSWER, TOP_LOGITS = 384, 128, 30, 20


def cut_windows(questions: QuestionSet, tokenizer: Any, padded: bool) -> list[dict[str, Any]]:
    encoded = tokenizer(
        [example.question for example in questions.examples],
        [example.context for example in questions.examples],
        truncation="only_second",
        max_length=LENGTH,
        stride=OVERLAP,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        padding="max_length" if padded else False,
    )
    windows = []
    for row, number in enumerate(encoded["overflow_to_sample_mapping"]):
        pairs = zip(encoded["offset_mapping"][row], encoded.sequence_ids(row), strict=True)
        offsets = {position: span for position, (span, part) in enumerate(pairs) if part == 1}
        start, end = next(iter(questions.examples[number].spans), (-1, -1))
        starts = [position for position, span in offsets.items() if span[0] <= start < span[1]]
        ends = [position for position, span in offsets.items() if span[0] < end <= span[1]]
        labels = (starts[0], ends[-1]) if starts and ends else (0, 0)
        inputs = {name: encoded[name][row] for name in tokenizer.model_input_names}
        windows.append({"number": number, "offsets": offsets, "inputs": inputs, "labels": labels})
    return windows


def decode(questions: QuestionSet, windows: list[dict[str, Any]], starts: np.ndarray, ends: np.ndarray) -> list[str]:
    found: dict[int, list[tuple[float, str]]] = defaultdict(list)
    for window, start_logits, end_logits in zip(windows, starts, ends, strict=True):
        offsets, context = window["offsets"], questions.examples[window["number"]].context
        found[window["number"]] += [
            (start_logits[i] + end_logits[j], context[offsets[i][0] : offsets[j][1]])
            for i in np.argsort(-start_logits)[:TOP_LOGITS].tolist()
            for j in np.argsort(-end_logits)[:TOP_LOGITS].tolist()
            if i in offsets and j in offsets and 0 <= j - i < LONGEST_ANSWER
        ]
    return [max(found[number], default=(0, ""))[1] for number in range(len(questions))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "predict"])
    parser.add_argument("form", choices=["default", "tuned"])
    for name in ("model", "file", "output_dir"):
        parser.add_argument(name)
    parser.add_argument("batch", type=int)
    flags = parser.parse_args()
    tuned, trains, cpu = flags.form == "tuned", flags.job == "train", on_cpu(False)
    precision = native_precision(cpu) if tuned else "fp32"

    questions = read_questions(Source("questions", Path(flags.file)))[0]
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    windows = cut_windows(questions, tokenizer, padded=not tuned)
    if tuned and not trains:
        windows.sort(key=lambda window: -len(window["inputs"]["input_ids"]))
    labels = ("start_positions", "end_positions") if trains else ()
    rows = Dataset.from_list([each["inputs"] | dict(zip(labels, each["labels"], strict=False)) for each in windows])
    arguments = TrainingArguments(
        flags.output_dir,
        use_cpu=cpu,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        per_device_train_batch_size=flags.batch,
        per_device_eval_batch_size=flags.batch,
        learning_rate=3e-5,
        num_train_epochs=1,
        train_sampling_strategy="group_by_length" if tuned and trains else "random",
        save_strategy="no",
    )
    model = AutoModelForQuestionAnswering.from_pretrained(flags.model)
    trainer = Trainer(model, arguments, DataCollatorWithPadding(tokenizer), train_dataset=rows if trains else None)
    if trains:
        trainer.train()
        trainer.save_model()
        return
    texts = decode(questions, windows, *trainer.predict(rows).predictions)
    f1 = squad_v1(texts, [example.answers for example in questions.examples])["f1"]
    Path(flags.output_dir, "predict_results.json").write_text(json.dumps({"predict_f1": f1}))


if __name__ == "__main__":
    main()
