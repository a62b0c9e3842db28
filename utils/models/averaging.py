"""--average_with: one model whose weights are the mean of several checkpoints'."""

from collections.abc import Callable, Sequence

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
def average_into(first: Checkpoint, names: Sequence[str], load: Callable[[str], Checkpoint]) -> dict[str, str]:
    """Make `first`, loaded from `names[0]`, the mean of all. Returns the others' fingerprints."""
    if len(names) > 1 and first.missing:
        raise InputError(f"{names[0]} cannot be averaged: it lacks trained weights for {first.missing[0]}.")
    fingerprints = {}
    for count, name in enumerate(names[1:], 2):
        other = load(name)
        if reason := _obstacle(first, other):
            raise InputError(f"{name} cannot be averaged with {names[0]}: {reason}.")
        if _cosine(first, other, "qa_outputs") < LEAST_COSINE:
            logger.warning(f"The answer heads of {name} and {names[0]} are unrelated, so their mean may be poor.")
        for mean, weight in zip(first.model.parameters(), other.model.parameters(), strict=True):
            mean.lerp_(weight, 1 / count)
        fingerprints[f"model {count}"] = other.fingerprint
    return fingerprints


def _obstacle(first: Checkpoint, other: Checkpoint) -> str | None:
    if type(other.model) is not type(first.model):
        return f"it is a {other.model.config.model_type} model, not a {first.model.config.model_type} one"
    if other.missing:
        return f"it lacks trained weights for {other.missing[0]}"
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
