"""How texts are compared in each --language: by MLQA's rules, or by characters as in KorQuAD and JGLUE."""

import functools
import re
import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import InputError, logger, some_of
from .examples import QuestionSet
from .normalization import WITHOUT_PUNCTUATION, normalize_answer

MLQA_ARTICLES = {
    "en": r"\b(a|an|the)\b",
    "es": r"\b(un|una|unos|unas|el|la|los|las)\b",
    "de": r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b",
    "vi": r"\b(của|là|cái|chiếc|những)\b",
    "ar": "ال",
    "hi": None,
    "zh": None,
}
LANGUAGES = (*MLQA_ARTICLES, "ko", "ja")
KOREAN_QUOTES = re.compile("['\"《》<>〈〉()‘’]")
CHINESE_CHARACTER = re.compile("([\u4e00-\u9fa5])")
# Arabic, Devanagari, kana, Chinese characters and Hangul.
OTHER_SCRIPTS = re.compile("[\u0620-\u064a\u0904-\u0939\u3041-\u30fa\u4e00-\u9fff\uac00-\ud7a3]")
MANY_IN_OTHER_SCRIPTS = 0.2


@functools.lru_cache(maxsize=2**16)
def normalized(text: str, language: str) -> str:
    """What exact match compares. Without a language, by SQuAD's rules."""
    if not language:
        return normalize_answer(text)
    text = text.lower()
    if language == "ko":
        text = KOREAN_QUOTES.sub(" ", text).translate(WITHOUT_PUNCTUATION)
    elif language == "ja":
        text = text.rstrip("。")
    else:
        text = "".join(c for c in text if c not in string.punctuation and not unicodedata.category(c).startswith("P"))
        if articles := MLQA_ARTICLES[language]:
            text = re.sub(articles, " ", text)
        if language == "zh":
            text = CHINESE_CHARACTER.sub(r" \1 ", text)
    return " ".join(text.split())


def f1_units(normalized_text: str, language: str) -> list[str]:
    """What F1 counts: words, or in Korean and Japanese characters. KorQuAD skips spaces, and JGLUE does not."""
    if language == "ko":
        return list(normalized_text.replace(" ", ""))
    return list(normalized_text) if language == "ja" else normalized_text.split()


def warn_of_script(questions: QuestionSet) -> None:
    """Warn if many answers are in a script that SQuAD's rules score unfairly, and no language was given."""
    answers = [example.answers[0] for example in questions.examples if example.answers]
    if not questions.language and sum(map(bool, map(OTHER_SCRIPTS.search, answers))) > MANY_IN_OTHER_SCRIPTS * len(
        answers
    ):
        logger.warning(
            f"{questions.name}: SQuAD's rules for English words and punctuation score these answers too low. "
            f"Pass --language with one of {', '.join(LANGUAGES)}."
        )


@dataclass(frozen=True, kw_only=True)
class LanguageArguments:
    """The flag that chooses the rules of scoring."""

    language: list[str] = field(
        default_factory=list,
        metadata={"help": f"CODE for all datasets, or NAME=CODE: score by the rules for {', '.join(LANGUAGES)}."},
    )

    def language_of(self, name: str) -> str:
        """A dataset's language; empty for SQuAD's rules."""
        codes = {dataset: code for dataset, _, code in (word.rpartition("=") for word in self.language)}
        return codes.get(name, codes.get("", ""))

    def check_language_names(self, names: Sequence[str]) -> None:
        """Refuse an unknown code, or a name that is not among the run's datasets."""
        for word in self.language:
            name, _, code = word.rpartition("=")
            if code not in LANGUAGES:
                raise InputError(
                    f"--language {word}: choose from {', '.join(LANGUAGES)}, or leave it out for SQuAD's rules."
                )
            if name and name not in names:
                raise InputError(f"--language {word}: no dataset is named {name}. There are {some_of(names)}.")
