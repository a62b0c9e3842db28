"""Mend the XML of Word files and slides where office-oxide would read it as something else, before it gets them.

What is hidden is emptied. Symbols, equations and a clause's number become plain runs. A chart becomes a CHART mark,
which stands for its tables.
"""

import copy
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

from ..data.fonts import UNKNOWN, as_drawn, is_symbol_font, with_raising_signs
from ..data.workbooks import TRUE, link_id, links_of
from .charts import chart_tables
from .equations import equation_text
from .table_layout import Cell
from .word_styles import Numbering, Styles, value_of

CHART = "\ufdd0"  # A code that Unicode keeps free for a program's own use. The chart's number stands between two.
PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
HAS_TEXT = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml|ppt/(notesS|s)lides/[^/]+\.xml")
SHAPE_WRAPPERS = ("drawing", "Choice", "AlternateContent")
KEEP_SPACES = "{http://www.w3.org/XML/1998/namespace}space"
DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


class MendedFile:
    """`data` is the mended file, without its pictures. `charts` has the tables of each chart, by its number."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.charts: list[tuple[str, list[list[list[Cell]]]]] = []
        self._styles = Styles(self._part("word/styles.xml"))
        self._numbering = Numbering(self._part("word/numbering.xml"), self._styles)
        with zipfile.ZipFile(data := io.BytesIO(), "w") as mended:
            for name in archive.namelist():
                if HAS_TEXT.fullmatch(name):
                    mended.writestr(name, etree.tostring(self._mended(name), encoding="utf-8"))
                else:  # Reading a part also finds it damaged, which the library might pass over.
                    is_unread = re.search(r"/(media|fonts)/|/embeddings/|word/comments\.xml", name)
                    mended.writestr(name, b"<none/>" if is_unread else archive.read(name))
        self.data = data.getvalue()

    def _part(self, name: str) -> Any:
        exists = name in self.archive.NameToInfo
        return etree.fromstring(self.archive.read(name), PARSER) if exists else etree.Element("none")

    def _mended(self, name: str) -> Any:
        root, is_word = self._part(name), name.startswith("word/")
        for shape in list(_hidden_shapes(root)):
            shape.clear()
        for formula in list(root.iter("{*}oMath")):
            _replace_equation(formula, root.tag[: root.tag.index("}") + 1] if is_word else DRAWING)
        for chart in [each for each in root.iter("{*}chart") if link_id(each)]:
            self._mark_chart(chart, links_of(self.archive, name).get(link_id(chart), ("", ""))[1], is_word)
        if is_word:
            self._mend_word(root)
        for runs in () if is_word else (paragraph.findall("{*}r") for paragraph in root.iter("{*}p")):
            for run, words in zip(runs, drawn_words(runs), strict=True):
                for text in run.findall("{*}t"):
                    text.text = words
        return root

    def _mark_chart(self, chart: Any, part: str, is_word: bool) -> None:
        mark = f"{CHART}{len(self.charts)}{CHART}"
        self.charts.append(chart_tables(self._part(part)))
        frame = next(chart.iterancestors("{*}drawing" if is_word else "{*}graphicFrame"))
        own = frame.tag[: frame.tag.index("}") + 1]
        if is_word:
            frame.clear()
            frame.tag, frame.text = f"{own}t", mark
            return
        shape = etree.Element(f"{own}sp")  # A text box in the chart's place.
        for place in frame.findall("{*}xfrm"):
            etree.SubElement(etree.SubElement(shape, f"{own}spPr"), f"{DRAWING}xfrm").extend(place)
        paragraph = etree.SubElement(etree.SubElement(shape, f"{own}txBody"), f"{DRAWING}p")
        paragraph.append(_run(DRAWING, mark))
        frame.getparent().replace(frame, shape)

    def _mend_word(self, root: Any) -> None:
        word = root.tag[: root.tag.index("}") + 1]
        etree.strip_elements(root, "{*}commentReference", with_tail=False)
        for row in list(root.iter(f"{word}tr")):
            _mend_row(row, word)
        for paragraph in list(root.iter(f"{word}p")):
            runs = [run for run in paragraph.iter(f"{word}r") if next(run.iterancestors(f"{word}p")) is paragraph]
            texts = [each for run in runs for each in self._texts_of(run, paragraph, word)]
            for (text, _), words in zip(
                texts, with_raising_signs((text.text, how) for text, how in texts), strict=True
            ):
                text.text = words
            first = int(paragraph.find("{*}pPr") is not None)
            if label := self._numbering.label_of(paragraph):
                paragraph.insert(first, _run(word, f"{label} "))
        for paragraph in list(root.iter(f"{word}p")):
            frame, following = paragraph.find("{*}pPr/{*}framePr"), paragraph.getnext()
            if frame is not None and value_of(frame, "dropCap") in ("drop", "margin") and following is not None:
                first = int(following.find("{*}pPr") is not None)
                following[first:first] = paragraph.findall("{*}r")

    def _texts_of(self, run: Any, paragraph: Any, word: str) -> Iterator[tuple[Any, str]]:
        """Give a run's texts and signs as they are drawn, each with its raising."""
        look = self._styles.look_of(run, paragraph)
        if look.is_unseen:
            run.clear()
        for part in run.iterchildren("{*}t", "{*}sym", "{*}noBreakHyphen"):
            if part.tag == f"{word}t":
                words = as_drawn(part.text or "", look.font)
            else:
                font, code = value_of(part, "font"), int(value_of(part, "char") or "2D", 16)
                words = as_drawn(chr(code), font) if is_symbol_font(font) or code < 0xF000 else UNKNOWN
            part.clear()
            part.tag, part.text, part.attrib[KEEP_SPACES] = f"{word}t", words, "preserve"
            yield part, look.raising


def drawn_words(runs: Iterable[Any]) -> list[str]:
    """What each run of a paragraph shows, on a slide or in a sheet's text box."""
    return with_raising_signs(map(_drawn, runs))


def _drawn(run: Any) -> tuple[str, str]:
    text, properties = " " if run.tag.endswith("}br") else run.findtext("{*}t") or "", run.find("{*}rPr")
    if properties is None:
        return text, ""
    if properties.get("strike", "noStrike") != "noStrike":
        return "", ""
    fonts = {font.tag.rpartition("}")[2]: font.get("typeface") for font in properties}
    text = re.sub(
        "[\uf020-\uf0ff]", lambda code: as_drawn(code[0], fonts.get("sym")), as_drawn(text, fonts.get("latin"))
    )
    baseline = float(properties.get("baseline", "0").rstrip("%"))
    return text, "superscript" if baseline > 0 else "subscript" if baseline else ""


def _hidden_shapes(root: Any) -> Iterator[Any]:
    """Those that the selection pane hides, and Word's older shapes that their style does."""
    for properties in root.iter("{*}cNvPr", "{*}docPr"):
        if properties.get("hidden") in TRUE:
            shape = properties.getparent()
            # A slide wraps the properties, as in nvSpPr. Word wraps the shape, with a copy of it for older programs.
            while _name(shape).startswith("nv") or _name(shape.getparent()) in SHAPE_WRAPPERS:
                shape = shape.getparent()
            yield shape
    for shape in root.iter("{urn:schemas-microsoft-com:vml}*"):
        if re.search(r"(?<![\w-])(visibility: *hidden|display: *none)", shape.get("style", "")):
            yield shape


def _name(element: Any) -> str:
    return etree.QName(element).localname


def _run(namespace: str, text: str) -> Any:
    run = etree.Element(f"{namespace}r")
    etree.SubElement(run, f"{namespace}t", {KEEP_SPACES: "preserve"}).text = text
    return run


def _replace_equation(formula: Any, namespace: str) -> None:
    """Put a plain run in its place. A fraction stands apart, or 2 and 3/4 would be 23/4."""
    text, wrappers = equation_text(formula), list(formula.iterancestors("{*}oMathPara", "{*}m"))
    run = _run(namespace, f" {text} " if wrappers or "/" in text else text)
    [formula, *wrappers][-1].addprevious(run)
    formula.getparent().remove(formula)


def _mend_row(row: Any, word: str) -> None:
    """A row of no height goes. One that starts late or ends early gets empty cells, to keep the columns."""
    height = row.find("{*}trPr/{*}trHeight")
    is_flat = height is not None and value_of(height, "hRule") == "exact" and value_of(height) in ("0", "1")
    if is_flat:
        row.getparent().remove(row)
    etree.SubElement(empty := etree.Element(f"{word}tc"), f"{word}p")
    for gap in row.findall("{*}trPr/{*}gridBefore") + row.findall("{*}trPr/{*}gridAfter"):
        at = row.index(gap.getparent()) + 1 if _name(gap) == "gridBefore" else len(row)
        row[at:at] = [copy.deepcopy(empty) for _ in range(min(int(value_of(gap) or 0), 63))]
        gap.getparent().remove(gap)
