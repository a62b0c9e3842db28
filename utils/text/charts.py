"""A chart of Word or PowerPoint as tables: a row for each category, and a column for each series."""

from collections.abc import Sequence
from typing import Any

from ..data.fonts import UNKNOWN
from ..data.number_formats import shown_number
from ..data.workbooks import TRUE
from .table_layout import Cell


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
