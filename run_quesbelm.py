"""QuesBELM's last stage: stack the readers' saved logits and set the thresholds. No model, data files or torch.

    python run_quesbelm.py --readers runs/readers/* --output_dir runs/stack
    python run_quesbelm.py --readers runs/readers/* --method learned --output_dir runs/learned

Or only score a file of predictions, as the official Natural Questions script would:

    python run_quesbelm.py --score runs/stack/predict/dev/predictions.json --gold data/dev.jsonl.gz
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from utils.command_line import Flags, Parser, build
from utils.commands.score import ScoreArguments, score_predictions
from utils.commands.summarize import SummarizeArguments, summarize
from utils.data.examples import digest
from utils.data.formats import ENCODING_HELP
from utils.data.text_files import read_json
from utils.errors import InputError, leaves_work_to_first_process, run_script
from utils.pages.reader_logits import ReaderLogits
from utils.pages.stack import STACKINGS, Stack, StackingArguments
from utils.postprocess.base import build_rows
from utils.reporting.page_findings import FIRST_PARAGRAPH, stack_findings
from utils.reporting.summary import ComparisonArguments, open_summary
from utils.storage.member_runs import open_saved_runs


@dataclass(frozen=True)
class StackArguments(ComparisonArguments):
    """The flags that say which readers are stacked, and how."""

    readers: list[str] = field(default_factory=list, metadata={"help": "Output directories with logits for pages."})
    method: str = field(
        default="average",
        metadata={
            "choices": STACKINGS,
            "help": "A weighted average of the readers, or a small model over all scores and each candidate's place.",
        },
    )
    numbers: str | None = field(
        default=None, metadata={"help": "Fit nothing: take the method, weights and thresholds of this ensemble.json."}
    )
    name: str = field(default=Stack.ROW, metadata={"help": "What the stack's row is called in the tables."})
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})

    def __post_init__(self) -> None:
        reserved = self.name in ("", FIRST_PARAGRAPH, *Stack.COMPARED_METHODS)
        if reserved or self.name.endswith("(baseline)") or self.name.startswith("without "):
            raise InputError(f"--name {self.name!r} could be mistaken for another row. Choose another.")


FLAGS = [StackArguments, StackingArguments, SummarizeArguments, ScoreArguments]


def stack_readers(given: Flags) -> None:
    """Stack readers, and report on the result."""
    args = build(StackArguments, given)

    # 1. Open the readers' saved logits, and align them: the same pages, and the candidates that all have read.
    others = args.open_others("--readers", args.readers, "pages")
    readers = open_saved_runs(args.readers, "pages")
    settings = StackingArguments.for_readers(readers, given)
    logits = ReaderLogits.of(readers, keep=Stack(settings=settings).answers_only)
    ready = Stack.given(args.numbers, logits, settings) if args.numbers else None

    flags = given | vars(settings) | {"numbers": ready and digest([read_json(Path(str(args.numbers)).expanduser())])}
    with open_summary("run_quesbelm.py", FLAGS, flags, logits.runs, others) as summary:
        if summary.is_finished:
            return

        # 2. Fit the weights and the thresholds on the validation pages.
        stack = ready or Stack.fit(args.method, logits, settings)

        # 3. Answer. The paper's formula is average_long_scores, in utils/pages/stack.py.
        answers = stack.predict(logits)

        # 4. Score it beside the first paragraph, each reader, the plain average and any compared runs.
        methods = ["average"] if args.method != "average" and len(args.readers) > 1 and not ready else []
        trivial = {FIRST_PARAGRAPH: stack.first_paragraphs(logits)}
        rows = build_rows(answers, logits, others, bool(args.baseline), methods, trivial, args.name)

        # 5. Save what Reader needs to answer in the same way, and report.
        stack.save(summary.path)
        summary.finish(answers, stack_findings(rows))


def main(argv: Sequence[str] | None = None) -> None:
    """Do what the flags ask for."""
    given = Parser(__doc__, FLAGS).given_flags(argv)
    if leaves_work_to_first_process():
        return
    if given.get("score") or given.get("gold"):
        print(score_predictions(given, "pages"))
    elif given.get("summarize"):
        print(summarize(given), end="")
    else:
        stack_readers(given)


if __name__ == "__main__":
    run_script(main)
