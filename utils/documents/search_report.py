"""The report on a search: its scores beside BM25's alone, and each question with the step at which it was lost."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from ..data.fields import whole_characters
from ..files import write_text
from ..reporting.findings import marked_segments
from ..reporting.tables import Table
from ..text.file_kinds import page_name
from .document_index import DocumentIndex
from .evaluation import PARTLY_RIGHT, RIGHT, STEPS, UNSTATED, VERDICTS, SearchOutcome

ADVICE = {
    "retrieval": "No passage that BM25 found holds the answer. The documents may use other words than the question.",
    "ranking": "BM25 found the answer, but the ranker did not pass it on. A higher --max_windows reads more passages.",
    "reading": "The reader had the passage, and gave another answer or none. Tuning it on train.jsonl may help.",
    UNSTATED: "The search may be right. Read its passage, or give the answer in the document's own words.",
    PARTLY_RIGHT: "The answer is incomplete, says more than was asked, or is shown with a doubt.",
    RIGHT: "",
}


def search_tables(results: Mapping[str, float], top_k: int) -> list[Table]:
    """The scores, and the misses by step."""

    def cell(key: str) -> str:
        return f"{results[f'predict_{key}']:.1f}" if f"predict_{key}" in results else ""

    measures = {
        "shown_f1": "F1 of what is shown first",
        "f1": "F1 of the short answer",
        "exact_match": "exact match",
        "held_out_f1": "F1 on the questions that were not trained on",
        "answer_shown": f"the answer is in the first {top_k} passages, %",
        "first_document": "the first document is right, %",
    }
    scores = [[name, cell(f"bm25_{key}"), cell(key)] for key, name in measures.items() if cell(key)]
    leak = (
        f"The reader was trained on the passages of {results['predict_trained_on']} of these questions, so its F1 is "
        "too high. Score it on other questions."
    )
    lost = [[step, str(results[f"predict_lost_at_{step}"])] for step in STEPS]
    lost.append(["the expected answer stands in no document", str(results[f"predict_{UNSTATED}"])])
    title = f"Scores on {results['predict_samples']:,} questions"
    verdicts = [[name, str(results[f"predict_{name.replace(' ', '_')}"])] for name in VERDICTS]
    return [
        Table("Answers", [["verdict", "questions"], *verdicts]),
        Table(title, [["", "BM25 alone", "this search"], *scores], leak if results["predict_trained_on"] else ""),
        Table("Where the wrong answers were lost", [["step", "questions"], *lost]),
    ]


def write_search_report(
    path: Path, tables: Sequence[Table], outcomes: Sequence[SearchOutcome], index: DocumentIndex
) -> None:
    """One page that needs no network."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    groups = {name: [each for each in outcomes if (each.lost_at or each.verdict) == name] for name in ADVICE}
    template = environment.get_template("search_report.html.jinja")
    write_text(
        path,
        whole_characters(
            template.render(
                tables=tables,
                groups=groups,
                advice=ADVICE,
                index=index,
                page_name=page_name,
                marked_segments=marked_segments,
            )
        ),
    )
