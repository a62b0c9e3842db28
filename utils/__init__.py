"""The helpers of the run_*.py scripts. Installed, this package is `qa_experts`."""

from typing import TYPE_CHECKING, Any

from . import compat  # noqa: F401  (Makes the import paths of earlier releases work.)
from .errors import InputError

if TYPE_CHECKING:
    from .serving.reader import Reader

__all__ = ["InputError", "Reader"]


def __getattr__(name: str) -> Any:
    if name != "Reader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .serving.reader import Reader  # Only on demand, since it imports torch.

    return Reader
