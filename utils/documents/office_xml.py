"""Mend the XML of Word files and slides where office-oxide would read it as something else, before it gets them.

What is hidden is emptied. Symbols, equations and a clause's number become plain runs. A chart becomes a CHART mark,
which stands for its tables.
"""

import copy
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lxml import etree

from ..data.fonts import UNKNOWN, as_drawn, is_symbol_font, with_raising_signs
from ..data.number_formats import shown_number
from ..data.workbooks import TRUE, link_id, links_of
from .table_layout import Cell
from .word_styles import Numbering, Styles, value_of

CHART = "\ufdd0"  # A code that Unicode keeps free for a program's own use. The chart's number stands between two.
PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
HAS_TEXT = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml|ppt/(notesS|s)lides/[^/]+\.xml")
SHAPE_WRAPPERS = ("drawing", "Choice", "AlternateContent")
KEEP_SPACES = "{http://www.w3.org/XML/1998/namespace}space"
DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"

# For each kind of element, its line with the names of its parts. Those with a * get brackets unless they are simple.
FORMS = {
    "f": "{num*}/{den*}",
    "sSup": "{e*}^{sup*}",
    "sSub": "{e*}_{sub*}",
    "sSubSup": "{e*}_{sub*}^{sup*}",
    "sPre": "_{sub*}^{sup*} {e}",
    "limLow": "{e}_{lim*}",
    "limUpp": "{e}^{lim*}",
    "func": "{fName} {e*}",
}
ONLY_HOLDS = {"oMath", "e", "num", "den", "sup", "sub", "lim", "deg", "fName", "box", "borderBox", "r", "ins", "moveTo"}
SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; "}
SHOWS_NOTHING = re.compile(r".*Pr|del|moveFrom|phant|bookmark.*|proofErr|comment.*|lastRenderedPageBreak")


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


def chart_tables(chart: Any) -> tuple[str, list[list[list[Cell]]]]:
    """The title, and a table for each set of categories, from the values that were saved with the chart.

    Of a kind that has them elsewhere, such as a waterfall, the title says that they cannot be read.
    """
    counts_from_1904 = any(each.get("val", "1") in TRUE for each in chart.iterfind("{*}date1904"))
    columns: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}
    for series in chart.iterfind("{*}chart/{*}plotArea/*/{*}ser"):
        name, categories, values, sizes = (
            _points([part for tag in tags for part in series.iterfind(f"{{*}}{tag}")], counts_from_1904)
            for tags in (["tx"], ["cat", "xVal"], ["val", "yVal"], ["bubbleSize"])
        )
        title = " ".join(name.values()) or series.findtext("{*}tx/{*}v") or "value"
        categories = categories or {index: str(index + 1) for index in values}
        own = columns.setdefault(tuple(sorted(categories.items())), [])
        own += [(title, values), *([(f"{title}, size", sizes)] if sizes else [])]
    tables = []
    for labels, listed in columns.items():
        header = [Cell("", is_header=True), *(Cell(title, is_header=True) for title, _ in listed)]
        rows = ([Cell(label), *(Cell(values.get(index, "")) for _, values in listed)] for index, label in labels)
        tables.append([header, *rows])
    titles = ("".join(text.text or "" for text in title.iter("{*}t", "{*}v")) for title in chart.iter("{*}title"))
    return " - ".join(filter(None, [*titles, "" if tables else f"A chart: {UNKNOWN}"])), tables


def _points(holders: Sequence[Any], counts_from_1904: bool) -> dict[int, str]:
    """Each point's text by its index, which passes over gaps. An outer category holds until the next one begins."""
    found: dict[int, str] = {}
    for level in (cache for holder in holders for cache in holder.iter() if cache.find("{*}pt") is not None):
        own = {int(point.get("idx")): _shown(point, counts_from_1904) for point in level.iterfind("{*}pt")}
        outer = ""
        for index in sorted(found.keys() | own.keys()) if found else ():
            outer = own.get(index, outer)
            found[index] = f"{outer} {found.get(index, '')}".strip()
        found = found or own
    return found


def _shown(point: Any, counts_from_1904: bool) -> str:
    text, cache = point.findtext("{*}v") or "", point.getparent()
    try:
        number_format = point.get("formatCode") or cache.findtext("{*}formatCode") or "General"
        return shown_number(float(text), number_format, counts_from_1904).text if "}num" in cache.tag else text
    except ValueError:  # Such as #N/A.
        return text


def equation_text(element: Any) -> str:
    """What we cannot write on one line becomes UNKNOWN, and never its bare parts."""
    name = element.tag.rpartition("}")[2]
    if name == "t" or SHOWS_NOTHING.fullmatch(name):
        return (element.text or "") * (name == "t")
    if name in ONLY_HOLDS:
        return _joined(element)
    members = [(child.tag.rpartition("}")[2], equation_text(child)) for child in element]
    parts, texts = dict(members), [text for _, text in members if text]

    def part(key: str) -> str:
        text = parts.get(key.rstrip("*"), "")
        return f"({text})" if key[-1] == "*" and not re.fullmatch(r"[\d.]*|[^\W\d]+|\([^()]*\)", text) else text

    def setting(key: str, default: str) -> str:
        found = element.find(f"{{*}}{name}Pr/{{*}}{key}")
        return default if found is None else value_of(found)

    if name in FORMS and setting("type", "") != "noBar":
        return re.sub(r"\{([^}]*)\}", lambda key: part(key[1]), FORMS[name])
    if name == "rad":
        return f"{part('e*')}^(1/{part('deg*')})" if part("deg") else f"√{part('e*')}"
    if name == "nary":
        limits = "".join(sign + part(f"{key}*") for sign, key in (("_", "sub"), ("^", "sup")) if part(key))
        return f"{setting('chr', '∫')}{limits} {part('e')}"
    if name in ("acc", "bar"):
        return part("e*") + (setting("chr", "\u0302") if name == "acc" else "\u0305")
    if name == "d":
        return setting("begChr", "(") + setting("sepChr", "|").join(texts) + setting("endChr", ")")
    return SEPARATORS[name].join(texts) if name in SEPARATORS else UNKNOWN


def _joined(element: Any) -> str:
    """Digits that stand apart, as in two and three quarters, must not become one number."""
    text, was_run = "", True
    for child in element:
        words, is_run = equation_text(child), child.tag.endswith(("}r", "}t"))
        is_apart = text[-1:].isalnum() and words[:1].isalnum() and not (is_run and was_run)
        text, was_run = text + " " * is_apart + words, is_run if words else was_run
    return text
