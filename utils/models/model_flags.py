"""The flags that say which model is loaded, and what it reads. --help needs them, so nothing here is slow to import."""

from dataclasses import dataclass, field
from typing import Literal

from ..errors import InputError, check_range

Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
DEFAULT_READER, DEFAULT_RANKER = "deepset/tinyroberta-squad2", "cross-encoder/ms-marco-MiniLM-L6-v2"
NO_RANKER = "none"


@dataclass(frozen=True)
class ModelArguments:
    """The flags that say which model is loaded, and how."""

    model_name_or_path: str = field(
        default="", metadata={"main": True, "help": "A checkpoint directory, or a model on the Hub."}
    )
    model_revision: str = field(default="main", metadata={"help": "Branch, tag or commit of a Hub model."})
    trust_remote_code: bool = field(default=False, metadata={"help": "Run the model's own code from the Hub."})
    cache_dir: str | None = field(default=None, metadata={"help": "Where Hub models and windows are cached."})
    dropout: float | None = field(
        default=None, metadata={"help": "Replaces every dropout rate of the model, also in the saved checkpoint."}
    )
    freeze_layers: int | None = field(
        default=None,
        metadata={
            "main": True,
            "help": "Do not train the embeddings and this many of the lowest layers, which makes steps faster.",
        },
    )

    def __post_init__(self) -> None:
        if not self.model_name_or_path:
            raise InputError("--model_name_or_path is needed: a checkpoint directory, or a model on the Hub.")
        if not 0 <= (self.dropout or 0) < 1:
            raise InputError("--dropout must be at least 0 and below 1.")


@dataclass(frozen=True)
class WindowArguments:
    """The flags that set the size of windows."""

    max_seq_length: int = field(
        default=384,
        metadata={"main": True, "help": "Tokens in a window, question included. Lower it if memory runs out."},
    )
    doc_stride: int = field(
        default=128, metadata={"main": True, "help": "Context tokens that neighbouring windows share."}
    )
    max_query_length: int | None = field(
        default=None, metadata={"help": "Cut questions to this many tokens. If not given, half a window is read."}
    )

    def __post_init__(self) -> None:
        check_range(self, "doc_stride", least=0)
        check_range(self, "max_query_length", least=1)
