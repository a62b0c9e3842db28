"""The helpers of the run_*.py scripts. Installed, this package is `qa_experts`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .data.document_index import DocumentIndex
    from .serving.pipelines import QuestionAnsweringPipeline, pipeline
    from .serving.reader import Reader

__all__ = ["DocumentIndex", "InputError", "QuestionAnsweringPipeline", "Reader", "pipeline"]

# These are imported only on demand, since some take seconds.
_HOMES = {
    "DocumentIndex": ".data.document_index",
    "QuestionAnsweringPipeline": ".serving.pipelines",
    "Reader": ".serving.reader",
    "pipeline": ".serving.pipelines",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
