"""Answer your own questions with a checkpoint, a Hub model, an ensemble, a QuesBELM stack or a bundle.

    python run_answer.py --model runs/ensemble --question "Who won?" --context "Mira won the race."
    python run_answer.py --model runs/stack --question "Who won?" --context_file article.txt

Or many, from JSON Lines of {"question": ..., "context": ...} or of Natural Questions pages, to JSON Lines:

    python run_answer.py --model runs/ensemble < questions.jsonl > answers.jsonl

Or pages, to the official predictions and Kaggle's file:

    python run_answer.py --model runs/stack --input_file pages.jsonl.gz --output_dir runs/kaggle
"""

from collections.abc import Sequence

from utils.command_line import Parser
from utils.commands.answer import RunAnswerArguments, answer_many, answer_one, run_answer_arguments, submit_pages
from utils.errors import leaves_work_to_first_process, run_script


def main(argv: Sequence[str] | None = None) -> None:
    """Answer one question, or a file or stream of them."""
    arguments = run_answer_arguments(Parser(__doc__, [RunAnswerArguments]).given_flags(argv))
    if leaves_work_to_first_process():
        return
    if arguments.question is not None:
        print(answer_one(arguments), flush=True)
    elif arguments.output_dir:
        print(submit_pages(arguments))
    else:
        for line in answer_many(arguments):
            print(line, flush=True)


if __name__ == "__main__":
    run_script(main)
