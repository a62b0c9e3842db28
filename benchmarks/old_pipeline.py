"""`qa_experts.pipeline` beside that of transformers 4.57.1, on real questions.

    python -m benchmarks.old_pipeline OLD_PYTHON FILE... --questions 100

OLD_PYTHON is the interpreter of an environment that has torch and that version.
"""

import argparse
import json
import subprocess

from utils import pipeline
from utils.data.examples import QuestionSet, draw_questions
from utils.data.formats import read_questions
from utils.data.sources import resolve_sources

OLD = """import json, sys, transformers
print(json.dumps(transformers.pipeline("question-answering", model=sys.argv[1])(json.load(sys.stdin))))"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old_python")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--questions", type=int, default=100)
    flags = parser.parse_args()
    examples = [example for source in resolve_sources(flags.files) for example in read_questions(source)[0].examples]
    drawn = draw_questions(QuestionSet("all", examples), flags.questions, seed=0).examples
    records = [{"question": example.question, "context": example.context} for example in drawn]
    printed = subprocess.check_output([flags.old_python, "-c", OLD, flags.model], input=json.dumps(records), text=True)
    pairs = list(zip(json.loads(printed), pipeline("question-answering", model=flags.model)(records), strict=True))
    same = sum((old["start"], old["end"]) == (new["start"], new["end"]) for old, new in pairs)
    gap = max(abs(old["score"] - new["score"]) for old, new in pairs)
    print(f"The same span for {same} of {len(pairs)} questions. Scores differ by at most {gap:.1e}.")


if __name__ == "__main__":
    main()
