"""How texts are compared in each --language: by MLQA's rules, or by characters as in KorQuAD and JGLUE."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..errors import InputError, some_of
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
LANGUAGES = (*MLQA_ARTICLES, "ko", "ja", "characters", "squad")
KOREAN_QUOTES = re.compile("['\"《》<>〈〉()‘’]")
CHINESE_CHARACTER = re.compile("([\u4e00-\u9fa5])")
# The rules for each script that SQuAD's would score unfairly. The last are Thai, Lao, Myanmar and Khmer.
SCRIPTS = {
    "ar": re.compile("[\u0620-\u064a]"),
    "hi": re.compile("[\u0904-\u0939]"),
    "ko": re.compile("[\uac00-\ud7a3]"),
    "zh": re.compile("[\u3041-\u30fa\u4e00-\u9fff]"),
    "characters": re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"),
}
KANA = re.compile("[\u3041-\u30fa]")
OTHER_WORD = re.compile("[A-Za-z\u00c0-\u052f]+")  # Latin, Greek or Cyrillic.
CHARACTERS_READ = 2000  # The start of a context shows its script.


@functools.lru_cache(maxsize=2**16)
def normalized(text: str, language: str) -> str:
    """What exact match compares. Without a language, by SQuAD's rules."""
    if language in ("", "squad"):
        return normalize_answer(text)
    text = text.lower()
    if language == "ko":
        text = KOREAN_QUOTES.sub(" ", text).translate(WITHOUT_PUNCTUATION)
    elif language == "ja":
        text = text.rstrip("。")
    else:
        text = "".join(c for c in text if c not in string.punctuation and not unicodedata.category(c).startswith("P"))
        if articles := MLQA_ARTICLES.get(language):
            text = re.sub(articles, " ", text)
        if language == "zh":
            text = CHINESE_CHARACTER.sub(r" \1 ", text)
    return " ".join(text.split())


def f1_units(normalized_text: str, language: str) -> list[str]:
    """What F1 counts: words or characters. KorQuAD skips spaces, and JGLUE does not."""
    if language in ("ko", "characters"):
        return list(normalized_text.replace(" ", ""))
    return list(normalized_text) if language == "ja" else normalized_text.split()


@functools.lru_cache(maxsize=2**16)
def _language_of_text(text: str) -> str:
    """The rules for the script that most of a text is in. A few foreign names in an English text change nothing."""
    counts = {language: len(script.findall(text)) for language, script in SCRIPTS.items()}
    language = max(counts, key=counts.__getitem__)
    if not counts[language] or counts[language] <= len(OTHER_WORD.findall(text)):
        return "squad"
    return "ja" if language == "zh" and 10 * len(KANA.findall(text)) > counts["zh"] else language


def languages_of(questions: QuestionSet) -> list[str]:
    """The rules by which each question is scored: the dataset's --language, or else those for its context's script."""
    return [
        questions.language
        or ("squad" if example.context.isascii() else _language_of_text(example.context[:CHARACTERS_READ]))
        for example in questions.examples
    ]


def named_rules(datasets: Iterable[QuestionSet]) -> dict[str, str]:
    """For each scored dataset whose rules are not just SQuAD's, their codes."""
    codes = {data.name: ", ".join(sorted(set(languages_of(data)))) for data in datasets if data.labelled}
    return {name: code for name, code in codes.items() if code != "squad"}


@dataclass(frozen=True, kw_only=True)
class LanguageArguments:
    """The flag that chooses the rules of scoring."""

    language: list[str] = field(
        default_factory=list,
        metadata={
            "help": f"CODE for all datasets, or NAME=CODE: score by the rules for {', '.join(LANGUAGES)}. "
            "By default the text's script decides."
        },
    )

    def language_of(self, name: str) -> str:
        """A dataset's language; empty if the script of its text decides."""
        codes = {dataset: code for dataset, _, code in (word.rpartition("=") for word in self.language)}
        return codes.get(name, codes.get("", ""))

    def check_language_names(self, names: Sequence[str]) -> None:
        """Refuse an unknown code, or a name that is not among the run's datasets."""
        for word in self.language:
            name, _, code = word.rpartition("=")
            if code not in LANGUAGES:
                raise InputError(f"--language {word}: choose from {', '.join(LANGUAGES)}, or leave it out.")
            if name and name not in names:
                raise InputError(f"--language {word}: no dataset is named {name}. There are {some_of(names)}.")
