"""`ask` on real documents, with its defaults.

    python -m benchmarks.documents --jobs aws tables television articles facts papers manuals edit

DATA/documents has the archives and their questions. With `--reranker none`, BM25 ranks alone, which is the baseline.
Times need a quiet machine.
"""

import argparse
import csv
import itertools
import json
import random
import re
import shutil
import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from utils import Reader
from utils.data.examples import draw_questions, sample_by_hash
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.postprocess.metrics import question_scores, squad_v1
from utils.reporting.tables import markdown_table

from .answering import Rows, covid_papers, timed
from .processes import DATA

Found = dict[str, Any]

MARKDOWN_TABLE = re.compile(r"^(\|.*)\n\| *---.*\n((?:\|.*\n){3,})", re.MULTILINE)
PLAIN_CELL = re.compile(r"\w[\w .,%/-]{0,30}")


def stands_out(passages: list[Found]) -> str:
    """The answer that is set above the passages, if any."""
    return next((found["answer"] for found in passages if found["stands_out"]), "")


def may_answer(passages: list[Found]) -> bool:
    return any(found["sentence"] and not found["doubt"] for found in passages)


def shown_first(passages: list[Found]) -> str:
    return stands_out(passages) or next((found["sentence"] for found in passages), "")


def cell_questions(markdown: str) -> list[tuple[str, str]]:
    """A question and its answer for each short cell of a page's tables, in the words of its column and its row."""
    answers = defaultdict(list)
    for head, body in MARKDOWN_TABLE.findall(markdown.replace("\\", "")):
        header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in [head, *body.splitlines()])
        for row in rows:
            for column, cell in zip(header[1:], row[1:], strict=False):
                if all(map(PLAIN_CELL.fullmatch, (row[0], column, cell))):
                    answers[f"What is the {column} of {row[0]}?"].append(cell)
    return [(question, cells[0]) for question, cells in answers.items() if len(cells) == 1]


class Benchmark:
    """A method for each job."""

    def __init__(self, folder: Path, reranker: str | None, is_tuning: bool) -> None:
        self.folder, self.is_tuning = folder, is_tuning
        self.reader = Reader("deepset/tinyroberta-squad2", reranker=reranker)
        self.reader.ranker()

    def unpacked(self, name: str) -> tuple[Path, list[Found]]:
        if not (self.folder / name).exists():
            shutil.unpack_archive(DATA / f"documents/{name}.tar.xz", self.folder)
        lines = (DATA / f"documents/{name}_questions.jsonl").read_bytes().splitlines()
        return self.folder / name, list(map(json.loads, lines))

    def written(self, name: str, texts: list[str]) -> Path:
        (folder := self.folder / name).mkdir(exist_ok=True)
        for number, text in enumerate(texts):
            (folder / f"{number}.txt").write_text(text, encoding="utf-8")
        return folder

    def scored(self, title: str, folder: Path, questions: list[Found], **options: Any) -> Rows:
        index, golds = self.reader.index(folder), [asked["answers"] for asked in questions]
        seconds, found = timed(partial(self.reader.ask, documents=index, **options), [q["question"] for q in questions])
        shorts = [next((each["answer"] for each in passages if each["answer"]), "") for passages in found]
        places = [
            [index.relative_name(each["document"]) == asked["document"] for each in passages]
            for passages, asked in zip(found, questions, strict=True)
        ]
        figures = {
            "F1 of what is shown first": f"{squad_v1(list(map(shown_first, found)), golds)['f1']:.1f}",
            "F1 of the short answer": f"{squad_v1(shorts, golds)['f1']:.1f}",
            "the first document is right": sum(any(own[:1]) for own in places),
            "it is called a near miss": sum(
                own[0] and bool(each[0]["doubt"]) for own, each in zip(places, found, strict=True) if own
            ),
            "it is among three": sum(map(any, places)),
            "seconds": f"{seconds:.2f}",
        }
        return [[title, *figures], [f"{len(questions)} questions", *map(str, figures.values())]]

    def aws(self) -> Rows:
        """Customers' questions about 2,757 Markdown pages. Then the same, with a reader that always answers."""
        always = self.scored("", *self.unpacked("aws"), handle_impossible_answer=False)[1]
        return [*self.scored("AWS", *self.unpacked("aws")), ["always answering", *always[1:]]]

    def tables(self) -> Rows:
        """A question about one cell in each of 100 AWS pages. It is asked of that page alone."""
        pages = {page: page.read_text("utf-8") for page in sorted(self.unpacked("aws")[0].rglob("*.md"))}
        questions = {page: asked for page, text in pages.items() if (asked := cell_questions(text))}
        draw, right, standing = random.Random(0), [], []
        for page in draw.sample(list(questions), 100):
            question, cell = draw.choice(questions[page])
            passages = self.reader.ask(question, {page.name: pages[page]})
            right.append(question_scores(passages[0]["answer"], [cell], True)[1] >= 0.5)
            if stands_out(passages):
                standing.append(question_scores(stands_out(passages), [cell], True)[1] >= 0.5)
        header = ["tables", "the short answer is right", "a right one stands out", "a wrong one stands out"]
        return [header, ["100 questions", str(sum(right)), str(sum(standing)), str(standing.count(False))]]

    def television(self) -> Rows:
        """Questions about a manual, most of which ask how to do something. Half of its sections are kept apart."""
        folder, questions = self.unpacked("tv")
        sections = {asked["document"] for asked in questions}
        apart = sample_by_hash(sections, len(sections) // 2, seed=0)
        return self.scored("television", folder, [q for q in questions if (q["document"] in apart) == self.is_tuning])

    def papers(self) -> Rows:
        """COVID-QA's papers as a folder of text files, with a reader that always answers."""
        texts, examples = covid_papers(DATA / "covidqa/covidqa.json.gz", 100)
        questions = [
            {"question": each.question, "answers": each.answers, "document": f"{texts.index(each.context)}.txt"}
            for each in examples
        ]
        return self.scored("COVID-QA", self.written("papers", texts), questions, handle_impossible_answer=False)

    def articles(self) -> Rows:
        """SQuAD 2.0's articles as text files. A quarter of their paragraphs are kept apart, to choose settings on."""
        file = DATA / "squad2/dev-v2.0.json"
        articles = [
            [each["context"] for each in entry["paragraphs"]] for entry in json.loads(file.read_bytes())["data"]
        ]
        index = self.reader.index(self.written("articles", list(map("\n\n".join, articles))))
        questions = read_questions(Source("squad2", file))[0]
        apart = sample_by_hash(questions.passage_keys, len(set(questions.passage_keys)) // 4, seed=0)
        questions = questions.take((key in apart) == self.is_tuning for key in questions.passage_keys)
        rows = [["SQuAD 2.0", "an answer stands out", "and has an F1 of 50 or more"]]
        for title, has_answer in {"no answer": False, "an answer": True}.items():
            part = questions.take(bool(each.answers) == has_answer for each in questions.examples)
            drawn = draw_questions(part, 120 if self.is_tuning else 200, seed=0).examples
            given = [(stands_out(self.reader.ask(each.question, index)), each.answers) for each in drawn]
            scores = [question_scores(text, golds, True)[1] for text, golds in given if text]
            rows.append([f"{len(drawn)} with {title}", str(len(scores)), str(sum(f1 >= 0.5 for f1 in scores))])
        return rows

    def facts(self) -> Rows:
        """Model-written facts, each with a question in other words and a near miss. Half are kept apart."""
        with Path(__file__).with_name("facts.csv").open(encoding="utf-8", newline="") as file:
            facts = list(csv.DictReader(file))
        pages: dict[str, str] = {}
        for (title, heading), section in itertools.groupby(facts, lambda fact: (fact["document"], fact["heading"])):
            text = " ".join(fact["fact"] for fact in section)
            pages[f"{title}.md"] = pages.get(f"{title}.md", f"# {title}\n") + f"\n## {heading}\n\n{text}\n"
        index = self.reader.index(pages)
        # Each section has two facts of one kind. Which of them is kept apart changes from one section to the next.
        asked = [fact for number, fact in enumerate(facts) if (number % 4 in (0, 3)) == self.is_tuning]
        found = [self.reader.ask(fact["question"], index) for fact in asked]
        given = [(stands_out(passages), fact["answer"]) for passages, fact in zip(found, asked, strict=True)]
        true = [question_scores(text, [gold], True)[1] >= 0.5 for text, gold in given if text]
        misses = [self.reader.ask(fact["near_miss"], index) for fact in asked]
        figures = {
            "the true answer stands out": sum(true),
            "a wrong one does": true.count(False),
            "a near miss stands out": sum(map(bool, map(stands_out, misses))),
            "it is said to answer, perhaps": sum(map(may_answer, misses)),
            "a true one is called a near miss": sum(not may_answer(passages) for passages in found),
        }
        return [["facts", *figures], [f"{len(asked)} of each", *map(str, figures.values())]]

    def manuals(self) -> Rows:
        """Questions in a user's own words about four manuals, of which some have no answer."""
        folder, questions = self.unpacked("manuals")
        indexes = {path.name: self.reader.index(path) for path in folder.iterdir()}
        held, marked, short, silent = [], [], [], []
        for asked in questions:
            passages = self.reader.ask(asked["question"], indexes[asked["folder"]], top_k=5)
            if asked["answers"]:
                held.append(any(re.search(asked["evidence"], each["long_answer"]) for each in passages))
                marked.append(bool(re.search(asked["evidence"], shown_first(passages))))
                short.append(question_scores(shown_first(passages), asked["answers"], True)[1])
            else:
                silent.append(not stands_out(passages))
        header = ["the answer is in five passages", "in what is shown first", "none stands out, where there is none"]
        counts = (f"{sum(each)} of {len(each)}" for each in (held, marked, silent))
        return [[*header, "F1 of what is shown first"], [*counts, f"{100 * statistics.fmean(short):.1f}"]]

    def edit(self) -> Rows:
        """The seconds that a search of the AWS pages takes before any model, with and without an edit to one page."""
        folder = self.unpacked("aws")[0]
        index, rows = self.reader.index(folder), [["edited", "seconds, the median of five"]]
        for is_edited in (False, True):
            seconds = []
            for page in sorted(folder.rglob("*.md"))[::600]:
                if is_edited:
                    page.write_bytes(page.read_bytes())
                seconds.append(timed(partial(index.best, count=20), ["What is the largest volume?"])[0])
            rows.append([str(is_edited), f"{statistics.median(seconds):.2f}"])
        return rows


def main() -> None:
    jobs = ["aws", "tables", "television", "articles", "facts", "papers", "manuals", "edit"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--reranker")
    parser.add_argument("--tuning", action="store_true", help="Ask the questions that are kept apart to choose on.")
    parser.add_argument("--folder", type=Path, help="Keeps the unpacked documents, and so their index, between runs.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(flags.folder or Path(folder), flags.reranker, flags.tuning)
        for job in flags.jobs:
            print(markdown_table(getattr(benchmark, job)()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
