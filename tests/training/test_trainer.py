import itertools
import random
import weakref

import numpy as np
import pytest
import torch
from helpers import ENCODERS, step, trainer_of

from utils.data.examples import Example, QuestionSet
from utils.models import inference
from utils.models.batching import MICRO_BATCH_OVERHEAD, Collator, plan_micro_batches
from utils.models.checkpoints import load_checkpoint, logits_function
from utils.models.model_flags import ModelArguments, WindowArguments
from utils.models.window_tables import build_windows, windows_in_memory
from utils.models.windows import Windower
from utils.postprocess.combining import predict_dataset
from utils.postprocess.decoding import DecodingArguments
from utils.training.trainer import Parts

EXAMPLES = [
    Example(str(n), "Who won?", "so " * n + "Mira won.", ("Mira",), ((3 * n, 3 * n + 4),)) for n in (0, 150, 9, 70)
]


@pytest.fixture(params=ENCODERS)
def setting(request, tiny_model, tmp_path):
    checkpoint = load_checkpoint(ModelArguments(str(tiny_model(request.param)), dropout=0.0), 128, trains=True)
    trainer = trainer_of(checkpoint, tmp_path, parts=Parts(256))
    return trainer, build_windows(
        QuestionSet("set", EXAMPLES), Windower(checkpoint.tokenizer, WindowArguments(128, 16))
    )


def stock_output(trainer, row):
    """The library's own forward pass and loss for one window, which has no padding."""
    inputs = {name: torch.tensor([row[name]]) for name in ["input_ids", "token_type_ids"]}
    if not trainer.data_collator.with_token_types:
        del inputs["token_type_ids"]
    labels = {f"{name}s": torch.tensor([row[name]]) for name in ("start_position", "end_position")}
    return trainer.model(**inputs, **labels)


@pytest.mark.parametrize("max_piece_tokens", [0, 256])
def test_a_step_has_the_loss_and_gradients_of_its_unpadded_windows(setting, max_piece_tokens):
    trainer, windows = setting
    expected = torch.stack([stock_output(trainer, row).loss for row in windows.rows]).mean()
    gradients = torch.autograd.grad(expected, list(trainer.model.parameters()))
    trainer.parts = Parts(max_piece_tokens)
    trainer.plan_steps()
    torch.testing.assert_close(step(trainer, trainer.data_collator(list(windows.rows))), expected)
    torch.testing.assert_close(
        [parameter.grad for parameter in trainer.model.parameters()], gradients, rtol=1e-5, atol=1e-5
    )


@torch.no_grad()
def test_sorted_and_padded_inference_gives_each_windows_own_logits(setting):
    trainer, windows = setting
    saved = trainer.compute_logits(windows).rows
    for number, rows in itertools.groupby(windows.rows, key=lambda row: row["example"]):
        context, nulls, normalizers = [], [], []
        for row in rows:
            output = stock_output(trainer, row)
            logits = torch.stack([output.start_logits[0], output.end_logits[0]], dim=1)
            context.append(logits[row["context_start"] : -1])
            nulls.append(logits[0])
            normalizers.append(logits.logsumexp(dim=0))
        found = [torch.tensor(getattr(saved[number], name)) for name in ("logits", "null_logits", "log_normalizers")]
        torch.testing.assert_close(found, [torch.cat(context), torch.stack(nulls), torch.stack(normalizers)])


def test_pieces_are_the_cheapest_possible():
    def cost(pieces):
        return sum(MICRO_BATCH_OVERHEAD + max(piece) * len(piece) for piece in pieces)

    draw = random.Random(0)
    for _ in range(20):
        lengths = [draw.randint(10, 384) for _ in range(5)]
        pieces = plan_micro_batches(lengths, 800)
        assert sorted(itertools.chain(*pieces)) == list(range(5))
        groupings = (
            [[length for length, own in zip(lengths, labels, strict=True) if own == label] for label in set(labels)]
            for labels in itertools.product(range(5), repeat=5)
        )
        cheapest = min(cost(group) for group in groupings if all(max(p) * len(p) <= 800 for p in group))
        assert cost([[lengths[i] for i in piece] for piece in pieces]) == cheapest


def test_logits_do_not_pile_up_on_the_device(tokenizer_of, monkeypatch):
    class OnDevice(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor).clone()

    made, peaks = [], []

    def forward(model, batch):
        logits = torch.zeros(*batch["input_ids"].shape, 2).as_subclass(OnDevice)
        made.append(weakref.ref(logits))
        peaks[-1] = max(peaks[-1], sum(each().numel() for each in made if each() is not None))
        return logits, None, None

    monkeypatch.setattr("utils.models.checkpoints.model_logits", forward)
    for count in (1000, 10_000):
        peaks.append(0)
        windows = windows_in_memory(
            QuestionSet("set", EXAMPLES[:1] * count), Windower(tokenizer_of("bert"), WindowArguments())
        )
        batches = inference.inference_batches(windows, 64, 0)
        assert (
            len(dict(inference.window_outputs(logits_function(None, None), windows, batches, Collator(0, False))))
            == count
        )
    assert peaks[0] == peaks[1]


def test_a_column_for_each_token_reaches_the_loss_without_padding(setting):
    trainer, windows = setting
    rows = [row | {"token_teacher": [[float(token), 0.5] for token in row["input_ids"]]} for row in windows.rows]
    seen = []

    def loss(logits, window):
        assert window["token_teacher"].shape == (len(logits.start), 2)
        seen.append(window["token_teacher"][:, 0].tolist())
        return logits.start.sum()

    trainer.loss, trainer.current_gradient_accumulation_steps = loss, 1
    trainer.training_step(trainer.model, trainer.data_collator(rows))
    assert sorted(seen) == sorted(row["input_ids"] for row in rows)


def test_inference_takes_any_function_from_a_batch_to_logits(tokenizer_of):
    tokenizer = tokenizer_of("bert")
    windows = windows_in_memory(QuestionSet("set", EXAMPLES), Windower(tokenizer, WindowArguments(128, 16)))

    def point_at_mira(batch):
        is_mira = batch["input_ids"] == tokenizer.convert_tokens_to_ids("mira")
        return np.stack([is_mira, is_mira], axis=-1).astype(np.float32), None

    batches = inference.inference_batches(windows, 3, 256)
    outputs = inference.window_outputs(point_at_mira, windows, batches, Collator(0, False).arrays)
    predictions = predict_dataset([inference.by_question(windows, dict(outputs))], DecodingArguments())
    assert [prediction.spans[0][:2] for prediction in predictions] == [example.spans[0] for example in EXAMPLES]
