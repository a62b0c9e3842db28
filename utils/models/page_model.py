"""What a question-answering model gains to read pages: nine markup tokens and a head for the answer type.

The model keeps its stock class and parameter names, so `AutoModelForQuestionAnswering` still loads the checkpoint.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import AddedToken
from torch import Tensor, nn

from ..data.examples import AnswerType
from ..pages.candidates import MARKUP
from ..storage.weights import weight_files

HEAD = "answer_type_head"


def saved_head(folder: Path) -> dict[str, Tensor]:
    """The head's weights in a checkpoint, which the stock loader drops. Empty if it has none."""
    weights: dict[str, Tensor] = {}
    for path in [path for path in weight_files(folder) if path.suffix == ".safetensors"]:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(f"{HEAD}.")]  # noqa: SIM118
            weights |= {name.removeprefix(f"{HEAD}."): file.get_tensor(name) for name in names}
    return weights


def add_type_head(model: Any, weights: dict[str, Tensor]) -> None:
    """Give the model a linear head on its first token, with these weights or else random ones."""
    head = nn.Linear(model.config.hidden_size, len(AnswerType))
    nn.init.normal_(head.weight, std=0.02)
    nn.init.zeros_(head.bias)
    if weights:
        head.load_state_dict(weights)
    model.add_module(HEAD, head)
    # A hook runs inside the model's call, where DistributedDataParallel looks for the parameters in use.
    model.register_forward_hook(_with_type_logits)


def _with_type_logits(model: nn.Module, inputs: Any, output: Any) -> dict[str, Tensor]:
    if output.hidden_states is None:  # It is reading plain questions.
        return output
    type_logits = getattr(model, HEAD)(output.hidden_states[-1][:, 0].float())
    return {"start_logits": output.start_logits, "end_logits": output.end_logits, "type_logits": type_logits}


@torch.no_grad()
def add_markup_tokens(model: Any, tokenizer: Any) -> None:
    """Add the tags of MARKUP as tokens. Each starts from the embedding of a word for it, such as "table"."""
    new = [tag for tag in MARKUP if tag not in tokenizer.get_added_vocab()]
    if not new:
        return
    tokenizer.add_tokens([AddedToken(tag, lstrip=True, normalized=False) for tag in new])
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    embeddings = model.get_input_embeddings().weight
    for tag in new:
        word_ids = tokenizer(f" {MARKUP[tag]}", add_special_tokens=False).input_ids
        embeddings[tokenizer.convert_tokens_to_ids(tag)] = embeddings[word_ids].mean(dim=0)
