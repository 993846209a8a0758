"""What a page's stylesheets say of how its text is laid out, or whether it is shown at all."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import cssselect2
import tinycss2
from lxml import etree

from vllm_voxtalker.book.read.archive import is_internal, resolve
from vllm_voxtalker.client.outcome import CommandError

MOST_STYLE_BYTES = 4 << 20
MOST_SELECTORS = 5000

Layout = dict[str, str]

_PROPERTIES = "display", "visibility", "float", "position", "top", "vertical-align"
_SPACING = re.compile(r"(margin|padding)(?:-(left|right|inline(?:-start|-end)?))?")
# About half a space. Less than that only adjusts the letters of a word.
_LEAST_GAP = {"px": 2.5, "pt": 2, "mm": 0.7, "cm": 0.07, "in": 0.03, "ex": 0.3, "ch": 0.3}
_EPUB = "http://www.idpf.org/2007/ops"
_ON_SCREEN = re.compile(r"(?:only\s+)?(?:all|screen)|not\s+(?:print|amzn-mobi)|amzn-kf8|", re.I)
# Matching these takes more than linear time. They are passed over, so their text is read.
_SLOW = re.compile(r"~(?!=)|-of-type|:has\(| of ")
_TIGHT = re.compile(r" ?[>+] ?")
_MOST_ANCESTORS = 3
_MOST_DEPTH = 40


class _Declared(NamedTuple):
    normal: Layout
    important: Layout


_Rule = tuple[Any, _Declared]
_Sheet = list[_Rule | str]  # a string is a link to another


class Stylesheets:
    """`load` gives the bytes at a path in the book, or None if it has no such file."""

    def __init__(self, load: Callable[[str], bytes | None], source: object) -> None:
        self._load, self._source = load, source
        self._files: dict[str, _Sheet] = {}
        self._bytes = 0

    def layouts(self, root: etree._Element, path: str) -> dict[etree._Element, Layout]:
        """For each element of the page that has one."""
        matcher = cssselect2.Matcher()
        for count, (selector, declared) in enumerate(self._rules(self._own(root), path, set())):
            if count == MOST_SELECTORS:
                raise self._too_large(f"a page has over {MOST_SELECTORS} rules of layout")
            matcher.add_selector(selector, declared)
        found: dict[etree._Element, list[_Declared]] = {}
        if matcher.order:
            for element in root.xpath("//*[@*[name()='epub:type']]"):
                element.set(f"{{{_EPUB}}}type", element.get("epub:type"))
            for wrapper in _within_depth(cssselect2.ElementWrapper.from_html_root(root)):
                if rules := [rule for _, _, pseudo, rule in matcher.match(wrapper) if not pseudo]:
                    found[wrapper.etree_element] = rules
        for element in root.iterfind(".//*[@style]"):
            found.setdefault(element, []).append(_inline(element.get("style")))
        return {element: _cascade(rules) for element, rules in found.items()}

    def _own(self, root: etree._Element) -> _Sheet:
        sheet: _Sheet = []
        for element in root.iter("link", "style"):
            if not _is_on_screen(element.get("media", "")):
                continue
            if element.tag == "style":
                self._check_size(len(element.text or ""))
                sheet += _sheet(tinycss2.parse_stylesheet(element.text or ""))
            elif element.get("rel", "").lower().split() == ["stylesheet"]:
                sheet.append(element.get("href", ""))
        return sheet

    def _rules(self, sheet: _Sheet, base: str, seen: set[str]) -> Iterator[_Rule]:
        for rule in sheet:
            if not isinstance(rule, str):
                yield rule
            elif rule and is_internal(rule) and (path := resolve(base, rule)[0]) not in seen:
                seen.add(path)
                if path not in self._files:
                    data = self._load(path) or b""
                    self._bytes += len(data)
                    self._check_size(self._bytes)
                    self._files[path] = list(_sheet(tinycss2.parse_stylesheet_bytes(data)[0]))
                yield from self._rules(self._files[path], path, seen)

    def _check_size(self, size: int) -> None:
        if size > MOST_STYLE_BYTES:
            raise self._too_large(f"its stylesheets are over {MOST_STYLE_BYTES >> 20} MB")

    def _too_large(self, fault: str) -> CommandError:
        return CommandError(f"{self._source} is too large: {fault}.")


def _sheet(rules: Iterable[Any]) -> Iterator[_Rule | str]:
    for rule in rules:
        keyword = rule.lower_at_keyword if rule.type == "at-rule" else None
        if rule.type == "qualified-rule" and any(declared := _declared(rule.content)):
            yield from ((selector, declared) for selector in _selectors(rule.prelude))
        elif keyword == "import" and (tokens := _significant(rule.prelude)):
            link = next(iter(_significant(getattr(tokens[0], "arguments", ()))), tokens[0])
            if _is_on_screen(" ".join(token.serialize() for token in tokens[1:])):
                yield str(getattr(link, "value", ""))
        elif keyword == "media" and _is_on_screen(tinycss2.serialize(rule.prelude)):
            yield from _sheet(tinycss2.parse_rule_list(rule.content or []))


def _selectors(prelude: list[Any]) -> Iterator[Any]:
    for is_comma, tokens in groupby(prelude, lambda token: token == ","):
        written = " ".join(tinycss2.serialize(tokens).split())
        steps = _TIGHT.sub("", written).count(" ")
        if not (is_comma or steps > _MOST_ANCESTORS or _SLOW.search(written)):
            with suppress(cssselect2.SelectorError):  # a reading system passes over it too
                yield from cssselect2.compile_selector_list(written, {"epub": _EPUB})


def _declared(content: Any) -> _Declared:
    declared = _Declared({}, {})
    for each in tinycss2.parse_blocks_contents(content):
        if each.type == "declaration":
            layout = declared.important if each.important else declared.normal
            layout.update(_properties(each.lower_name, _significant(each.value)))
    return declared


def _properties(name: str, values: list[Any]) -> Layout:
    """A margin or a padding at a side is "wide" or empty."""
    if name in (*_PROPERTIES, "list-style", "list-style-type"):
        return {name.removesuffix("-type"): " ".join(each.serialize() for each in values).lower()}
    if not (values and (spacing := _SPACING.fullmatch(name))):
        return {}
    kind, side = spacing.groups()
    if side is None:  # top, right, bottom and left
        right = values[:2][-1]
        sides = {"left": values[3] if values[3:] else right, "right": right}
    elif side == "inline":
        sides = {"left": values[0], "right": values[-1]}
    else:
        sides = {"left" if side in ("left", "inline-start") else "right": values[0]}
    return {f"{kind}-{side}": "wide" * _is_wide(length) for side, length in sides.items()}


def _is_wide(length: Any) -> bool:
    least = _LEAST_GAP.get(getattr(length, "lower_unit", ""), 0.15)
    return length.type in ("dimension", "percentage") and length.value >= least


_inline = lru_cache(maxsize=256)(_declared)


def _cascade(rules: list[_Declared]) -> Layout:
    layers = [rule.normal for rule in rules] + [rule.important for rule in rules]
    return {name: value for layer in layers for name, value in layer.items()}


def _within_depth(wrapper: Any, depth: int = 0) -> Iterator[Any]:
    yield wrapper
    for child in wrapper.iter_children() if depth < _MOST_DEPTH else ():
        yield from _within_depth(child, depth + 1)


def _is_on_screen(media: str) -> bool:
    return any(_ON_SCREEN.fullmatch(query.strip()) for query in media.split(","))


def _significant(tokens: Iterable[Any]) -> list[Any]:
    return [token for token in tokens if token.type not in ("whitespace", "comment")]
