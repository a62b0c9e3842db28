"""The text of Word files and of slides. office-oxide reads a file into a tree, which is walked here."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any
from xml.dom import minidom

import office_oxide

from .document import Document, document_of_parts
from .visible_text import TextBuilder, VisibleText

Node = Mapping[str, Any]

PAGE_EDGES = ("header", "first_page_header", "even_page_header", "footer", "first_page_footer", "even_page_footer")
TAGS = {"paragraph": "p", "code_block": "pre", "text_box": "div", "footnote": "p", "endnote": "p"}
EQUATIONS = "has equations, which are read without their layout: five eighths is 58."
SHAPE_WRAPPERS = ("drawing", "Choice", "AlternateContent")
HIDDEN_SHAPE = re.compile(rb"""(?:cNvPr|docPr)\s[^<>]*?\bhidden=["'](?:1|true)""")


def read_word(name: str, data: bytes, has_equations: bool) -> Document:
    """A .docx file. Each page header and footer is read once, before the text."""
    sections = _sections(data, "docx")
    edges = {json.dumps(edge): edge for section in sections for key in PAGE_EDGES if (edge := section.get(key))}
    body = [node for section in sections for node in section["elements"]]
    parts = [_visible(edges.values()), _visible(body)]
    return document_of_parts(name, parts, warning=EQUATIONS if has_equations else "")


def read_slides(name: str, data: bytes) -> Document:
    """A .pptx file, with the speaker's notes. A hidden slide keeps its number, and gives no text."""
    slides = [
        [] if slide.get("hidden") else [*slide["elements"], *(slide.get("speaker_notes") or ())]
        for slide in _sections(data, "pptx")
    ]
    return document_of_parts(name, list(map(_visible, slides)), are_pages=True)


def without_hidden_shapes(archive: zipfile.ZipFile) -> bytes:
    """A copy of a file without the shapes that its selection pane hides. The library's tree does not mark those."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            has_hidden = name.endswith(".xml") and HIDDEN_SHAPE.search(part)
            copy.writestr(name, _empty_hidden_shapes(part) if has_hidden else part)
    return data.getvalue()


def _empty_hidden_shapes(part: bytes) -> bytes:
    xml: Any = minidom.parseString(part)
    for properties in xml.getElementsByTagName("*"):
        if properties.localName in ("cNvPr", "docPr") and properties.getAttribute("hidden") in ("1", "true"):
            shape = properties.parentNode
            # A slide wraps the properties, as in nvSpPr. Word wraps the shape, with a copy of it for older programs.
            while shape.localName.startswith("nv") or shape.parentNode.localName in SHAPE_WRAPPERS:
                shape = shape.parentNode
            shape.childNodes.clear()
    return xml.toxml("utf-8")


def _sections(data: bytes, kind: Any) -> list[Node]:
    return office_oxide.Document.from_bytes(data, kind).to_ir()["sections"]


def _visible(nodes: Iterable[Node]) -> VisibleText:
    builder = TextBuilder(for_search=True)
    _add_all(builder, nodes)
    return builder.finish()


def _add_all(builder: TextBuilder, nodes: Iterable[Node]) -> None:
    for node in nodes:
        kind = node.get("type", "paragraph")
        if kind == "text":
            _add_run(builder, node)
        elif kind == "list":
            _add_list(builder, node)
        elif kind == "table":
            _add_table(builder, node)
        elif kind == "heading":
            with builder.element(f"h{min(node['level'], 6)}"):
                _add_all(builder, node["content"])
        elif kind not in TAGS:  # A break, a picture, or the mark of a footnote.
            builder.line("", "br" if kind.endswith("break") else "span")
        elif isinstance(node["content"], str):
            builder.line(node["content"], TAGS[kind])
        elif not node.get("author"):  # A reviewer's comment is a note with an author.
            with builder.element(TAGS[kind]):
                _add_all(builder, node["content"])


def _add_run(builder: TextBuilder, run: Node) -> None:
    if run.get("strikethrough"):
        return
    with builder.element("sup" if run.get("vertical_align") == "superscript" else "span"):
        builder.line(run["text"], "b" if run.get("bold") else "span")


def _add_list(builder: TextBuilder, node: Node) -> None:
    with builder.element("ol" if node.get("ordered") else "ul"):
        for item in node["items"]:
            with builder.element("li"):
                _add_all(builder, item["content"])
                if item.get("nested"):
                    _add_list(builder, item["nested"])


def _add_table(builder: TextBuilder, table: Node) -> None:
    with builder.element("table"):
        for row in table["rows"]:
            with builder.element("tr"):
                for cell in row["cells"]:
                    spans = {"colspan": cell["col_span"], "rowspan": cell["row_span"]}
                    with builder.element("th" if row.get("is_header") else "td", **spans):
                        _add_all(builder, cell["content"])
