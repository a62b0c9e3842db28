"""--average_with: which checkpoints have weights whose mean is a model too."""

import torch
from torch.nn.functional import cosine_similarity

from ..data.examples import digest
from ..errors import InputError, logger
from .checkpoints import Checkpoint

# What may differ between checkpoints of one model: none of it changes what a weight means.
INCIDENTAL_SETTINGS = ("drop", "_name_or_path", "version", "dtype", "architectures", "label", "use_cache", "finetuning")
# Fine-tuning leaves weights nearly parallel to their origin, and two random starts are orthogonal.
LEAST_COSINE = 0.2


@torch.no_grad()
def check_can_average(first: Checkpoint, other: Checkpoint) -> None:
    """Refuse two checkpoints that do not descend from one model."""
    names = [checkpoint.model.config.name_or_path for checkpoint in (other, first)]
    if reason := _obstacle(first, other):
        raise InputError(f"{names[0]} cannot be averaged with {names[1]}: {reason}.")
    if _cosine(first, other, "qa_outputs") < LEAST_COSINE:
        logger.warning(f"The answer heads of {names[0]} and {names[1]} are unrelated, so their mean may be poor.")


def _obstacle(first: Checkpoint, other: Checkpoint) -> str | None:
    if type(other.model).__name__ != type(first.model).__name__:
        return f"it is a {other.model.config.model_type} model, not a {first.model.config.model_type} one"
    if missing := first.missing + other.missing:
        return f"one lacks trained weights for {missing[0]}"
    if digest([other.tokenizer.get_vocab()]) != digest([first.tokenizer.get_vocab()]):
        return "their tokenizers have different vocabularies"
    settings, other_settings = first.model.config.to_dict(), other.model.config.to_dict()
    for key in sorted(settings.keys() & other_settings.keys()):
        if settings[key] != other_settings[key] and not any(part in key for part in INCIDENTAL_SETTINGS):
            return f"its {key} is {other_settings[key]}, not {settings[key]}"
    shapes = [
        {(name, weight.shape) for name, weight in checkpoint.model.named_parameters()} for checkpoint in (first, other)
    ]
    if shapes[0] != shapes[1]:
        return f"they do not both have {min(shapes[0] ^ shapes[1])[0]} in one shape"
    if _cosine(first, other, first.model.base_model_prefix) < LEAST_COSINE:
        return "their weights are unrelated, so they were not fine-tuned from one model"
    return None


def _cosine(first: Checkpoint, other: Checkpoint, prefix: str) -> float:
    """The mean over the matrices whose names start with `prefix`."""
    pairs = zip(first.model.named_parameters(), other.model.parameters(), strict=True)
    cosines = [
        cosine_similarity(weight.flatten(), other_weight.flatten(), dim=0).item()
        for (name, weight), other_weight in pairs
        if name.startswith(prefix) and weight.dim() == 2
    ]
    return sum(cosines) / len(cosines) if cosines else 1.0
