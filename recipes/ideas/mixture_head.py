"""A mixture of experts in the head: a gate sends each token to small networks, and a loss keeps them all in use.

Shazeer and others, "Outrageously Large Neural Networks" (2017). The balancing loss and its weight are those of Fedus,
Zoph and Shazeer, "Switch Transformers" (2022). The trained model needs this code, so it answers only under
--trust_remote_code.

    python run_multidataset.py --idea recipes/ideas/mixture_head.py ...
"""

from typing import Any

import torch
from torch import Tensor, nn

EXPERTS, WIDTH, BALANCING = 4, 64, 0.01


class Model(nn.Module):
    """It is put in front of the stock class of whichever family is loaded, so `super()` is that class."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.gate = nn.Linear(config.hidden_size, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(config.hidden_size, WIDTH), nn.GELU(), nn.Linear(WIDTH, 2)) for _ in range(EXPERTS)
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **inputs: Any) -> Any:
        """The experts add to the stock head's logits, so a checkpoint that already answers loses nothing."""
        output = super().forward(input_ids, attention_mask, **inputs | {"output_hidden_states": True})
        states = output.hidden_states[-1]  # (windows, tokens, hidden size)
        gates = self.gate(states).softmax(dim=-1)  # (windows, tokens, experts)
        mixed = (gates[..., None] * torch.stack([expert(states) for expert in self.experts], dim=2)).sum(dim=2)
        output.start_logits, output.end_logits = output.start_logits + mixed[..., 0], output.end_logits + mixed[..., 1]
        if self.training:
            shares = attention_mask[..., None] / attention_mask.sum()  # Padding counts for nothing.
            chosen = gates == gates.amax(dim=-1, keepdim=True)
            load, importance = ((shares * each).sum(dim=(0, 1)) for each in (chosen, gates))
            output["loss"] = BALANCING * EXPERTS * (load * importance).sum()  # The trainer adds it to the batch's loss.
        return output
