"""Word dropout: each epoch, delete other random words from the question and the context, but never from the answer.

Iyyer and others, "Deep Unordered Composition Rivals Syntactic Methods for Text Classification" (2015). The rate is
that of random deletion in Wei and Zou, "EDA: Easy Data Augmentation Techniques" (2019).

    python run_multidataset.py --idea recipes/ideas/word_dropout.py --word_dropout 0.1 ...
"""

import re
from dataclasses import dataclass, field, replace

import numpy as np
from qa_experts.data.examples import Example, edit_context


@dataclass
class Flags:
    word_dropout: float = field(default=0.1, metadata={"help": "The chance that a word is deleted."})


def augment(example: Example, random: np.random.Generator, flags: Flags) -> Example:
    """The example that this epoch trains on."""
    edits = []
    for word in re.finditer(r"\S+\s*", example.context):
        is_in_answer = any(start < word.end() and word.start() < end for start, end in example.spans)
        if not is_in_answer and random.random() < flags.word_dropout:
            edits.append((word.start(), word.end(), ""))
    kept = [word for word in example.question.split() if random.random() >= flags.word_dropout]
    # edit_context moves the answer's span along with its text.
    return replace(edit_context(example, edits), question=" ".join(kept) or example.question)
