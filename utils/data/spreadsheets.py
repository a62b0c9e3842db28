"""Read the rows of CSV, TSV and xlsx files as records. Every cell stays text."""

import ast
import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import limits
from ..errors import InputError, first_line, logger, some_of
from .fields import ABOUT_DOCUMENTS, Columns, Located, Record, StandardRecord, is_header, standard_names, truth_field
from .text_files import read_text

if TYPE_CHECKING:
    from .workbooks import Cell, Sheet

DELIMITERS = ",\t;|"
ROWS_ABOVE_HEADER = 30
EXCEL_CELL_CHARACTERS = 32_767
ITEM_AND_GAP = re.compile(r"""(?P<item>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+)(?P<gap>\s+(?=['"\d]))?""")


def text_rows(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[Located]:
    """The rows of a CSV or TSV file. Its header is the first line that names a question and a context."""
    lines = io.StringIO(read_text(path, encoding)).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), limits.CONTEXT_CHARACTERS + 1))
    for skipped, delimiter in itertools.product(range(min(len(lines), ROWS_ABOVE_HEADER + 1)), DELIMITERS):
        header = next(csv.reader([lines[skipped][:100_000]], delimiter=delimiter), [])
        if is_header(header, columns):
            break
    else:
        raise _no_header(path, next((line for line in lines if line.strip()), ""), columns)
    delimiter = delimiter if len(header) > 1 else "\t"  # A bare list of questions has commas, and no quotes.
    try:
        rows = _split(lines, skipped, path, delimiter=delimiter)
    except InputError:
        # Tab-separated files are often written with no quoting at all. Then every line is a whole row.
        if delimiter != "\t" or len({line.count("\t") for line in lines[skipped:] if line.strip()}) > 1:
            raise
        if re.search(r'(^|\t)"[^"\t\n]*$', lines[-1]):  # It was cut within a quoted cell.
            raise
        rows = _split(lines, skipped, path, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    yield from _records(rows, columns, ragged=False)


def _split(lines: Sequence[str], skipped: int, path: Path, **dialect: Any) -> list[tuple[str, list[Any]]]:
    spaced = dialect["delimiter"] != "\t" and f"{dialect['delimiter']} " in lines[skipped]
    reader = csv.reader(lines[skipped:], strict=True, skipinitialspace=spaced, **dialect)
    rows, line = [], skipped + 1
    try:
        for cells in reader:
            rows.append((f"{path}, line {line}", cells))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{path}, line {line}: a cell has over {limits.CONTEXT_CHARACTERS:,} characters."
            ) from None
        raise InputError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). "
            'Check that the file was not cut short, and that a " within quotes is doubled.'
        ) from None
    return rows


def workbook_rows(stream: Any, path: Path, columns: Columns) -> Iterator[Located]:
    """The rows of the one sheet of an xlsx file that has questions."""
    from .workbooks import Workbook

    try:
        with zipfile.ZipFile(stream) as archive:
            if "content.xml" in archive.namelist():
                raise InputError(f"{path} is an OpenDocument (ODS) file. Save it as xlsx or CSV.")
            if "[Content_Types].xml" not in archive.namelist():
                raise InputError(f"{path} is a zip archive. Unpack it, and name the files in it.")
            if sum(entry.file_size for entry in archive.infolist()) > limits.WHOLE_FILE_BYTES:
                raise InputError(f"{path} unpacks to more than {limits.WHOLE_FILE_BYTES / 2**30:g} GiB, the limit.")
            book = Workbook(archive)
            sheets = {name: _sheet(book.sheet(part), path, columns) for name, part, _ in book.sheets}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The zip, XML and workbook layers each raise their own.
        raise InputError(f"{path} is no whole xlsx workbook ({first_line(error)}). Save it as xlsx or CSV.") from None
    tables = [name for name, rows in sheets.items() if rows]
    if len(tables) > 1:
        raise InputError(f"{path} has questions on the sheets {some_of(tables)}. Save each as a file of its own.")
    if not tables:
        raise _no_header(path, "", columns)
    yield from _records(sheets[tables[0]], columns, ragged=True)


def _sheet(sheet: "Sheet", path: Path, columns: Columns) -> list[tuple[str, list[Any]]]:
    """A sheet's rows from the header on; none if it has no header. A cell is text, unless that was lost."""
    rows = (
        (
            f"{path}, row {number}",
            [_typed(cells[column]) if column in cells else "" for column in range(1, max(cells) + 1)],
        )
        for number, cells in sheet.cells.items()
    )
    header = next((row for row in itertools.islice(rows, ROWS_ABOVE_HEADER + 1) if is_header(row[1], columns)), None)
    table = [header, *rows] if header else []
    cut = [location for location, cells in table if any(len(cell) == EXCEL_CELL_CHARACTERS for cell in cells)]
    if cut:
        logger.warning(f"{cut[0]}: a cell has just the {EXCEL_CELL_CHARACTERS:,} characters that Excel cuts text to.")
    return table


def _typed(cell: "Cell") -> "str | Cell":
    return cell if cell.is_converted or cell.doubt else cell.text


def _no_header(path: Path, line: str, columns: Columns) -> InputError:
    starts = f" It starts with {line.strip()[:80]!r}." if line else ""
    if ABOUT_DOCUMENTS[0] in columns:
        return InputError(
            f"{path} is neither JSON nor a table with a column named question.{starts} "
            "Add that header, or name your column with --columns question=NAME."
        )
    return InputError(
        f"{path} is neither JSON nor a table whose header names a question and a context.{starts} "
        "Name your columns with --columns question=NAME context=NAME."
    )


def _records(rows: Iterable[tuple[str, list[Any]]], columns: Columns, ragged: bool) -> Iterator[Located]:
    """`rows` starts with the header. A workbook is `ragged`: it omits blank cells, and may have side notes."""
    (top, header), *body = rows
    names = standard_names(tuple(cell for cell in header if isinstance(cell, str)), columns, top)
    positions = {name: header.index(column) for column, name in names.items()}
    for location, cells in body:
        filled = [number for number, cell in enumerate(cells) if not isinstance(cell, str) or cell.strip()]
        if not filled or cells == header:  # Files that were joined repeat their header.
            continue
        if not ragged and (filled[-1] >= len(header) or len(cells) <= max(positions.values())):
            raise InputError(
                f"{location}: {len(cells)} cells, and the header has {len(header)}. "
                "Put quotes around text that holds the separator, and check that the file was not cut short."
            )
        record = {name: cells[number] if number < len(cells) else "" for name, number in positions.items()}
        yield location, StandardRecord(_with_structure(record, location))


def _with_structure(record: Record, location: str) -> Record:
    for name, cell in record.items():
        if not isinstance(cell, str) and cell.doubt == "formula":
            raise InputError(f"{location}: the {name} is a formula without a saved value. Open the file, and save it.")
        if not isinstance(cell, str):
            raise InputError(
                f"{location}: the spreadsheet has turned the {name} into {cell.text}, and what was typed is lost. "
                "Format the column as text, and enter it again."
            )
    if "is_impossible" in record:
        record["is_impossible"] = truth_field(record, "is_impossible", location)
    for name in record.keys() & {"answers", "answer_start"}:
        # "[1]" is a footnote if the context has it, and otherwise a list that pandas or datasets wrote.
        cell = record[name].strip()
        if cell[:1] + cell[-1:] in ("[]", "{}") and (name != "answers" or cell not in record.get("context", "")):
            record[name] = _literal(cell)
    return record


def _literal(cell: str) -> Any:
    """A list or object in JSON's, Python's or NumPy's notation. Nothing is run, and anything else stays text."""
    plain = re.sub(r"array\((\[.*?\])(,\s*dtype=[^)]*)?\)", r"\1", cell, flags=re.DOTALL)
    plain = re.sub(r"""np\.(?:u?int\d+|str_)\((\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""", r"\1", plain)
    # NumPy leaves out the commas, and Python would join such strings into one.
    plain = ITEM_AND_GAP.sub(lambda match: f"{match['item']}," if match["gap"] else match["item"], plain)
    for parse, text in ((json.loads, cell), (ast.literal_eval, plain)):
        try:
            return parse(text) if len(text) < 100_000 else cell
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell
