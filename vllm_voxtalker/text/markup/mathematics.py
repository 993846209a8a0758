"""Finding and saying mathematics. latex2mathml parses TeX, and we read out its MathML."""

import html
import re
import unicodedata
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

import regex

MAX_FORMULA_LENGTH = 1000

_CLOSERS = {"$$": "$$", "$": "$", r"\(": r"\)", r"\[": r"\]"}
# Commands and their words belong to a formula. Words without one show that this is prose.
_TOKEN = re.compile(
    r"\\(?:text\w*|math\w+|mbox|operatorname)\{[^{}$\n]*|\\[A-Za-z]+|\\.|\$\$?"
    r"|\{[^\x00-\x7f]+"
    r"|(?P<prose>\n[ \t]*\n|[A-Za-z]{2,}+ [A-Za-z]{2,}+ [A-Za-z]{2}|[\u0400-\u1fff\u3000-\uffef])"
    r"|(?P<stop>\n|[.?]\s)|(?P<price>!\s| (?=[A-Za-z]{2}))",
    re.DOTALL,
)
# With no delimiters, only what no path or escape looks like is taken for TeX.
_BARE = regex.compile(
    r"(?(DEFINE)(?P<group>\{(?:[^{}\n]|(?&group))*+\}))"
    r"(?:\\begin\{(?P<name>(?:equation|align|aligned|gather|cases|[pbv]?matrix)\*?)\}"
    r"(?P<body>(?:(?!\\end\{(?P=name)\}|\n\n)[\s\S])*+)\\end\{(?P=name)\}"
    r"|(?:\\(?:[dt]?frac|binom|sqrt(?:\[\w\])?|boxed|text(?:bf|it)?|math(?:rm|bf|bb|cal)|overline"
    r"|vec|hat|bar)(?&group)++|[\^_](?&group)|\^\\circ"
    r"|(?<![A-Za-z:.\\])\\(?:times|cdot|div|pm|[lgn]eq|approx|infty|rightarrow|sum|int|alpha|beta"
    r"|[Gg]amma|[Dd]elta|epsilon|theta|lambda|mu|pi|[Ss]igma|phi|[Oo]mega)(?![A-Za-z\\]))"
    r"(?:[\^_](?:(?&group)|\d++|[a-z](?![A-Za-z])))*+)"
)
_OPERATOR = re.compile(r"\\[A-Za-z]|[\^_=+<>]")
_LONG_WORD = re.compile(r"[A-Za-z]{3}")
_BASE = re.compile(r"[^\W_]|\)")
_SPACED_WORD = re.compile(r" [a-z]{2,}[ ,.]")
_ASCII_WORD = re.compile(r"\w", re.ASCII)
# What people mean where TeX would differ: a word, a whole exponent, a price and a percentage.
_LOOSE = re.compile(
    r"(?P<kept>\\(?:begin|end|text\w*|mbox|operatorname|color)\{[^{}]*\})"
    r"|(?P<unshown>\\label\{[^{}]*\}|\\nonumber|\\notag|\\ce\b)"
    r"|\\math(?:rm|it|bf|sf)\{(?P<name>[A-Za-z]{2,})\}|\\\$(?P<price>\d+(?:[.,]\d+)*)"
    r"|\\[A-Za-z]+|\\.|(?<=[\^_])(?P<figure>-?\d+)|%"
    r"|(?P<word>[A-Za-z]{4,}|[\u0400-\u1fff\u3040-\ud7ff]{2,}|sin|cos|tan|log|[Yy]es|No\b)"
)
# A few nested definitions could expand without end.
_DEFINES = re.compile(r"\\(?:[egx]?def|let|(?:re)?new[a-z]+|Declare\w+)(?<!newline)\b")
_WORDS = {
    **{"+": "plus", "±": "plus or minus", "∓": "minus or plus"},
    **dict.fromkeys("-−–", "minus"),
    **dict.fromkeys("×·⋅*∗", "times"),
    **{"/": "over", "÷": "divided by", "=": "equals", "≠": "is not equal to"},
    **{"≈": "is approximately", "≡": "is equivalent to", "∝": "is proportional to"},
    **{"<": "is less than", "≤": "is less than or equal to", "⩽": "is less than or equal to"},
    **{">": "is greater than", "≥": "is greater than or equal to", "∞": "infinity"},
    **{"⩾": "is greater than or equal to", "∑": "the sum", "∏": "the product", "∫": "the integral"},
    **{"∂": "partial", "∇": "del", "→": "to", "⇒": "implies", "⟹": "implies", "∈": "in"},
    **{"⇔": "if and only if", "⟺": "if and only if", "∉": "not in", "∪": "union"},
    **{"∩": "intersection", "⊂": "is a subset of", "⊆": "is a subset of", "∅": "the empty set"},
    **{"∀": "for all", "∃": "there exists", "!": "factorial", "%": "percent", "°": "degrees"},
    **{"′": "prime", "″": "double prime", "…": "and so on", "⋯": "and so on", "$": "dollars"},
    **{"sin": "sine", "cos": "cosine", "tan": "tangent", "ln": "natural log", "lim": "the limit"},
}
_POWERS = {"2": "squared", "3": "cubed", "∘": "degrees", "*": "star"}
_POWERS |= {mark: _WORDS[mark] for mark in "′″°"}
_ACCENTS = {"^": "hat", "¯": "bar", "―": "bar", "~": "tilde", "˙": "dot", "→": ""}
_RANGES = ("∑", "∏", "∫", "lim")
# How each layout is said in English, and written for any other language.
_LAYOUTS = {
    "mfrac": ("{0} over {1}", "{0}/{1}"),
    "mroot": ("root {1} of {0}", "{0}^(1/{1})"),
    "msup": ("{0} to the power of {1}", "{0}^{1}"),
    "msub": ("{0} sub {1}", "{0} {1}"),
}
_UNSAID = ("annotation", "annotation-xml", "mphantom")
_TEX_MARKS = re.compile(r"[\\{}$&\u2061-\u2064]")
_GREEK = re.compile(r"GREEK (?:SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)")
_FIGURE = re.compile(r"(?<=\d) ([,.]) (?=\d{3}\b)|(?<=\() | (?=[),.;:])")


class Formula(NamedTuple):
    """With no `length`, there is none."""

    length: int = 0
    tex: str = ""


def find_formula(text: str, before: str, is_whole: bool) -> Formula | None:
    """The formula that `text` starts with, or None until more text shows whether it is one."""
    if len(text) < 2 and not is_whole:
        return None
    opener = text[:2] if text[:2] in _CLOSERS else text[0]
    if opener not in _CLOSERS:
        return _find_bare(before + text, len(before), is_whole)
    if opener == "$" and _ASCII_WORD.match(before):
        return Formula()
    endings = {"prose"} | ({"stop"} if opener == "$" else set())
    if opener == "$" and text[1:].lstrip(" ")[:1].isdigit():
        endings.add("price")
    for token in _TOKEN.finditer(text, len(opener)):
        if token.lastgroup in endings or token[0] in (r"\(", r"\["):
            return Formula()
        if token[0] == _CLOSERS[opener] or token[0][0] == "$":
            if token[0] == "$" and token.end() == len(text) and not is_whole:
                return None
            tex, after = text[len(opener) : token.start()], text[token.end() : token.end() + 1]
            is_formula = token[0] == _CLOSERS[opener] and _is_formula(opener, tex, after)
            return Formula(token.end(), tex) if is_formula else Formula()
    return Formula() if is_whole else None


def _find_bare(text: str, start: int, is_whole: bool) -> Formula | None:
    if not is_whole and _BARE.fullmatch(text, start, partial=True):
        return None
    found = _BARE.match(text, start)
    if not found or not (text[start] == "\\" or _BASE.match(text[:start])):
        return Formula()
    return Formula(len(found[0]), found["body"] or "{}" + found[0])


def _is_formula(opener: str, tex: str, after: str) -> bool:
    """Dollar signs are also prices and variables, and a backslash also escapes a bracket."""
    if not tex.strip() or (opener == "$" and _ASCII_WORD.match(after)):
        return False
    if opener == "$" and tex[0].isspace() != tex[-1].isspace():
        return False
    if _OPERATOR.search(tex):
        return True
    if opener == "$":
        return tex == tex.strip() or (len(tex) == len(" x ") and tex[1].isalpha())
    return opener != r"\[" and not (_SPACED_WORD if opener == "$$" else _LONG_WORD).search(tex)


def say_tex(tex: str, is_english: bool = True) -> str:
    """TeX, without its dollar signs, in English words. Other languages get plain symbols."""
    from latex2mathml.converter import convert_to_element

    depth = tex.count("{") - tex.count(r"\{") - tex.count("}") + tex.count(r"\}")
    if not (depth or _DEFINES.search(tex)):
        with suppress(Exception):  # the library's errors share no base
            return say_mathml(convert_to_element(_LOOSE.sub(_as_meant, tex)), is_english)
    return " ".join(_TEX_MARKS.sub(" ", tex).split())


def _as_meant(found: re.Match[str]) -> str:
    if word := found["name"] or found["word"]:
        return rf"\text{{{word}}}"
    if found["unshown"]:
        return " "
    if found["figure"]:
        return f"{{{found[0]}}}"
    if found["price"]:
        return rf"{found['price']}\$"
    return r"\%" if found[0] == "%" else found[0]


def say_mathml(math: Element, is_english: bool = True) -> str:
    """The same for presentation MathML, from ElementTree or lxml."""
    return _FIGURE.sub(r"\1", " ".join(_say(math, is_english).split())).strip(" ,")


def _say(node: Element, is_english: bool) -> str:
    name = _name_of(node)
    if not name or name in _UNSAID:
        return ""
    if not len(node):
        return _say_token(_text_of(node), is_english)
    if any(text and text.strip() for text in (node.text, *(child.tail for child in node))):
        return " ".join(_say_token(text.strip(), is_english) for text in node.itertext())
    children = [child for child in node if _name_of(child)]
    parts = [_say(child, is_english) for child in children]
    for at, (whole, fraction) in enumerate(pairwise(children)):
        is_mixed = name in ("math", "mrow") and _name_of(fraction) == "mfrac"
        if is_english and is_mixed and _name_of(whole) == "mn" and _is_of_figures(fraction):
            parts[at] += " and"
    if name == "msqrt":
        inner = _grouped(" ".join(parts))
        return f"the square root of {inner}" if is_english else f"√{inner}"
    if name in ("mtable", "mtr"):
        return (", " if name == "mtable" else " ").join(filter(None, parts))
    if len(parts) not in (2, 3) or not name.startswith(("mfrac", "mroot", "msu", "mun", "mov")):
        return " ".join(parts)
    base, script = parts[0], _text_of(children[-1])
    if is_english and _text_of(children[0]) in _RANGES and name not in ("mfrac", "mroot"):
        bounds = f"from {parts[1]} to {parts[2]}" if parts[2:] else f"for {parts[1]}"
        return f"{base} {bounds} of"
    if parts[2:]:
        base, name = _LAYOUTS["msub"][not is_english].format(base, _grouped(parts[1])), "msup"
    if is_english and name == "msup" and script in _POWERS:
        return f"{base} {_POWERS[script]}"
    if name == "mover" and script in _ACCENTS:
        return f"{base} {_ACCENTS[script] * is_english}"
    if name == "mfrac" and node.get("linethickness") == "0":
        return f"{base} {'choose' if is_english else ','} {parts[1]}"
    if name in ("mfrac", "mroot"):
        base = _grouped(base)
    layout = _LAYOUTS.get(name, ("{0} {1}", "{0} {1}"))[not is_english]
    return layout.format(base, _grouped(parts[-1]))


def _say_token(text: str, is_english: bool) -> str:
    if is_english and text in _WORDS:
        return _WORDS[text]
    # Bold and italic letters are characters of their own.
    text = unicodedata.normalize("NFKC", _TEX_MARKS.sub(" ", text))
    greek = is_english and len(text) == 1 and _GREEK.fullmatch(unicodedata.name(text, ""))
    return greek[1].lower().replace("lamda", "lambda") if greek else text


def _is_of_figures(node: Element) -> bool:
    return all(_text_of(child).isdigit() for child in node)


def _grouped(words: str) -> str:
    return f"({words})" if " " in words.strip().removeprefix("minus ") else words


def _name_of(node: Element) -> str:
    return node.tag.rpartition("}")[2] if isinstance(node.tag, str) else ""


def _text_of(node: Element) -> str:
    return html.unescape("".join(node.itertext())).strip()
