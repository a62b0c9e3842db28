"""How a page's CSS makes each element look on a desktop's screen. tinycss2 parses it, and cssselect2 matches it."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement

import cssselect2
import tinycss2

from ..data.text_files import read_text
from ..errors import InputError
from .nesting import Attributes, Nesting, names

Style = Mapping[str, str]
"""The values that win for an element, by property. The text that CSS adds is under "before" and "after"."""

# Only these bear on what is read.
PROPERTIES = names("display visibility content-visibility opacity font-size font-family vertical-align content")
PROPERTIES |= names("text-decoration animation")
SAME_AS = {"text-decoration-line": "text-decoration", "animation-name": "animation", "font": "font-size"}
SAME_AS |= {"textdecoration": "text-decoration", "textdecorationline": "text-decoration"}  # As MDX spells them.
SCREEN = {"width": 1280, "height": 800}
FEATURES = {"orientation": "landscape", "prefers-color-scheme": "light", "hover": "hover", "pointer": "fine"}
FEATURES |= {"prefers-reduced-motion": "no-preference", "scripting": "enabled", "forced-colors": "none"}
LENGTH = r"(\d*\.?\d+)(px|r?em|)"
IN_HEAD = names("base link meta script style title")
# Code that has none of these cannot show what is hidden.
MAY_REVEAL = re.compile(r"style|class|hid|show|toggle|open|attribute|import|\$|jquery", re.IGNORECASE)
LARGEST_SHEET, DEEPEST_IMPORT = 5_000_000, 4


class Declaration(NamedTuple):
    """One property's value."""

    name: str
    value: str
    is_important: bool


class Rule(NamedTuple):
    """A selector with its declarations, and its cascade layer if it is in one."""

    selector: Any
    declarations: list[Declaration]
    layer: str


class PageTree(Nesting):
    """A page's elements as a browser has them, with the `html`, `head`, `body` and `tbody` that it may leave out."""

    def __init__(self) -> None:
        super().__init__()
        self.root = Element("html")
        self._head, self._body = SubElement(self.root, "head"), SubElement(self.root, "body")
        self._open: list[Element] = []
        self.starts: dict[Element, int] = {}  # Where each element's tag is in the source.

    def opened(self, name: str, attributes: Attributes, at: int) -> None:
        parent = self._open[-1] if self._open else self.root
        if parent in (self.root, self._head):
            parent = self._head if name in IN_HEAD and not len(self._body) else self._body
        if name == "tr" and parent.tag == "table":
            parent = parent[-1] if len(parent) and parent[-1] not in self.starts else SubElement(parent, "tbody")
        element = {"html": self.root, "head": self._head, "body": self._body}.get(name)
        element = SubElement(parent, name) if element is None else element
        element.attrib |= {key: value or "" for key, value in attributes.items()}
        self.starts[element] = at
        self._open.append(element)
        if self._count["noscript"] or self._count["template"]:  # A style or a script in these has no effect.
            element.tag = "unused"

    def closed(self, name: str, at: int) -> None:
        self._open.pop()

    def add(self, text: str, start: int = 0, end: int = 0) -> None:
        if self._open:  # Of most elements, a selector can only ask whether they are empty.
            element = self._open[-1]
            element.text = (element.text or "") + text if element.tag in ("style", "script") else element.text or text

    def scripts_may_reveal(self) -> bool:
        """Whether the page has a script that may show what its styles hide."""
        scripts = [each for each in self.root.iter("script") if "json" not in each.get("type", "")]
        code = [value for each in self.root.iter() for key, value in each.items() if key.startswith("on")]
        code += [each.text or "" for each in scripts]
        return any(each.get("src") for each in scripts) or any(map(MAY_REVEAL.search, code))

    def styles(self, folder: Path | None) -> dict[int, Style]:
        """Each element's style, by the place of its tag. Linked sheets are looked for from the page's `folder`."""
        matcher, layers = cssselect2.Matcher(), dict[str, int]()
        for element in self.root.iter():
            for rule in _rules_of(element, folder):
                layers.setdefault(rule.layer, len(layers))
                if rule.selector:
                    matcher.add_selector(rule.selector, rule)
        layers[""] = len(layers)  # Rules outside all layers come last.
        found: dict[int, Style] = {}
        variables: dict[Element | None, Style] = {None: {}}
        for wrapper in cssselect2.ElementWrapper.from_html_root(self.root).iter_subtree():
            element, matches = wrapper.etree_element, matcher.match(wrapper)
            ranked: dict[str | None, list[tuple[Any, Declaration]]] = {None: []}
            for specificity, order, part, rule in matches:
                layer = layers[rule.layer]
                ranked.setdefault(part, []).extend(
                    ((each.is_important, False, -layer if each.is_important else layer, specificity, order), each)
                    for each in rule.declarations
                )
            ranked[None] += [((each.is_important, True), each) for each in _own_declarations(element.get("style", ""))]
            inherited = variables[wrapper.parent and wrapper.parent.etree_element]
            own = {part: _winners(declared, inherited) for part, declared in ranked.items()}
            added = {name: value for name, value in own[None].items() if name.startswith("--")}
            variables[element] = {**inherited, **added} if added else inherited
            if element in self.starts:
                found[self.starts[element]] = own[None] | {
                    part: _content(own.get(part)) for part in ("before", "after")
                }
        return found


def inline_style(attributes: Attributes) -> Style:
    """An element's style, as far as its own attribute gives it."""
    declared = _own_declarations(attributes.get("style") or "")
    return _winners([(each.is_important, each) for each in declared], {})


def _winners(ranked: list[tuple[Any, Declaration]], inherited: Style) -> dict[str, str]:
    values = {each.name: each.value for _, each in sorted(ranked, key=lambda pair: pair[0])}

    def resolved(use: re.Match[str]) -> str:
        return values.get(use[1]) or inherited.get(use[1]) or use[2] or ""

    return {name: re.sub(r"var\( *(--[\w-]+) *(?:, *([^()]*))?\)", resolved, value) for name, value in values.items()}


def _content(style: Style | None) -> str:
    """The text of ::before or ::after, such as a currency or a minus. A picture, an icon or a counter gives none."""
    if not style or style.get("display") == "none" or style.get("visibility") == "hidden":
        return ""
    parts = tinycss2.parse_component_value_list(style.get("content", "").partition('" / ')[0])
    return "".join(sign for part in parts if part.type == "string" for sign in part.value if sign.isprintable())


@functools.lru_cache(maxsize=4096)
def _own_declarations(style: str) -> list[Declaration]:
    return _declarations(tinycss2.parse_blocks_contents(style))


def _declarations(nodes: Iterable[Any]) -> list[Declaration]:
    found = []
    for node in (node for node in nodes if node.type == "declaration"):
        name = node.name if node.name.startswith("--") else SAME_AS.get(node.lower_name, node.lower_name)
        value = tinycss2.serialize(part for part in node.value if part.type != "comment").strip()
        value = value if name == "content" or "var(" in value else value.lower()
        if node.lower_name == "font":  # Such as `bold 12px/1.5 Arial`.
            value = (re.findall(r"(?<![\w./])(0|[\d.]+[a-z%]+)(?=[ /])", value) or ["medium"])[0]
        if name in PROPERTIES or name.startswith("--"):
            found.append(Declaration(name, value, node.important))
    return found


def _rules_of(element: Element, folder: Path | None) -> Iterator[Rule]:
    """Those of a `style` or a `link`."""
    kinds = element.get("rel", "").lower().split()
    if element.tag not in ("style", "link") or not _holds(element.get("media", "")):
        return
    if element.tag == "style":
        yield from _sheet(element.text or "", folder)
    elif "stylesheet" in kinds and "alternate" not in kinds and "disabled" not in element.attrib:
        yield from _linked(element.get("href", ""), folder)


def _linked(address: str, folder: Path | None, depth: int = 0) -> Iterator[Rule]:
    """Only a .css file is read, and nothing is fetched."""
    with suppress(InputError, OSError, ValueError):
        parts = urlsplit(address)
        if folder and not parts.netloc and parts.path.lower().endswith(".css") and depth < DEEPEST_IMPORT:
            path = folder / unquote(parts.path)
            if path.is_file() and path.stat().st_size <= LARGEST_SHEET:
                yield from _sheet(read_text(path), path.parent, depth + 1)


def _sheet(source: str, folder: Path | None, depth: int = 0) -> Iterator[Rule]:
    imports, rules = _parsed(source)
    for address in imports:
        yield from _linked(address, folder, depth)
    yield from rules


@functools.lru_cache(maxsize=32)  # The pages of a site share their sheets.
def _parsed(source: str) -> tuple[list[str], list[Rule]]:
    nodes, imports = tinycss2.parse_stylesheet(source, skip_comments=True, skip_whitespace=True), []
    for node in (node for node in nodes if node.type == "at-rule" and node.lower_at_keyword == "import"):
        match = re.match(r"""\s*(?:url\()?\s*["']?([^"')]*)["']?\s*\)?(.*)""", tinycss2.serialize(node.prelude))
        imports += [match[1].strip()] if match and _holds(match[2]) else []
    return imports, list(_rules(nodes))


def _rules(nodes: Iterable[Any], layer: str = "", parent: str = "") -> Iterator[Rule]:
    """The rules that hold on our screen. Those that are nested in a `parent` selector are written out."""
    for node in (node for node in nodes if node.type in ("qualified-rule", "at-rule")):
        prelude, keyword = tinycss2.serialize(node.prelude).strip(), getattr(node, "lower_at_keyword", "")
        inner = tinycss2.parse_blocks_contents(node.content or [], skip_comments=True, skip_whitespace=True)
        own_layer, selectors = layer, parent
        if keyword == "layer":
            own_layer = layer or prelude or "unnamed"
            yield from (Rule(None, [], name.strip()) for name in prelude.split(",") if not layer)
        elif not keyword:
            nested = (each if "&" in each else f"& {each}" for each in prelude.split(","))
            selectors = ",".join(nested).replace("&", f":is({parent})") if parent else prelude
        elif not ((keyword == "media" and _holds(prelude)) or (keyword == "supports" and prelude[:3] != "not")):
            continue
        if selectors and (declared := _declarations(inner)):
            yield from (Rule(selector, declared, own_layer) for selector in _compiled(selectors))
        yield from _rules(inner, own_layer, selectors)


def _compiled(selectors: str) -> list[Any]:
    """One selector that the library does not know must not cost the others of its list."""
    try:
        return cssselect2.compile_selector_list(selectors)
    except cssselect2.SelectorError:
        parts = re.split(r",(?![^()]*\))", selectors)
        return [selector for part in parts for selector in _compiled(part)] if len(parts) > 1 else []


def _holds(queries: str) -> bool:
    """Whether a list of media queries holds on our screen. One that we cannot tell does not."""
    for query in map(str.strip, queries.lower().split(",")):
        tests = [_test(part.strip("() ")) for part in re.split(r"\band\b", re.sub(r"^(only|not)\b", "", query))]
        if None not in tests and all(tests) != query.startswith("not"):
            return True
    return False


def _test(words: str) -> bool | None:
    words = re.sub(
        r"(?<![a-z])(min|max)-(?:device-)?(\w+):", lambda m: f"{m[2]}{'><'[m[1] == 'max']}=", words.replace(" ", "")
    )
    if re.fullmatch("[a-z]*", words):
        return words in ("", "all", "screen", "color", "hover", "pointer")
    if (feature := words.partition(":"))[0] in FEATURES:
        return FEATURES[feature[0]] == feature[2]
    parts = re.split("([<>]=?)", words)  # Such as 600px <= width < 900px.
    sizes = [SCREEN.get(part) or _pixels(part) for part in parts[::2]]
    if None in sizes or len(sizes) < 2:
        return None
    pairs = zip(sizes, parts[1::2], sizes[1:], strict=False)
    return all("=" in sign if left == right else (left < right) == ("<" in sign) for left, sign, right in pairs)  # type: ignore[operator]


def _pixels(length: str) -> float | None:
    match = re.fullmatch(LENGTH, length)
    return float(match[1]) * (16 if "em" in match[2] else 1) if match else None
