"""Masked language modelling on the domains' unlabelled passages, as a second loss beside question answering.

Gururangan and others, "Don't Stop Pretraining" (2020), train on such text before the task. Doing both at once follows
Dery and others, "Should We Be Pre-training? An Argument for End-task Aware Training as an Alternative" (2022).

    python run_multidataset.py --idea recipes/ideas/masked_lm.py --unlabelled_file passages.txt ...
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from qa_experts import InputError
from qa_experts.training.trainer import QuestionAnsweringTrainer
from torch import Tensor, nn


@dataclass
class Flags:
    mlm_weight: float = field(default=0.1, metadata={"help": "The weight of the masked words' loss."})
    mlm_windows: int = field(default=4, metadata={"help": "Unlabelled windows in a step."})


class Trainer(QuestionAnsweringTrainer):
    def setup(self) -> None:
        """A reader has no head for words, so we add one. It is trained with the model, and left out of the result."""
        if not self.unlabelled:
            raise InputError("This idea needs passages. Give it some with --unlabelled_file.")
        size = self.model.get_input_embeddings().embedding_dim
        self.word_head = nn.Sequential(nn.Linear(self.model.config.hidden_size, size), nn.GELU(), nn.LayerNorm(size))
        self.word_head.learning_rate = 1e-3  # These weights start from nothing.

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], **_: Any) -> Tensor:
        """The usual loss, and that of guessing the 15% of a few passages' tokens that are hidden."""
        batch, tokenizer = self.unlabelled_batch(self.flags.mlm_windows), self.processing_class
        words = batch["input_ids"]
        hidden = torch.as_tensor(self.random.random(words.shape) < 0.15, device=words.device)
        hidden &= ~torch.isin(words, torch.tensor(tokenizer.all_special_ids, device=words.device))
        states = self.read(model, batch | {"input_ids": words.masked_fill(hidden, tokenizer.mask_token_id)}).states
        guesses = self.word_head(states[hidden]) @ self.model.get_input_embeddings().weight.T
        word_loss = nn.functional.cross_entropy(guesses, words[hidden], reduction="sum") / hidden.sum().clamp(min=1)
        return super().compute_loss(model, inputs) + self.flags.mlm_weight * word_loss
