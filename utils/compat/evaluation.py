"""Names of version 0.1 that need no torch, and whose code has gone or changed its shape."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ..postprocess.combining import PRODUCT, Combination
from ..postprocess.decoding import DecodingArguments, Prediction
from ..reporting import findings
from ..reporting.summary import open_summary
from ..storage.logits import QuestionLogits
from ..storage.run_directory import RESULT_FOLDERS
from ..storage.run_files import CHECKPOINTS, SUMMARIES
from ..storage.saved_runs import SavedRun
from ..storage.weights import WEIGHTS
from . import with_old_arguments

Method = Literal["product", "mixture", "weighted", "gate"]
SAME_PAGES = "Save every reader's logits for the same files, with the same --max_*_samples and --subset_seed."
STRAY_BYTE = re.compile("[\udc80-\udcff]")
FOREIGN_RUN = re.compile("[\u00a1-\u024f]{5}")
RESULTS = (*RESULT_FOLDERS, "eval_results.json", "predict_results.json", *SUMMARIES)
TRAINING = (*WEIGHTS, "model.safetensors.index.json", CHECKPOINTS, "train_results.json", "trainer_state.json")

Combination.weights_for = with_old_arguments(Combination.weights_for, {"meeting": "alignment"})  # type: ignore[method-assign]


def product_of_experts(rows: Sequence[QuestionLogits], decoding: DecodingArguments) -> Prediction:
    """The product's best spans for one question."""
    return PRODUCT.predict(rows, decoding)


class Row(findings.Row):
    """A row of the ensemble's tables, with its combination first."""

    def __init__(
        self, combination: Combination, answered: Any = None, thresholds: Any = None, results: Any = None
    ) -> None:
        tables: Any = ({} if table is None else table for table in (answered, thresholds, results))
        super().__init__(*tables, combination=combination)  # type: ignore[misc]


def run_summary_stage(
    stage: str,
    arguments: Mapping[str, Any],
    members: Sequence[SavedRun],
    baselines: Sequence[SavedRun],
    summarise: Callable[[Path], findings.Findings],
) -> str:
    """Have `summarise` write its answers to --output_dir, unless they are there already. Returns the tables."""
    with open_summary(stage, arguments, members, baselines) as summary:
        if not summary.is_finished:
            summary.finish(summarise(summary.directory.path))
        return summary.tables()
