"""The helpers of the run_*.py scripts. Installed, this package is `qa_experts`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError as InputError

if TYPE_CHECKING:
    from .serving.reader import Reader as Reader

__version__ = "0.5.0"

# These are imported only on demand, since some take seconds.
_HOMES = {
    "DocumentIndex": ".documents.document_index",
    "Ensemble": ".postprocess.ensemble",
    "ExpertLogits": ".postprocess.ensemble",
    "QuestionAnsweringPipeline": ".serving.pipelines",
    "Reader": ".serving.reader",
    "ReaderLogits": ".pages.reader_logits",
    "Stack": ".pages.stack",
    "pipeline": ".serving.pipelines",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name.startswith("run_"):
        return import_module(".__main__", __name__).import_script(name)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
