"""What a question-answering model gains to read pages: nine markup tokens and a head for the answer type.

The type logits start from what the checkpoint already knows, its evidence that a window holds an answer:

    "relevance"   a cross-encoder's score
    "no_answer"   a reader's best span less its no-answer score

That is added to the logits of short, long, yes and no, and the head learns a correction that starts at zero.
The model keeps its stock class and parameter names, so `AutoModelForQuestionAnswering` still loads the checkpoint.
"""

from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from ..data.examples import AnswerType, PageInput
from ..errors import InputError
from ..pages.layout import MARKUP
from .families import HEAD, RELEVANCE, call_model, encode_pairs, from_pretrained, loading, saved_head

# Among Natural Questions' answers, roughly the shares of short, long only, yes and no. The last leaves none at 0.
TYPE_SHARES = (0.7, 0.27, 0.02, 0.01, 1.0)
ACTIVATIONS = {"tanh": nn.Tanh, "gelu": nn.GELU, "relu": nn.ReLU}


def restore_heads(model: Any, tokenizer: Any, folder: Path) -> None:
    """Give a model the heads that it was saved with."""
    if relevance := saved_head(folder, RELEVANCE):
        add_relevance_head(model, relevance)
    add_markup_tokens(model, tokenizer)
    add_type_head(model, saved_head(folder))


def start_heads(
    model: Any,
    tokenizer: Any,
    name: str,
    options: dict[str, Any],
    page_input: PageInput,
    trains: bool,
    is_reader: bool,
    is_cross_encoder: bool,
) -> None:
    """Give a model its first heads, and note in its config how it reads pages, whatever an ancestor's said."""
    for key in ("page_input", "answer_evidence"):
        vars(model.config).pop(key, None)
    if page_input != "bare":
        model.config.page_input = page_input
        if is_reader:
            model.config.answer_evidence = "no_answer"
    with loading(name):
        ranks = (
            is_cross_encoder and page_input == "candidates" and take_relevance_head(model, tokenizer, name, **options)
        )
    if not (trains or hasattr(model.config, "answer_evidence")):
        raise InputError(
            f"{name} has no trained answer-type head, and is neither a reader nor a cross-encoder. "
            "Train it on pages first, with --train_file and --do_train."
        )
    if ranks and not trains:  # Its spans should not be random.
        model.qa_outputs.load_state_dict({key: 0 * value for key, value in model.qa_outputs.state_dict().items()})
    add_markup_tokens(model, tokenizer)
    add_type_head(model, {})


def add_type_head(model: Any, weights: dict[str, Tensor]) -> None:
    """Give the model a linear head on its first token. Without `weights` it is random only if there is no evidence."""
    head = nn.Linear(model.config.hidden_size, len(AnswerType))
    nn.init.normal_(head.weight, std=0.02)
    nn.init.zeros_(head.bias)
    if weights:
        head.load_state_dict(weights)
    elif getattr(model.config, "answer_evidence", None):
        head.load_state_dict({"weight": torch.zeros_like(head.weight), "bias": torch.tensor(TYPE_SHARES).log()})
    model.add_module(HEAD, head)
    # A hook runs inside the model's call, where DistributedDataParallel looks for the parameters in use.
    model.register_forward_hook(_with_type_logits, with_kwargs=True)


def add_relevance_head(model: Any, weights: dict[str, Tensor]) -> None:
    """Give the model a cross-encoder's two last layers."""
    width, size = weights["0.weight"].shape
    head = nn.Sequential(nn.Linear(size, width), ACTIVATIONS[model.config.relevance_activation](), nn.Linear(width, 1))
    head.load_state_dict(weights)
    model.add_module(RELEVANCE, head)


@torch.no_grad()
def take_relevance_head(model: Any, tokenizer: Any, name: str, **options: Any) -> bool:
    """Copy the head of the cross-encoder `name`, if two layers on the first token give just its score."""
    original = from_pretrained(AutoModelForSequenceClassification, name, dtype=torch.float32, **options).eval()
    layers = [layer for layer in original.modules() if isinstance(layer, nn.Linear)][-2:]
    probe = encode_pairs(original, tokenizer, [("Who won?", "Mira won the race.")])
    output = call_model(original, probe, output_hidden_states=True)
    first_token = output.hidden_states[-1][:, 0]
    for activation, function in ACTIVATIONS.items():
        head = nn.Sequential(layers[0], function(), layers[1])
        fits = (layers[0].in_features, layers[0].out_features) == (first_token.shape[1], layers[1].in_features)
        if fits and len(head.state_dict()) == 4 and torch.allclose(head(first_token), output.logits, 1e-4, 1e-7):
            model.config.answer_evidence, model.config.relevance_activation = "relevance", activation
            add_relevance_head(model, head.state_dict())
            return True
    return False


def _with_type_logits(model: Any, _: Any, inputs: dict[str, Any], output: Any) -> dict[str, Tensor]:
    if output.hidden_states is None:  # It is reading plain questions.
        return output
    first_token, kind = output.hidden_states[-1][:, 0].float(), getattr(model.config, "answer_evidence", None)
    with torch.autocast(first_token.device.type, enabled=False):  # Half precision would tie candidates.
        type_logits = getattr(model, HEAD)(first_token)
        if kind:
            evidence = getattr(model, RELEVANCE)(first_token) if kind == "relevance" else _span_margin(output, inputs)
            type_logits = type_logits + nn.functional.pad(evidence.expand(-1, AnswerType.NONE), (0, 1))
    return {name: output[name] for name in output if name != "hidden_states"} | {"type_logits": type_logits}


def _span_margin(output: Any, inputs: dict[str, Any]) -> Tensor:
    """(windows, 1): the best span's score less the first token's, halved since a score is the sum of two logits."""
    starts, ends, padding = output.start_logits.float(), output.end_logits.float(), inputs["attention_mask"] == 0
    tokens = torch.arange(1, starts.shape[1], device=starts.device)  # This is cummax, which ONNX lacks.
    best_start_so_far = starts[:, None, 1:].masked_fill(tokens > tokens[:, None], -torch.inf).amax(dim=2)
    best = (best_start_so_far + ends[:, 1:]).masked_fill(padding[:, 1:], -torch.inf).amax(dim=1, keepdim=True)
    return (best - starts[:, :1] - ends[:, :1]) / 2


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
