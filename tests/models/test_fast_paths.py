"""The CPU's dropout and int8, against torch's own arithmetic; and the choice of attention kernels."""

import pytest
import torch
from helpers import ENCODERS, SAMPLE, run
from torch.nn import functional

import run_expert
from utils.errors import InputError
from utils.models import hardware
from utils.models.checkpoints import load_checkpoint, model_logits
from utils.models.int8 import Int8Linear
from utils.models.model_flags import ModelArguments
from utils.serving.reader import Reader
from utils.storage.logits import read_logits


def test_dropout_drops_independently_at_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = hardware.dropout(torch.ones(100_001, 4), 0.1)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.9], abs=1e-4)
    assert (kept == 0).float().mean(dim=0).tolist() == pytest.approx([0.1] * 4, abs=0.004)
    torch.testing.assert_close(torch.corrcoef(kept.T), torch.eye(4), atol=0.015, rtol=0)
    assert hardware.dropout(kept, 0.1, training=False) is kept


@pytest.mark.parametrize("family", ENCODERS)
def test_given_torchs_masks_the_loss_and_gradients_are_torchs(tiny_model, monkeypatch, family):
    model = load_checkpoint(ModelArguments(str(tiny_model(family)), dropout=0.25), 64, trains=True).model.train()
    batch = {"input_ids": torch.arange(10, 34).view(2, 12), "attention_mask": torch.ones(2, 12, dtype=torch.long)}
    batch["attention_mask"][1, 7:] = 0
    ranks = []

    def torchs(values, *words, **options):
        ranks.append(values.dim())
        return functional.dropout(values, *words, **options)

    def step():
        torch.manual_seed(0)
        loss = model_logits(model, batch)[0].log_softmax(dim=1)[:, 3].sum()
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    plain = step()
    monkeypatch.setattr(hardware, "dropout", torchs)
    with hardware.CheapDropout():
        torch.testing.assert_close(step(), plain)
    assert set(ranks) == {3, 4}, "both hidden states and attention must take the cheap path"


def test_int8_stays_close_despite_a_huge_channel_and_ignores_its_neighbours():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(256, 64), torch.randn(80, 256)
    inputs[:, 7] = 500 + 10 * inputs[:, 7]
    layer = Int8Linear(linear, inputs[:40])
    exact = linear(inputs[40:]).detach()
    assert (layer(inputs[40:]) - exact).std() < 0.03 * exact.std(dim=0).mean()
    torch.testing.assert_close(layer(inputs[40:41]), layer(inputs[40:])[:1])


@pytest.mark.parametrize("family", ENCODERS)
def test_int8_logits_of_every_encoder(save_logits, tmp_path, family):
    folders = [save_logits(tmp_path / name, family, precision=name, max_eval_samples=1) for name in ("fp32", "int8")]
    exact, rounded = (read_logits(each / "predict/stories/logits.parquet").rows[0].logits for each in folders)
    assert 0 < (exact - rounded).std() < 0.02 * exact.std()


def test_int8_cannot_train(tiny_model, tmp_path):
    flags = {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "unseen", "output_dir": tmp_path}
    with pytest.raises(InputError, match="only for inference"):
        run(run_expert, **flags, do_train=True, precision="int8")


def test_cudnn_attention_is_off_only_while_our_models_run(save_logits, tmp_path, monkeypatch):
    allowed = []

    def forward(model, batch):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return model_logits(model, batch)

    monkeypatch.setattr("utils.models.checkpoints.model_logits", forward)
    reader = Reader(save_logits(tmp_path, max_eval_samples=1, max_predict_samples=1))
    in_the_stage = len(allowed)
    reader("Who won?", "Mira won.")
    assert 0 < in_the_stage < len(allowed) and not any(allowed)
    assert torch.backends.cuda.cudnn_sdp_enabled()
