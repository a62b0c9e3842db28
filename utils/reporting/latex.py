"""`results.tex`: the tables with booktabs, as a document that compiles and from which a paper can copy them."""

from collections.abc import Sequence

from .tables import Table

ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # At the start of a row they would belong to the \\ before it.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "±": r"$\pm$"}
    | {"×": r"$\times$"}
    | dict.fromkeys(map(chr, [*range(32), *range(127, 161)]), " ")
)
PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape, margin=2cm]{geometry}
\usepackage{booktabs, graphicx}
"""
SHRINK_IF_TOO_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def latex(tables: Sequence[Table], finding: str = "") -> str:
    """A LaTeX document with these tables, and what they show."""
    body = "\n".join(filter(None, [_escaped(finding), *map(_table, tables)])) or "There are no scores."
    # pdflatex stops at a letter that it has no font for, so it is told to print the code. xelatex needs none of this.
    codes = sorted({f"{ord(sign):04X}" for sign in body if ord(sign) > 0xFF})
    unknown = "".join(
        rf"\ifdefined\pdftexversion\ifcsname u8:\detokenize{{{chr(int(code, 16))}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\fi\fi" + "\n"
        for code in codes
    )
    return f"{PREAMBLE}{unknown}\\begin{{document}}\n\n{body}\n\\end{{document}}\n"


def _table(table: Table) -> str:
    header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in table.rows)
    caption = _escaped(f"{table.title.rstrip(':.')}. {table.notes}".strip())
    lines = [r"\begin{table}[!htp]", r"\centering\small", rf"\caption{{{caption}}}", SHRINK_IF_TOO_WIDE]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def _escaped(text: str) -> str:
    return text.translate(ESCAPES).replace("--", "-{}-")
