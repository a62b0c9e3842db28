"""The text of Word files and of slides. office-oxide reads a file into a tree, which is walked here."""

import itertools
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import office_oxide

from ..text.visible_text import VisibleText
from .document import Document, document_of_parts
from .document_builder import DocumentBuilder
from .office_xml import CHART, MendedFile

Node = Mapping[str, Any]

PAGE_EDGES = ("header", "first_page_header", "even_page_header", "footer", "first_page_footer", "even_page_footer")
TAGS = {"paragraph": "p", "code_block": "pre", "text_box": "div", "footnote": "p", "endnote": "p"}
MOST_BOXES = 200  # A slide with more is a drawing, and has no columns.


def read_word(name: str, archive: zipfile.ZipFile) -> Document:
    """A .docx file. Each page header and footer is read once, before the text."""
    sections = _sections(file := MendedFile(archive), "docx")
    edges = {json.dumps(edge): edge for section in sections for key in PAGE_EDGES if (edge := section.get(key))}
    body = [node for section in sections for node in section["elements"]]
    parts = [_Walker(file, has_numbers_in_text=True).visible(nodes) for nodes in (edges.values(), body)]
    return document_of_parts(name, parts)


def read_slides(name: str, archive: zipfile.ZipFile) -> Document:
    """A .pptx file, with the speaker's notes. A hidden slide keeps its number, and gives no text."""
    file = MendedFile(archive)
    slides = [
        [] if slide.get("hidden") else [*_down_the_columns(slide["elements"]), *(slide.get("speaker_notes") or ())]
        for slide in _sections(file, "pptx")
    ]
    return document_of_parts(name, [_Walker(file).visible(nodes) for nodes in slides], are_pages=True)


def _sections(file: MendedFile, kind: Any) -> list[Node]:
    return office_oxide.Document.from_bytes(file.data, kind).to_ir()["sections"]


def _down_the_columns(nodes: Sequence[Node]) -> list[Node]:
    """A slide's boxes, which come row by row. One that lies across several columns ends those above it."""
    boxes = [node for node in nodes if node.get("width_emu") and node.get("x_emu") is not None]
    if len(boxes) > MOST_BOXES:
        return list(nodes)

    def is_in_a_column(node: Node) -> bool:
        shared = [box for box in boxes if _overlap(node, box)] if any(node is box for box in boxes) else []
        narrower = [box for box in shared if box["width_emu"] <= node["width_emu"]]
        return bool(shared) and all(_overlap(one, other) for one, other in itertools.combinations(narrower, 2))

    ordered: list[Node] = []
    for is_run, run in itertools.groupby(nodes, is_in_a_column):
        listed, columns = list(run), list[list[Node]]()
        for box in sorted(listed, key=lambda box: box["x_emu"]) if is_run else ():
            if not columns or not _overlap(columns[-1][0], box):
                columns.append([])
            columns[-1].append(box)
        # A narrow column, or one whose boxes end with a colon, has the labels of the rows.
        widths = [max(box["width_emu"] for box in column) for column in columns]
        has_labels = columns and (2 * widths[0] < max(widths) or all(_text_of(box).endswith(":") for box in columns[0]))
        down = [box for column in columns for box in sorted(column, key=lambda box: box.get("y_emu") or 0)]
        ordered += down if len(columns) > 1 and not has_labels else listed
    return ordered


def _overlap(one: Node, other: Node) -> bool:
    """Whether two boxes share a good part of their width."""
    shared = min(box["x_emu"] + box["width_emu"] for box in (one, other)) - max(one["x_emu"], other["x_emu"])
    return shared > 0.2 * min(one["width_emu"], other["width_emu"])


def _text_of(node: Node) -> str:
    content = node.get("content", ())
    return (node.get("text") or (content if isinstance(content, str) else "".join(map(_text_of, content)))).strip()


class _Walker:
    def __init__(self, file: MendedFile, has_numbers_in_text: bool = False) -> None:
        self.charts, self.builder = file.charts, DocumentBuilder()
        self.list_style: dict[str, Any] = {"type": "none"} if has_numbers_in_text else {}

    def visible(self, nodes: Iterable[Node]) -> VisibleText:
        self._add_all(nodes)
        return self.builder.finish()

    def _add_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            kind = node.get("type", "paragraph")
            if kind == "text":
                self._add_run(node)
            elif kind == "list":
                self._add_list(node)
            elif kind == "table":
                self._add_table(node)
            elif kind == "heading":
                with self.builder.element(f"h{min(node['level'], 6)}"):
                    self._add_all(node["content"])
            elif kind not in TAGS:  # A break, a picture, or the mark of a footnote.
                self.builder.line("", "br" if kind.endswith("break") else "span")
            elif isinstance(node["content"], str):
                self.builder.line(node["content"], TAGS[kind])
            else:
                with self.builder.element(TAGS[kind]):
                    self._add_all(node["content"])

    def _add_run(self, run: Node) -> None:
        for number, part in enumerate(() if run.get("strikethrough") else run["text"].split(CHART)):
            if number % 2 == 0:
                self.builder.line(part, "b" if run.get("bold") else "span")
                continue
            title, tables = self.charts[int(part)]
            self.builder.line(title)
            for rows in tables:
                self.builder.table(rows)

    def _add_list(self, node: Node) -> None:
        with self.builder.element("ol" if node.get("ordered") else "ul", **self.list_style):
            for item in node["items"]:
                with self.builder.element("li"):
                    self._add_all(item["content"])
                    if item.get("nested"):
                        self._add_list(item["nested"])

    def _add_table(self, table: Node) -> None:
        with self.builder.element("table"):
            for row in table["rows"]:
                with self.builder.element("tr"):
                    for cell in row["cells"]:
                        spans = {"colspan": cell["col_span"], "rowspan": cell["row_span"]}
                        with self.builder.element("th" if row.get("is_header") else "td", **spans):
                            self._add_all(cell["content"])
