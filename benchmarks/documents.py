"""`ask` on real documents, beside the same search with BM25 as its only ranker.

    python -m benchmarks.documents --jobs aws manuals papers

DATA/documents has the archives and their questions. Run it on a quiet machine.
"""

import argparse
import json
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from utils.postprocess.metrics import squad_v1
from utils.reporting.tables import markdown_table
from utils.search.cascade import DEFAULT_READER
from utils.serving.reader import Reader

from .answering import Rows, covid_papers, timed
from .processes import DATA


class Benchmark:
    """A method for each job."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.readers = {"BM25 alone": Reader(DEFAULT_READER, reranker="none"), "ask": Reader(DEFAULT_READER)}
        self.readers["ask"].ranker()

    def unpacked(self, name: str) -> tuple[Path, list[dict[str, Any]]]:
        if not (self.folder / name).exists():
            shutil.unpack_archive(DATA / f"documents/{name}.tar.xz", self.folder)
        lines = (DATA / f"documents/{name}_questions.jsonl").read_bytes().splitlines()
        return self.folder / name, list(map(json.loads, lines))

    def always_answering(self, title: str, folder: Path, questions: list[dict[str, Any]]) -> Rows:
        rows, index = [[title, "F1", "the first document is right", "seconds"]], self.readers["ask"].index(folder)
        for name, reader in self.readers.items():
            ask = partial(reader.ask, documents=index, handle_impossible_answer=False)
            seconds, found = timed(ask, [asked["question"] for asked in questions])
            f1 = squad_v1([each[0]["answer"] for each in found], [asked["answers"] for asked in questions])["f1"]
            documents = [index.relative_name(each[0]["document"]) for each in found]
            right = sum(document == asked["document"] for document, asked in zip(documents, questions, strict=True))
            rows.append([name, f"{f1:.1f}", f"{right} of {len(questions)}", f"{seconds:.2f}"])
        return rows

    def aws(self) -> Rows:
        """Customers' questions about 2,757 Markdown pages."""
        return self.always_answering("AWS", *self.unpacked("aws"))

    def papers(self) -> Rows:
        """COVID-QA's papers as a folder of text files."""
        texts, examples = covid_papers(DATA / "covidqa/covidqa.json.gz", 100)
        (folder := self.folder / "papers").mkdir(exist_ok=True)
        for number, text in enumerate(texts):
            (folder / f"{number}.txt").write_text(text, encoding="utf-8")
        questions = [
            {"question": each.question, "answers": each.answers, "document": f"{texts.index(each.context)}.txt"}
            for each in examples
        ]
        return self.always_answering("COVID-QA", folder, questions)

    def manuals(self) -> Rows:
        """Questions in a user's own words about four manuals, of which some have no answer."""
        folder, questions = self.unpacked("manuals")
        indexes = {path.name: self.readers["ask"].index(path) for path in folder.iterdir()}
        rows = [["manuals", "the answer is in five passages", "no short answer, where there is none"]]
        for name, reader in self.readers.items():
            found, silent = [], []
            for asked in questions:
                passages = reader.ask(asked["question"], indexes[asked["folder"]], top_k=5)
                if asked["answers"]:
                    found.append(any(re.search(asked["evidence"], each["long_answer"]) for each in passages))
                else:
                    silent.append(not any(each["answer"] for each in passages))
            rows.append([name, *(f"{sum(counts)} of {len(counts)}" for counts in (found, silent))])
        return rows


def main() -> None:
    jobs = ["aws", "manuals", "papers"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--folder", type=Path, help="Keeps the unpacked documents, and so their index, between runs.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(flags.folder or Path(folder))
        for job in flags.jobs:
            print(markdown_table(getattr(benchmark, job)()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
