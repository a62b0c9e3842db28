"""Small builders that several test files use."""

import http.client
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from utils.pages.layout import MARKUP
from utils.storage.logits import QuestionLogits

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "recipes/sample"
TWO_PROCESSES = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
TWO_PROCESSES += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
ENCODERS = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "albert": "albert/albert-base-v2",
    "modernbert": "answerdotai/ModernBERT-base",
}


def run(script, *words, **flags):
    """Call a script's `main` in this process. True stands for a bare flag, and a list for several values."""
    script.main(command(*words, **flags))


def forked(target, *words):
    """Start a process that is forked from a server, which has imported torch and the scripts once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["victim", "transformers.models.distilbert.modeling_distilbert"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
        (child := context.Process(target=target, args=words)).start()
    return child


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_rank(rank, port, work):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    work()


def two_ranks(*works):
    """Run each as one process of a launch, with the variables that torchrun would set. Returns their statuses."""
    port = free_port()
    children = [forked(as_rank, rank, port, work) for rank, work in enumerate(works)]
    for child in children:
        child.join(200)
        child.kill()
    return [child.exitcode for child in children]


def two_processes(script, *words, **flags):
    assert two_ranks(*[partial(script.main, command(*words, **flags))] * 2) == [0, 0]
    assert load(flags["output_dir"] / "run.json")["hardware"]["processes"] == 2


@contextmanager
def server_process(*words, cwd):
    """Run a `serve` command on a free port, which is given once the server answers."""
    port = free_port()
    with subprocess.Popen(command(*words, port=port), cwd=cwd) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    request(port, "/health", method="GET")
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def command(*words, **flags):
    argv = list(words)
    for name, value in flags.items():
        argv += [f"--{name}", *([] if value is True else value if isinstance(value, list) else [value])]
    return [str(word) for word in argv]


def load(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def flat(id="q1", question="Who won?", context="Mira won.", answer="Mira", start=None):
    texts = [] if answer is None else [answer]
    starts = [context.find(text) if start is None else start for text in texts]
    return {"id": id, "question": question, "context": context, "answers": {"text": texts, "answer_start": starts}}


def question_logits(*windows, null=None):
    """Each window is a list of (first character, end character, start logit, end logit)."""
    tokens = np.array([token for window in windows for token in window], dtype=np.float32).reshape(-1, 4)
    nulls = np.array(null or [(0, 0)] * len(windows), dtype=np.float32)
    normalizers = [
        np.log(np.exp([token[2:] for token in window] + [pair]).sum(axis=0))
        for window, pair in zip(windows, nulls, strict=True)
    ]
    return QuestionLogits(
        sizes=np.array([len(window) for window in windows], dtype=np.int32),
        offsets=tokens[:, :2].astype(np.int32),
        logits=tokens[:, 2:].copy(),
        null_logits=nulls,
        log_normalizers=np.array(normalizers, dtype=np.float32),
    )


def page(id, parts, long=None, shorts=(), yes_no="NONE", question="who won the race"):
    """A simplified page whose candidates are the elements in `parts`. `long` is an index, and `shorts` are texts."""
    tokens, candidates, opened = ["<H1>", "Title", "</H1>", *" ".join(parts).split()], [], []
    for number, token in enumerate(tokens):
        if token in MARKUP:
            candidates.append({"start_token": number, "top_level": not opened})
            opened.append(candidates[-1])
        elif token.replace("/", "") in MARKUP:
            opened.pop()["end_token"] = number + 1
    span = {"start_token": -1, "end_token": -1} if long is None else candidates[long]
    places = []
    for words in map(str.split, shorts):
        start = next(i for i in range(span["start_token"], len(tokens)) if tokens[i : i + len(words)] == words)
        places.append({"start_token": start, "end_token": start + len(words)})
    return {
        "example_id": id,
        "question_text": question,
        "document_text": " ".join(tokens),
        "long_answer_candidates": candidates,
        "annotations": [{"long_answer": span, "short_answers": places, "yes_no_answer": yes_no}],
    }


BIG_ID = -5269403993925950076
OTHER = "<P> rain fell </P>"
PAGES = [
    page(BIG_ID, [OTHER, "<P> then Mira won </P>"], 1, ["Mira"]),
    page(2, ["<P> true indeed </P>", OTHER], 0, yes_no="YES"),
    page(3, [OTHER, "<P> false really </P>"], 1, yes_no="NO"),
    page(4, [OTHER, "<P> history explains everything </P>"], 1),
    page(5, [OTHER, OTHER]),
    page(6, []),
]
SMALL = {"max_seq_length": 64, "doc_stride": 16, "use_cpu": True, "precision": "fp32"}


def write_pdf(path, pages):
    """A PDF with these lines of text on its pages, written by matplotlib. A page of None has only a drawing."""
    import matplotlib
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"pdf.fonttype": 42}), PdfPages(path) as pdf:
        for lines in pages:
            figure = Figure()
            for number, line in enumerate(lines or ()):
                figure.text(0.05, 0.9 - 0.04 * number, line)
            figure.canvas.print_figure(pdf, format="pdf")
    return path


def request(port, path, body=None, method="POST", **options):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict | list) else body, **options)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def trainer_of(checkpoint, folder, length=128, **options):
    """A trainer that is ready for `training_step`, without a script."""
    from transformers import TrainingArguments

    from utils.models.model_flags import WindowArguments
    from utils.models.windows import Windower
    from utils.training.trainer import QuestionAnsweringTrainer

    settings = {"model": checkpoint.model, "collator": checkpoint.collator(), "sampler": None, "validate": None}
    settings["args"] = TrainingArguments(folder, use_cpu=True, per_device_eval_batch_size=3)
    settings["windower"] = Windower(checkpoint.tokenizer, WindowArguments(length, 16))
    trainer = QuestionAnsweringTrainer(**settings | options)
    trainer.plan_steps()
    trainer.current_gradient_accumulation_steps = 1
    return trainer


def step(trainer, batch):
    """One training step on a collated batch, without the optimiser. Returns the loss."""
    (batch,), _ = trainer.get_batch_samples(iter([batch]), 1, trainer.args.device)
    return trainer.training_step(trainer.model, batch)


def own_state(checkpoint):
    """The user's weights in a checkpoint."""
    from safetensors.torch import load_file

    return {name: tensor for name, tensor in load_file(checkpoint / "own_state_0.safetensors").items() if "." in name}
