"""Answer your own questions with a checkpoint, a Hub model, an ensemble or a QuesBELM stack.

    python run_answer.py --model runs/ensemble --question "Who won?" --context "Mira won the race."
    python run_answer.py --model runs/stack --question "Who won?" --context_file article.txt

Or many, from JSON Lines of {"question": ..., "context": ...} or of Natural Questions pages, to JSON Lines:

    python run_answer.py --model runs/ensemble < questions.jsonl > answers.jsonl
"""

from collections.abc import Sequence

from utils.command_line import Parser, build
from utils.errors import leaves_work_to_first_process, run_script
from utils.serving.answering import AskingArguments, answer_many, answer_one


def main(argv: Sequence[str] | None = None) -> None:
    """Answer one question, or a file or stream of them."""
    arguments = build(AskingArguments, Parser(__doc__, [AskingArguments]).given_flags(argv))
    if leaves_work_to_first_process():
        return
    for line in answer_many(arguments) if arguments.question is None else [answer_one(arguments)]:
        print(line, flush=True)


if __name__ == "__main__":
    run_script(main)
