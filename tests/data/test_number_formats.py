"""Numbers in their formats, against what LibreOffice 7.4 shows. To store its texts anew, run this file."""

import csv
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path

import openpyxl
import pytest
from helpers import load

from utils.data.number_formats import shown_number, shown_text

STORED = Path(__file__).with_name("libreoffice") / "number_formats.json"
# Those of Excel's dialog, with a few currencies.
OF_THE_DIALOG = r"""General|0|0.00|#,##0|#,##0.00|#,##0_);(#,##0)|#,##0_);[Red](#,##0)|#,##0.00_);(#,##0.00)
0.00;[Red]0.00|"$"#,##0_);\("$"#,##0\)|"$"#,##0.00_);[Red]\("$"#,##0.00\)|[$€-407]\ #,##0.00
#,##0.00\ [$kr-41D];\-#,##0.00\ [$kr-41D]
[$£-809]#,##0.00;[Red]\-[$£-809]#,##0.00|0%|0.00%|0.00E+00|##0.0E+0|# ?/?|# ??/??|#\ ???/???|#\ ?/2
#\ ?/4|#\ ?/8|#\ ??/16
#\ ?/10|#\ ??/100|_("$"* #,##0_);_("$"* \(#,##0\);_("$"* "-"_);_(@_)|_(* #,##0.00_);_(* \(#,##0.00\);_(* "-"??_);_(@_)|@
00000|00000\-0000|[<=9999999]###\-####;\(###\)\ ###\-####|000\-00\-0000|[h]:mm:ss|[h]:mm|[mm]:ss"""
BODIES = [
    "0",
    "0.0",
    "0.000",
    "#",
    "#.##",
    "#,##0",
    "#,###.0#",
    "0.0,",
    "#,##0,,",
    "0%",
    "#.#%",
    "000",
    "?.??",
    "General",
]
BODIES += ["0.0E+0", "?/?", "0 ?/?", "00-00", ".00", "0.0%%", "#,#"]
WORDS = ['" kg"', '" CR"', '"up "', "\\x", "+", "-", "(", ")", "$", "€", '"a;b"', '"%"', "_)", '" h"', "", ""]
CONDITIONS = ["[>=1000]", "[<1]", "[<0]", "[=1]", "[>100]", "[<=-10]", "[<>0]", "[>0]"]


def cases():
    """Seeded pairs of a value and a format."""
    draw = random.Random(0)

    def section():
        body = draw.choice(BODIES) if draw.random() < 0.93 else '"none"'
        return draw.choice(["", "", "[Red]"]) + draw.choice(WORDS) + body + draw.choice(WORDS)

    def value():
        if draw.random() < 0.3:
            return draw.choice([0, 1, -1, 0.5, 2.675, 999.995, 1000, -0.004, 0.999, 100, -10, 2125550123])
        return round(draw.choice([1, 1, -1]) * 10 ** draw.uniform(-2, 7), draw.randrange(5)) + 0  # Not -0.

    dialog = OF_THE_DIALOG.replace("\n", "|").split("|")
    own = [";".join(section() for _ in range(draw.randint(1, 3))) for _ in range(150)]
    for _ in range(100):
        conditions = [draw.choice(CONDITIONS), *draw.choice([[], [""], [draw.choice(CONDITIONS), ""], ["", ""]])]
        own.append(";".join(condition + section() for condition in conditions))
    return [[(value(), form) for form in forms for _ in range(count)] for forms, count in ((dialog, 14), (own, 6))]


def store_libreoffices_texts():
    book = openpyxl.Workbook()
    for row, (value, form) in enumerate((case for listed in cases() for case in listed), 1):
        book.active.cell(row, 1, value).number_format = form
        book.active.cell(row, 2, "end")
    book.active.column_dimensions["A"].width = 60
    with tempfile.TemporaryDirectory() as folder:
        book.save(file := Path(folder, "numbers.xlsx"))
        kind = "csv:Text - txt - csv (StarCalc):44,34,76"
        subprocess.run(["soffice", "--headless", "--convert-to", kind, "--outdir", folder, file], check=True)
        texts = [row[0] for row in csv.reader(file.with_suffix(".csv").open(encoding="utf-8"))]
    STORED.write_text(json.dumps(texts, ensure_ascii=False, indent=0) + "\n", encoding="utf-8")


def unspaced(text):
    """Without the padding of a column, and a point that no digit follows. A space between two digits counts."""
    return re.sub(r"(?<!\d) | (?!\d)|\.(?!\d)", "", " ".join(text.split()))


def test_a_number_is_what_libreoffice_shows_or_else_plain():
    stored, wrong = iter(load(STORED)), []
    for listed, most_plain in zip(cases(), (0.06, 0.33), strict=True):
        found = [(shown_number(value, form), next(stored), value, form) for value, form in listed]
        for shown, expected, value, form in found:
            if unspaced(shown.text) != unspaced(f"{value:.15g}" if shown.is_plain else expected):
                wrong.append((value, form, shown.text, expected))
        assert sum(shown.is_plain for shown, *_ in found) < most_plain * len(found)
    # In these two, LibreOffice leaves out a digit that the format asks for.
    assert [case[2:] for case in wrong] == [("621756.1%x", "621756%x"), ("x0.0E+0", "x0.0E+ ")]
    assert next(stored, None) is None


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (47604, '[$-411]ggge"年"m"月"d"日"', "2030-05-01"),
        (47604.75, "m/d/yy h:mm AM/PM", "2030-05-01 18:00"),
        (47604.75, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "2030-05-01"),
        (47604, "mmm-yy", "2030-05"),
        (59, "d.m.yyyy", "1900-02-28"),
        (0.3194444444, "h:mm", "07:40"),
        (1e12, "yyyy-mm-dd", "1000000000000"),
        (12, "[DBNum1]0", "12"),
    ],
)
def test_dates_have_one_form(value, form, text):
    assert shown_number(value, form).text == text


def test_a_macs_dates_and_formats_for_text():
    assert shown_number(46142, "dd/mm/yy", counts_from_1904=True).text == "2030-05-01"
    forms = {"0.00": "A7", '"Ref "@': "Ref A7", ";;;": "", '0;0;0;"n/a"': "n/a", "0;0;0;@\\!": "A7!"}
    assert {form: shown_text("A7", form) for form in forms} == forms


if __name__ == "__main__":
    store_libreoffices_texts()
