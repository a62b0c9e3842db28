"""Load a question-answering checkpoint with its tokenizer, and call it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import cached_file

from ..data.examples import PageInput
from ..errors import DivergedError, InputError, logger, some_of
from ..numerics import Floats
from ..storage.run_files import (
    ADAPTER_BASE,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    is_adapter,
    refuse_bundle,
    weights_fingerprint,
)
from ..storage.saved_run import SavedRun, base_of, run_folder
from ..storage.upgrades import TOKEN_TYPES
from .adapters import has_adapter, load_adapter, restore_adapter
from .batching import MODEL_INPUTS, Batch, Collator
from .families import (
    HEAD,
    RELEVANCE,
    call_model,
    check_length,
    choose_inputs,
    encode_pairs,
    freeze_lowest,
    from_pretrained,
    fuse_gelu,
    loading,
    longest_window,
    saved_head,
    takes_token_types,
)
from .inference import LogitsFunction
from .model_flags import ModelArguments
from .own_model import OwnModel, model_class

HUB_TIMEOUT = 10  # Seconds.


@dataclass(frozen=True)
class Checkpoint:
    """A loaded model and its tokenizer. `fingerprint` is that of the weight files that it came from."""

    model: Any
    tokenizer: Any
    fingerprint: str
    missing: tuple[str, ...] = ()  # Weights that the files lack, and that are random.
    averaged_with: dict[str, str] = field(default_factory=dict)  # The fingerprints of the others in a mean.
    folder: Path = Path()  # Where its files are.
    adapter: str | None = None  # Which of the model's adapters it is, if that is shared.

    def collator(
        self, length: int | None = None, every_occurrence: bool = False, device: torch.device | None = None
    ) -> Collator:
        """What pads this model's windows into batches: all to one `length`, or as suits the device."""
        widths: Sequence[int] = [length] if length else ()
        if not length and device and device.type == "mps":  # It keeps memory for every shape that it has seen.
            widths = range(64, (longest_window(self.model.config) or 4096) + 1, 64)
        token_types = takes_token_types(self.model, self.tokenizer)
        return Collator(self.tokenizer.pad_token_id or 0, token_types, widths, every_occurrence)

    def to_int8(self, only_rescales: bool = False) -> None:
        """Convert to int8, or only rescale the channels so that ONNX can quantise later.

        After this the model can neither be trained nor saved.
        """
        from .int8 import PROBE, EvenedLinear, Int8Linear, quantize

        model = self.model.merge_and_unload() if has_adapter(self.model) else self.model  # It merges in place.
        quantize(model, encode_pairs(model, self.tokenizer, [PROBE]), EvenedLinear if only_rescales else Int8Linear)


def load_checkpoint(
    arguments: ModelArguments,
    max_seq_length: int,
    trains: bool,
    page_input: PageInput | None = None,
    shared: dict[str, Checkpoint] | None = None,
    token: str | bool | None = None,
    idea: OwnModel | None = None,
) -> Checkpoint:
    """Load and check a model. With a `page_input` it is for pages, and reads them so unless it has learnt otherwise.

    An adapter is merged into its base, unless `shared` is given, which then keeps one copy of each base for all of its
    adapters. `idea` is the `Model` of --idea.
    """
    name = arguments.model_name_or_path
    _check_name(name)
    where = hub_options(name, cache_dir=arguments.cache_dir, revision=arguments.model_revision, token=token)
    if folder := adapter_folder(name, where):
        if page_input:
            raise InputError(
                f"{folder} is an adapter, and cannot read pages. Make it a checkpoint with --merge_adapter."
            )
        of_adapter = replace(arguments, model_name_or_path=str(folder))
        checkpoint = _load_adapted(of_adapter, max_seq_length, trains, shared, token, idea)
    else:
        checkpoint = _load_whole(arguments, max_seq_length, trains, page_input, where, idea)
    if trains and arguments.freeze_layers is not None:
        freeze_lowest(checkpoint.model, arguments.freeze_layers)
    return checkpoint


def _check_name(name: str) -> None:
    SavedRun.open(name)  # It refuses a run that has not finished.
    refuse_bundle(Path(name))
    if not Path(name).is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(f"--model_name_or_path {name}: no such directory.")


def _load_whole(
    arguments: ModelArguments,
    max_seq_length: int,
    trains: bool,
    page_input: PageInput | None,
    where: Mapping[str, Any],
    idea: OwnModel | None,
) -> Checkpoint:
    # 1. The config and the tokenizer.
    name = arguments.model_name_or_path
    options: dict[str, Any] = {**where, "trust_remote_code": arguments.trust_remote_code}
    with loading(name):
        config = AutoConfig.from_pretrained(name, **options)
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
    _check_tokenizer(name, tokenizer)
    check_length(config, max_seq_length)
    is_cross_encoder = config.num_labels == 1 and "SequenceClassification" in str(config.architectures)
    _configure(config, arguments.dropout)

    # 2. The weights. They stay in fp32 however they were saved, and --precision only chooses the arithmetic.
    kind = model_class(name, config, idea, trains, arguments.trust_remote_code)
    with loading(name):
        model, report = from_pretrained(
            kind, name, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
        folder = Path(str(cached_file(name, "config.json", **where))).parent
    missing = tuple(sorted(report["missing_keys"]))
    check_finite(model, name)
    _check_nothing_is_dropped(name, model.config, report["unexpected_keys"], folder)
    choose_inputs(model, tokenizer, folder)
    fuse_gelu(model)

    # 3. The heads for pages.
    has_heads = bool(saved_head(folder))
    if page_input:
        from .page_model import restore_heads, start_heads

        if has_heads:
            restore_heads(model, tokenizer, folder)
        else:
            start_heads(model, tokenizer, name, options, page_input, trains, not missing, is_cross_encoder)
    elif has_heads and trains:
        logger.warning(f"Training on questions leaves out the answer-type head of {name}, which is for pages.")
    if not trains and (has_heads or not page_input):  # `start_heads` has made its own check.
        check_trained(name, missing)
    return Checkpoint(model, tokenizer, weights_fingerprint(folder), missing, folder=folder)


def _configure(config: Any, dropout: float | None) -> None:
    config.num_labels = 2  # Start and end. A classifier, such as a cross-encoder, brings its own count.
    if config.model_type == "big_bird":  # Its sparse pattern would depend on the batch's padding.
        config.attention_type = "original_full"
    for key, value in config.to_dict().items() if dropout is not None else ():
        if ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
            setattr(config, key, dropout)


def hub_options(name: str, **options: Any) -> dict[str, Any]:
    """Options for loading a model by name. If the Hub does not answer, they say to use the cache alone.

    The Hub's client would come to that by itself, but only after it has retried each file for half a minute.
    """
    try:
        if not Path(name).is_dir():
            huggingface_hub.get_session().head(huggingface_hub.constants.ENDPOINT, timeout=HUB_TIMEOUT)
    except Exception:  # Its HTTP library has errors of its own.
        return options | {"local_files_only": True}
    return options


def adapter_folder(name: str, where: Mapping[str, Any]) -> Path | None:
    """Where the files of an adapter are, once they are fetched from the Hub. None if the name is not an adapter's."""
    if Path(name).is_dir():
        return Path(name) if is_adapter(Path(name)) else None

    def fetch(file: str) -> str | None:
        with suppress(OSError):  # The loader of whole models will say what is wrong.
            return cached_file(name, file, **where)
        return None

    if fetch("config.json") or not (config := fetch(ADAPTER_CONFIG)):
        return None
    fetch(ADAPTER_BASE)
    return Path(config).parent if fetch(ADAPTER_WEIGHTS) else None


def _load_adapted(
    arguments: ModelArguments,
    max_seq_length: int,
    trains: bool,
    shared: dict[str, Checkpoint] | None,
    token: str | bool | None,
    idea: OwnModel | None,
) -> Checkpoint:
    folder = Path(arguments.model_name_or_path)
    name, revision, expected = base_of(folder)
    of_base = replace(arguments, model_name_or_path=name, model_revision=revision, freeze_layers=None)
    key = f"{name}@{revision}"
    base = (shared or {}).get(key) or load_checkpoint(of_base, max_seq_length, True, token=token, idea=idea)
    if expected not in (None, base.fingerprint):
        raise InputError(f"The weights of {name} have changed since the adapter {folder} was trained on them.")
    with loading(str(folder)):
        model, adapter = load_adapter(base.model, folder)
    check_finite(model, str(folder))
    if not trains:
        saved = load_file(folder / ADAPTER_WEIGHTS)
        check_trained(str(folder), (key for key in base.missing if not any(name.endswith(key) for name in saved)))
    adapted = Checkpoint(model, base.tokenizer, weights_fingerprint(folder), folder=folder, adapter=adapter)
    if shared is not None:
        model.requires_grad_(True)  # Autocast keeps its half-precision copy only of such weights.
        shared[key] = replace(base, model=model)
        return adapted
    return replace(adapted, model=model.merge_and_unload().requires_grad_(True), adapter=None)


def _check_nothing_is_dropped(name: str, config: Any, unused: Iterable[str], folder: Path) -> None:
    """Refuse a run's weights that the loaded class has no place for. Of a reader from elsewhere, only warn."""
    is_ours = hasattr(config, TOKEN_TYPES) or SavedRun.open(run_folder(folder), may_be_unfinished=True).stage
    dropped = sorted(key for key in unused if not key.startswith((HEAD, RELEVANCE)))  # Those two are loaded apart.
    remedy = "If the model has code of its own, pass --trust_remote_code."
    if dropped and is_ours:
        raise InputError(f"{name} would lose its trained weights {some_of(dropped)}. {remedy}")
    is_reader = "QuestionAnswering" in f"{config.architectures} {getattr(config, 'auto_map', '')}"
    if is_reader and (dropped := [key for key in dropped if "pooler" not in key]):
        logger.warning(f"The weights {some_of(dropped)} of {name} are not used. {remedy}")


def check_can_be_loaded_again(model: Any) -> None:
    """Refuse a model that was given weights after it was loaded. Its class would have no place for them."""
    with torch.device("meta"):
        known = type(model)(copy.deepcopy(model.config)).state_dict()
    if added := sorted(key for key in model.state_dict() if key not in known and not key.startswith((HEAD, RELEVANCE))):
        raise InputError(
            f"The weights {some_of(added)} are no part of {type(model).__name__}, and would be lost. "
            "Put them into your idea's `Model`, or on its trainer if only training needs them: see docs/extending.md."
        )


def check_trained(name: str, missing: Iterable[str]) -> None:
    """Refuse to answer with a model whose files lack some weights. Those would be random, and so would its answers."""
    if missing := sorted(missing):
        raise InputError(
            f"{name} is not trained for question answering: it lacks {some_of(missing)}. Train it first, with "
            "--train_file and --do_train, or take a trained model such as deepset/tinyroberta-squad2."
        )


def check_finite(model: nn.Module, name: str) -> None:
    """Refuse a model that has a weight that is NaN or infinite."""
    for key, weight in model.named_parameters():
        if not weight.detach().sum().isfinite():
            raise DivergedError(
                f"The weights of {name} are not finite, such as {key}. Train at a lower --learning_rate."
            )


def restore_weights(model: Any, folder: Path) -> None:
    """Give a model the weights that it was saved with in `folder`, all of them."""
    if has_adapter(model):
        restore_adapter(model, folder)
        return
    with loading(str(folder)):
        # from_pretrained knows the older names, such as LayerNorm.gamma, under which some weights are saved.
        saved, report = from_pretrained(type(model), folder, config=model.config, output_loading_info=True)
    if report["missing_keys"]:
        raise InputError(f"{folder} lacks the weights {some_of(sorted(report['missing_keys']))}.")
    heads = {
        f"{head}.{name}": weight for head in (HEAD, RELEVANCE) for name, weight in saved_head(folder, head).items()
    }
    model.load_state_dict(saved.state_dict() | heads)


def _check_tokenizer(name: str, tokenizer: Any) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(f"{name} has no fast tokenizer, which is needed to map tokens to characters.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files. Save the model's tokenizer there with save_pretrained.")


def logits_function(model: nn.Module, device: torch.device | None) -> LogitsFunction:
    """The model as inference takes it. The logits leave the device after every batch."""

    @torch.no_grad()
    def logits_of(batch: Batch) -> tuple[Floats, Floats | None]:
        names = batch.keys() & {*MODEL_INPUTS, "answer_type"}
        spans, types, _ = model_logits(model, {name: torch.as_tensor(batch[name], device=device) for name in names})
        return spans.cpu().numpy(), None if types is None else types.cpu().numpy()

    return logits_of


def model_logits(model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """(windows, tokens, 2) start and end logits with -inf at padding; for pages (windows, 5) type logits; and any
    `loss` that the model returns. It is given no labels, so a stock model returns none.
    """
    output = call_model(model, batch, output_hidden_states="answer_type" in batch)
    spans = torch.stack([output["start_logits"], output["end_logits"]], dim=-1).float()
    types = output["type_logits"].float() if "answer_type" in batch else None
    return spans.masked_fill(batch["attention_mask"][..., None] == 0, -torch.inf), types, output.get("loss")
