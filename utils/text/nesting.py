"""Make HTML's tags nest as a browser does, although end tags may be left out or stray."""

from collections import Counter
from collections.abc import Mapping

from .. import limits
from ..errors import InputError

Attributes = Mapping[str, str | None]


def names(text: str) -> frozenset[str]:
    """A set of the words of a text."""
    return frozenset(text.split())


STRUCTURE = names("p table tr td th ul ol dl li dd dt h1 h2 h3 h4 h5 h6")
BLOCKS = STRUCTURE | names(
    """address article aside blockquote caption center details dialog dir div fieldset figcaption figure footer form
    header hgroup hr legend listing main menu nav pre search section summary xmp"""
)
VOID = names("area base br col embed hr img input link meta source track wbr")
ROW_GROUPS = names("thead tbody tfoot")
# An element whose end tag may be left out, with the start tags that end it.
ENDED_BY = {"p": BLOCKS, "li": {"li"}, "head": BLOCKS | {"body"}, "option": {"option"}, "tr": ROW_GROUPS | {"tr"}}
ENDED_BY |= dict.fromkeys(["dd", "dt"], names("dd dt")) | dict.fromkeys(ROW_GROUPS, ROW_GROUPS)
ENDED_BY |= dict.fromkeys(["td", "th"], ROW_GROUPS | names("td th tr"))
LOOK_BACK = 20  # Open elements that a start tag may end. Without a limit, unclosed tags would take quadratic time.


class Nesting:
    """Takes a page's tags and text in order. `at`, `start` and `end` are places in the source, if there is one.

    A subclass is told of each element as it is `opened` and `closed`.
    """

    def __init__(self) -> None:
        self._names: list[str] = []  # Of the open elements.
        self._count = Counter[str]()  # The same, by name.
        self._depth = 0

    def open(self, name: str, attributes: Attributes, at: int) -> None:
        """A start tag. It first ends the elements that it implies the end of, looking through inline ones."""
        for depth in reversed(range(max(len(self._names) - LOOK_BACK, 0), len(self._names))):
            if name in ENDED_BY.get(self._names[depth], ()):
                self.close_down_to(depth, at)
            elif self._names[depth] in BLOCKS:
                break
        self.opened(name, attributes, at)
        self._names.append(name)
        self._count[name] += 1
        self._depth += name in STRUCTURE
        if self._depth > limits.NESTING:
            raise InputError(f"Its lists and tables lie more than {limits.NESTING} deep in each other, the limit.")
        if name in VOID:
            self.close_down_to(len(self._names) - 1, at)

    def close(self, name: str, at: int) -> None:
        """An end tag. One that closes nothing is passed over."""
        if self._count[name]:
            self.close_down_to(next(i for i in reversed(range(len(self._names))) if self._names[i] == name), at)
        elif name in ("p", "br"):  # A browser makes a break of these.
            self.add(" ", at, at)

    def close_down_to(self, depth: int, at: int) -> None:
        """End all but the outermost `depth` elements."""
        while len(self._names) > depth:
            name = self._names.pop()
            self._count[name] -= 1
            self._depth -= name in STRUCTURE
            self.closed(name, at)

    def opened(self, name: str, attributes: Attributes, at: int) -> None:
        """An element begins."""

    def closed(self, name: str, at: int) -> None:
        """The innermost element ends."""

    def add(self, text: str, start: int = 0, end: int = 0) -> None:
        """Some text. It is that range of the source itself, or what a reference or an escape there stands for."""
