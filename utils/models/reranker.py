"""A cross-encoder, as a second cut: it reads each of BM25's best passages together with the question."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ..errors import InputError
from .checkpoints import loading
from .families import call_model, encode_pairs

PASSAGES_A_BATCH = 8


class Reranker:
    """A sequence classifier with one output, such as cross-encoder/ms-marco-MiniLM-L6-v2."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype | None, **options: Any) -> None:
        with loading(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, **options)
            model, report = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **options
            )
        if model.config.num_labels != 1 or report["missing_keys"]:
            raise InputError(f"{name} is no cross-encoder. Try cross-encoder/ms-marco-MiniLM-L6-v2.")
        self._model, self._dtype = model.to(device).eval(), dtype
        self._tokenizer.split_special_tokens = True  # "[SEP]" in a user's text is text.

    @torch.no_grad()
    def scores(self, question: str, passages: Sequence[str]) -> list[float]:
        """The log-odds that each passage is relevant."""
        device = self._model.device
        scores: list[float] = []
        with torch.autocast(device.type, self._dtype, enabled=self._dtype is not None):
            for first in range(0, len(passages), PASSAGES_A_BATCH):
                pairs = [(question, text) for text in passages[first : first + PASSAGES_A_BATCH]]
                inputs = encode_pairs(self._model, self._tokenizer, pairs).to(device)
                scores += call_model(self._model, inputs).logits[:, 0].float().tolist()
        return scores
