"""What was not as a file stated it: count it, tell the user, and stop if the file was probably misread."""

from dataclasses import dataclass, field

from ..errors import InputError, logger, some_of
from .examples import Example, QuestionSet


@dataclass
class Repairs:
    """The ids of the questions that needed each kind of repair, and the questions set aside as unlabelled."""

    moved: list[str] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)
    unlabelled: list[Example] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)
    blank: list[str] = field(default_factory=list)


def log_repairs(name: str, repairs: Repairs) -> None:
    """Warn of each kind of repair, with its count and some ids."""
    kinds = {
        "{} unlabelled questions are neither trained on nor scored": [example.id for example in repairs.unlabelled],
        "{} questions had a wrong answer offset, now at the nearest occurrence of the text": repairs.moved,
        "the answers of {} questions are not in their contexts. They are scored, but not trained on": repairs.not_found,
        "{} records repeat a question and its id, and their answers are merged": repairs.merged,
        "{} questions are blank. They are scored, but not trained on": repairs.blank,
    }
    for message, ids in kinds.items():
        if ids:
            logger.warning(f"{name}: {message.format(f'{len(ids):,}')}: {some_of(ids)}.")


def check_answers_occur(questions: QuestionSet, location: object) -> None:
    """Refuse a dataset if most of its gold answers are not in their contexts, since a wrong column looks like that."""
    answered = [example for example in questions.examples if example.answers]
    absent = [example for example in answered if not example.spans]
    if 2 * len(absent) > len(answered):
        raise InputError(
            f"{location}: {len(absent):,} of {len(answered):,} gold answers are not in their contexts, such as "
            f"{absent[0].answers[0][:100]!r} for question {absent[0].id}. An answer must be a piece of its context. "
            "Check that it was saved as text, or name the right column with --columns answers=NAME."
        )
