"""--score: the official scorer's figures for one file of predictions."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from ..command_line import Flags, build
from ..data.formats import LayoutArguments
from ..errors import InputError
from ..pages.formats import read_gold, read_predictions
from ..pages.metrics import official_scores
from ..postprocess.answered import score_file


@dataclass(frozen=True)
class ScoreArguments:
    """The flags that only score a file."""

    score: str = field(
        default="", metadata={"help": "Only score this file of predictions, as the official script would."}
    )
    gold: str = field(default="", metadata={"help": "The labelled data that --score is checked against."})


def score_predictions(flags: Flags, kind: str) -> str:
    """The figures as JSON. `kind` is "questions" or "pages"."""
    if not (flags.get("score") and flags.get("gold")):
        raise InputError("--score PREDICTIONS and --gold FILE go together.")
    predictions, data = Path(flags["score"]), build(LayoutArguments, flags)
    sources = data.resolve([flags["gold"]])
    if kind == "pages":
        gold = dict(page for source in sources for page in read_gold(source).items())
        return json.dumps(official_scores(read_predictions(predictions), gold))
    if len(sources) > 1:
        raise InputError(f"--gold takes one dataset, and {flags['gold']} holds {len(sources)}.")
    data.check_language_names([sources[0].name])
    return json.dumps(score_file(predictions, data.read(sources[0])[0]))
