"""What `export` checks before it keeps a bundle: each graph's logits, and the F1 of the whole."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.examples import AnswerType, Example, QuestionSet, digest
from ..data.formats import LayoutArguments
from ..data.languages import languages_of
from ..data.records import read_records
from ..errors import InputError, logger
from ..models.batching import Batch
from ..models.windows import Windower
from ..pages.examples import Page
from ..pages.formats import parse_page, parse_prediction
from ..pages.metrics import official_scores
from ..postprocess.metrics import question_scores
from .reader import Reader
from .running import RunningModel

MOST_F1_LOST = 1.0
# The mean difference of the logits from torch's, as a share of their standard deviation.
TOLERANCES = {"fp32": 1e-3, "int8": 0.1}
STORY = (
    "In May 1911 the ferry Solveig left Arendal with 212 people on board. Her captain, Jonas Berg, had sailed the "
    "route for nine years. Near the lighthouse a valve broke, and the crew needed 40 minutes to mend it. "
)


def _probes(model: RunningModel) -> list[Example]:
    """Windows from a few tokens to the full length. For pages they are candidates."""
    kind = AnswerType.NONE if model.reads_pages else None
    contexts = ["Jonas Berg.", STORY, STORY * (model.window_settings.max_seq_length // 40 + 1)]
    return [Example("probe", "Who was the captain of the ferry?", text, answer_type=kind) for text in contexts]


def probe_batch(model: RunningModel) -> Batch:
    """A short and a longer window, to trace the model with."""
    return model.collator.arrays(
        list(Windower(model.tokenizer, model.window_settings).windows(_probes(model), [0] * 3))[:2]
    )


def check_logits(original: RunningModel, exported: RunningModel, precision: str) -> float:
    """The mean difference between two models' logits. It is an error if that is more than rounding explains."""

    def logits(model: RunningModel, kind: str) -> np.ndarray:
        return np.concatenate([getattr(row, kind).ravel() for row in rows[model]])

    rows = {model: model.logits(_probes(original)).rows for model in (original, exported)}
    kinds = ["logits", "null_logits", *(["type_logits"] if original.reads_pages else [])]
    spread = max(float(np.concatenate([logits(original, kind) for kind in kinds]).std()), 1e-3)
    difference = max(float(np.abs(logits(exported, kind) - logits(original, kind)).mean()) for kind in kinds)
    if difference > TOLERANCES[precision] * spread:
        remedy = " Export it in fp32." if precision == "int8" else ""
        raise InputError(f"In ONNX, the logits of {original.path} differ from torch's by {difference:.2g}.{remedy}")
    logger.info(f"Its logits differ from torch's by {difference:.2g} on average.")
    return difference


class Validation:
    """The labelled questions or pages of --validation_file, of which there may be none."""

    def __init__(self, files: Sequence[str], layout: LayoutArguments, for_pages: bool) -> None:
        self.datasets: list[QuestionSet] = []
        self.pages: list[Page] = []
        for source in layout.resolve(files):
            if for_pages:
                records = read_records(source.location, encoding=source.encoding)
                self.pages += [parse_page(record, location) for location, record in records]
            else:
                self.datasets.append(layout.read(source)[0])
        if not all(dataset.labelled for dataset in self.datasets) or not all(page.annotations for page in self.pages):
            raise InputError("--validation_file needs answers, to score the bundle against.")
        self.fingerprint = digest([[data.fingerprint for data in self.datasets], [p.fingerprint for p in self.pages]])

    def scores(self, reader: Reader) -> dict[str, float]:
        """The reader's F1, pooled over the files. For pages, the long and the short F1 at the best thresholds."""
        if self.pages:
            found = reader.answer(self.pages, abstains=False)
            answers = dict(parse_prediction(ranked[0]["prediction"], "a prediction") for ranked in found)
            figures = official_scores(answers, {page.id: page.annotations for page in self.pages})
            return {f"{kind} F1": 100 * figures[f"{kind}-best-threshold-f1"] for kind in ("long", "short")}
        f1 = [
            question_scores(ranked[0]["answer"], example.answers, dataset.version_2, language)[1]
            for dataset in self.datasets
            for example, language, ranked in zip(
                dataset.examples, languages_of(dataset), reader.answer(dataset.examples), strict=True
            )
        ]
        return {"F1": 100 * float(np.mean(f1))} if f1 else {}

    def check(self, bundle: Path, expected: dict[str, float]) -> dict[str, dict[str, float]]:
        """The scores of the bundle beside the `expected` ones. It is an error if it loses more than MOST_F1_LOST."""
        found = self.scores(Reader(bundle)) if expected else {}
        for name, score in found.items():
            result = f"The bundle's {name} is {score:.2f}, and that of the model in fp32 {expected[name]:.2f}."
            if score < expected[name] - MOST_F1_LOST:
                raise InputError(
                    f"{result} That is more than {MOST_F1_LOST:g} lower, so it is not kept. Export in fp32."
                )
            logger.info(result)
        return {"bundle": found, "torch": expected} if found else {}
