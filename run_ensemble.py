"""Step 3: combine the experts' saved logits. It needs no model, no data files and no torch.

    python run_ensemble.py --experts runs/experts/* --baseline runs/multi --output_dir runs/ensemble

Give the mean and standard deviation over finished runs, such as seeds:

    python run_ensemble.py --summarize runs/seed_*/ensemble --output_dir runs/summary

Or only score a file of predictions, as the official SQuAD scripts would:

    python run_ensemble.py --score runs/ensemble/predict/race/predictions.json --gold datasets/oodomain_val/race
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from utils.command_line import Flags, Parser, build
from utils.commands.score import ScoreArguments, score_predictions
from utils.commands.summarize import SummarizeArguments, summarize
from utils.data.formats import LayoutArguments
from utils.data.languages import LanguageArguments
from utils.errors import leaves_work_to_first_process, run_script
from utils.postprocess.base import build_rows
from utils.postprocess.combining import METHODS, SETTINGS_HELP
from utils.postprocess.decoding import DecodingArguments
from utils.postprocess.ensemble import Ensemble, ExpertLogits
from utils.reporting.ensemble_findings import ensemble_findings
from utils.reporting.summary import ComparisonArguments, open_summary


@dataclass(frozen=True)
class EnsembleArguments(ComparisonArguments):
    """The flags that say what is combined, and how."""

    experts: list[str] = field(default_factory=list, metadata={"help": "Output directories with saved logits."})
    method: str = field(
        default="product",
        metadata={
            "choices": METHODS,
            "help": "product is the paper's. weighted, gate, route and best are fitted on the validation files.",
        },
    )
    method_settings: list[str] = field(default_factory=list, metadata={"help": SETTINGS_HELP})
    compare_methods: bool = field(default=False, metadata={"help": "Give every --method a row in the tables."})


FLAGS = [EnsembleArguments, DecodingArguments, SummarizeArguments, ScoreArguments, LayoutArguments]


def combine(given: Flags) -> None:
    """Combine experts, and report on the result."""
    args = build(EnsembleArguments, given)

    # 1. Open the experts' saved logits, and align them: the same questions, in the same order.
    others = args.open_others("--experts", args.experts, "questions")
    logits = ExpertLogits.read(args.experts, build(LanguageArguments, given))
    decoding = logits.decoding(given)

    with open_summary("run_ensemble.py", FLAGS, given | vars(decoding), logits.runs, others) as summary:
        if summary.is_finished:
            return

        # 2. Fit on the validation files. The paper's product has nothing to fit but a threshold and a temperature.
        ensemble = Ensemble.fit(args.method, logits, decoding, method_settings=args.method_settings)

        # 3. Answer. The paper's formula is product_of_experts, in utils/postprocess/combining.py.
        answers = ensemble.predict(logits)

        # 4. Score it beside each expert, the baseline and any compared runs.
        methods = [method for method in logits.possible_methods() if args.compare_methods and method != args.method]
        rows = build_rows(answers, logits, others, bool(args.baseline), methods)

        # 5. Save what Reader needs to answer in the same way, and report.
        ensemble.save(summary.path)
        summary.finish(answers, ensemble_findings(rows))


def main(argv: Sequence[str] | None = None) -> None:
    """Do what the flags ask for."""
    given = Parser(__doc__, FLAGS).given_flags(argv)
    if leaves_work_to_first_process():
        return
    if given.get("score") or given.get("gold"):
        print(score_predictions(given, "questions"))
    elif given.get("summarize"):
        print(summarize(given), end="")
    else:
        combine(given)


if __name__ == "__main__":
    run_script(main)
