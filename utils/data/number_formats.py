"""A spreadsheet's number as its format shows it, such as "320.00 CR" for -320 in `0.00" DR";0.00" CR"`.

Every sign of a format must be understood. Otherwise the number is given plain, and never in a part of its format.
"""

import datetime
import functools
import operator
import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

# A format's smallest parts. Text in quotes or after \ is shown as it is. _ and * are spacing, and take one more sign.
TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[-+]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+\.?\d*)\]")
COLOUR = re.compile(r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|colou?r ?\d+)\]", re.IGNORECASE)
CURRENCY = re.compile(r"\[\$([^\]-]*)(?:-[^\]]*)?\]")  # Such as [$€-407], whose number is a language.
OF_A_DATE = re.compile(r"y+|m+|d+|h+|s+|e|g|am/pm|a/p|\[(?:h+|m+|s+)\]", re.IGNORECASE)
TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq, "<>": operator.ne}
DIGITS = ("0", "#", "?")
LONGEST_DURATION = 40_000  # Days. Past about this many, programs show an error.
EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


class Shown(NamedTuple):
    """A cell's text. It `is_plain` if its format was not understood."""

    text: str
    is_plain: bool = False
    is_date: bool = False


class _Section(NamedTuple):
    tokens: tuple[str, ...]
    condition: tuple[str, float] | None


class _NotUnderstoodError(Exception):
    pass


def shown_number(value: float, number_format: str, counts_from_1904: bool = False) -> Shown:
    """The number in its format. A date is given as 2030-05-04, however its format orders or names the parts."""
    try:
        tokens, has_minus = _section_for(value, _sections(number_format or "General"))
        if any(map(OF_A_DATE.fullmatch, tokens)):
            return Shown(_date(value, [token.lower() for token in tokens], counts_from_1904), is_date=True)
        text = " ".join(_number(Decimal(f"{abs(value):.15g}"), tokens).split())
        return Shown(f"-{text}" if has_minus and re.search("[1-9]", text) else text)
    except (_NotUnderstoodError, ArithmeticError, ValueError):
        return Shown(f"{value:.15g}", is_plain=True)


def shown_text(text: str, number_format: str) -> str:
    """Text in a format's fourth section, or in its last if that has an @. Such a section may hide the text."""
    sections = _sections(number_format or "General")
    tokens = sections[-1].tokens
    if len(sections) < 4 and "@" not in tokens:
        return text
    return "".join(text if token == "@" else _words(token, strict=False) for token in tokens)


@functools.lru_cache(maxsize=1024)
def _sections(number_format: str) -> list[_Section]:
    sections = [_Section((), None)]
    for token in TOKEN.findall(number_format):
        if token == ";":
            sections.append(_Section((), None))
        elif match := CONDITION.fullmatch(token):
            sections[-1] = sections[-1]._replace(condition=(match[1], float(match[2])))
        elif sections[-1].tokens or not COLOUR.fullmatch(token):  # A colour stands first.
            sections[-1] = sections[-1]._replace(tokens=(*sections[-1].tokens, token))
    return sections


def _section_for(value: float, sections: Sequence[_Section]) -> tuple[Sequence[str], bool]:
    """The section that shows the value, and whether a minus goes before it. One for negative numbers has its own."""
    sections = [section for section in sections[:3] if "@" not in section.tokens] or [_Section(("General",), None)]
    if not any(section.condition for section in sections):
        number = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
        return sections[number].tokens, value < 0 and number == 0
    # Programs differ on the minus under a condition, on 0, and on what a middle section without a condition is for.
    for number, (tokens, condition) in enumerate(sections if value > 0 else ()):
        if TESTS[condition[0]](value, condition[1]) if condition else 0 < number == len(sections) - 1:
            return tokens, False
        if not condition:
            break
    raise _NotUnderstoodError


def _words(token: str, strict: bool = True) -> str:
    """What a token shows that is no place for a digit."""
    if currency := CURRENCY.fullmatch(token):
        return currency[1]
    if token[0] in "_*":
        return " " * (token[0] == "_")
    if token[0] in '"\\':
        return token[1:-1] if token[0] == '"' else token[1:]
    if strict and (len(token) > 1 or token in "/,.[" or (token.isascii() and token.isalnum())):
        raise _NotUnderstoodError
    return token


def _number(number: Decimal, tokens: Sequence[str]) -> str:
    lowered = [token.lower() for token in tokens]
    if "general" in lowered:
        plain = f"{float(number):.15g}".upper()
        if "%" in tokens or set(tokens) & set(DIGITS):
            raise _NotUnderstoodError
        return "".join(plain if token.lower() == "general" else _words(token) for token in tokens)
    if tokens.count("%") > 1:
        raise _NotUnderstoodError
    number *= 100 if "%" in tokens else 1
    if "/" in tokens:
        return _fraction(number, tokens)
    marks = [place for place, token in enumerate(lowered) if token in ("e+", "e-")]
    return _scientific(number, tokens, marks[0]) if marks else _decimal(number, tokens)


def _decimal(number: Decimal, tokens: Sequence[str]) -> str:
    """A comma between digits groups thousands, and each one after the last digit divides by a thousand."""
    places = [place for place, token in enumerate(tokens) if token in DIGITS]
    if not places:
        return "".join(map(_words, tokens))
    scalings = len(re.match(",*", "".join(token[0] for token in tokens[places[-1] + 1 :]))[0])  # type: ignore[index]
    tokens = [*tokens[: places[-1] + 1], *tokens[places[-1] + 1 + scalings :]]
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], tokens[point + 1 :]
    decimals = sum(token in DIGITS for token in after)
    rounded = EXACT.quantize(number.scaleb(-3 * scalings), Decimal(1).scaleb(-decimals))
    whole, _, fraction = f"{rounded:f}".partition(".")

    shown, digits = [], list(fraction.rstrip("0"))
    for token in after:
        shown.append(_words(token) if token not in DIGITS else digits.pop(0) if digits else "0" * (token == "0"))
    has_decimals = fraction.strip("0") or "0" in after
    return _whole(whole.lstrip("0"), before) + "." * bool(has_decimals) + "".join(shown)


def _whole(digits: str, tokens: Sequence[str]) -> str:
    """The digits fill their places from the right, as in 000-0000. The first place takes all that are left."""
    places = [place for place, token in enumerate(tokens) if token in DIGITS]
    if not places:
        if digits and "".join(map(_words, tokens)):  # Programs differ on where the digits go.
            raise _NotUnderstoodError
        return "".join(map(_words, tokens)) + digits
    inside = tokens[places[0] : places[-1] + 1]
    if "0" in inside:
        digits = digits.zfill(sum(token in DIGITS for token in inside[inside.index("0") :]))
    if "," in inside:
        if set(inside) - {*DIGITS, ","}:
            raise _NotUnderstoodError
        middle = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", digits)
    else:
        middle = ""
        for token in reversed(inside[1:]):
            middle, digits = (
                (digits[-1:] + middle, digits[:-1]) if token in DIGITS else (_words(token) + middle, digits)
            )
        middle = digits + middle
    return "".join([*map(_words, tokens[: places[0]]), middle, *map(_words, tokens[places[-1] + 1 :])])


def _scientific(number: Decimal, tokens: Sequence[str], mark: int) -> str:
    """With ##0.0E+0, the exponent is a multiple of three."""
    mantissa = "".join(token for token in tokens[:mark] if token in (*DIGITS, "."))
    if not re.fullmatch(r"(?:0|##0)(?:\.0+)?", mantissa):
        raise _NotUnderstoodError
    step, decimals = len(mantissa.partition(".")[0]), len(mantissa.partition(".")[2])
    exponent = number.adjusted() // step * step if number else 0
    if EXACT.quantize(number.scaleb(-exponent), Decimal(1).scaleb(-decimals)) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else tokens[mark][1].strip("-")
    power = _whole(str(abs(exponent)), tokens[mark + 1 :])
    return f"{_decimal(number.scaleb(-exponent), tokens[:mark])}{tokens[mark][0]}{sign}{power}"


def _fraction(number: Decimal, tokens: Sequence[str]) -> str:
    """Such as `# ?/?` or `# ??/16`. The denominator is the best one with that many digits, or the one given."""
    signs = "".join(" " if token in ('" "', "\\ ") else token[0] for token in tokens)  # One for each token.
    match = re.fullmatch(r"[^#?0/]*?(?P<all>(?P<whole>[#0] )?[?#]+/(?P<below>[?#]+|[1-9]\d*))[^#?0/]*", signs)
    is_tie = match and match["below"].isdecimal() and number * int(match["below"]) % 1 == Decimal("0.5")
    if not match or is_tie:  # Programs round a tie in different ways.
        raise _NotUnderstoodError
    if match["below"].isdecimal():
        below = int(match["below"])
        above = int(EXACT.quantize(number * below, Decimal(1)))
    else:
        above, below = Fraction(number).limit_denominator(10 ** len(match["below"]) - 1).as_integer_ratio()
    whole, rest = divmod(above, below) if match["whole"] else (0, above)
    text = str(whole) if match["whole"] and not rest else f"{rest}/{below}"
    text = f"{whole} {text}" if rest and (whole or match["whole"] == "0 ") else text
    return "".join([*map(_words, tokens[: match.start("all")]), text, *map(_words, tokens[match.end("all") :])])


def _date(days: float, tokens: Sequence[str], counts_from_1904: bool) -> str:
    """A duration or a time as 37:30, a date as 2030-05-04, or both. An `m` beside hours or seconds is minutes."""
    parts = "".join(token.strip("[")[0] for token in tokens if OF_A_DATE.fullmatch(token))
    parts = re.sub("(?<=h)m|m(?=s)", "n", parts)
    elapsed = next((token[1] for token in tokens if token[0] == "[" and OF_A_DATE.fullmatch(token)), "")
    if abs(days) > LONGEST_DURATION if elapsed else days < 0:
        raise _NotUnderstoodError
    decimals = tokens.count("0") if "." in tokens else 0
    whole, _, fraction = f"{abs(days) * 86400:.{decimals}f}".partition(".")
    seconds, point = int(whole), f".{fraction}" * bool(decimals)
    clock = {"h": seconds // 3600 % 24, "n": seconds // 60 % 60, "s": seconds % 60}
    if elapsed:
        first = elapsed.replace("m", "n")
        later = (f"{clock[unit]:02}" for unit in "hns".partition(first)[2] if unit in parts)
        count = str(seconds // {"h": 3600, "n": 60, "s": 1}[first]).zfill(1 + (f"[{elapsed * 2}]" in tokens))
        return "-" * (days < 0) + ":".join([count, *later]) + point
    units = "hns"[: 2 + ("s" in parts)] if "h" in parts else [unit for unit in "ns" if unit in parts]
    time = ":".join(f"{clock[unit]:02}" for unit in units) + point
    if not set(parts) & set("ymdeg"):
        return time
    # Excel takes 1900 for a leap year, so its first 59 days are counted from a day later.
    start = datetime.date(1904, 1, 1) if counts_from_1904 else datetime.date(1899, 12, 30 + (days < 60))
    date = (start + datetime.timedelta(seconds // 86400)).isoformat()
    return f"{date[:7] if set(parts) == set('ym') else date} {time}".strip()
