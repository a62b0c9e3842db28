"""What `Reader` hands to the models that answer for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..data.examples import Example
from ..errors import InputError
from ..text.visible_text import VisibleText

Result = dict[str, Any]


@dataclass(frozen=True)
class AnswerOptions:
    """The arguments of a call of `Reader`. For one that is None, the run decides."""

    top_k: int = 1
    max_answer_len: int | None = None
    abstains: bool | None = None
    max_windows: int | None = None
    window_changes: Mapping[str, int] = field(default_factory=dict)  # Fields of `WindowArguments`.

    def __post_init__(self) -> None:
        for name in ("top_k", "max_answer_len", "max_windows"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise InputError(f"{name} must be at least 1.")


@dataclass(frozen=True, slots=True)
class HtmlQuestion(Example):
    """A question on an HTML page. Its `context` is the page's readable text."""

    html: VisibleText = field(kw_only=True)
