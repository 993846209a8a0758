"""Tags, and the values of those that direct the speech."""

import html
import re
from functools import cache
from typing import NamedTuple

from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH
from vllm_voxtalker.text.omissions import Reason

MAX_PAUSE_SECONDS = 10
MAX_TOTAL_PAUSE_SECONDS = 600
MAX_VOICES = 32
# These stand for a name.
COMMENT, LONG_TAG = "<!--", "<"
CHANNEL_ANALYSIS, CHANNEL_CALL = "harmony:analysis", "harmony:call"
# Elements that are left out whole, provided that they close.
HIDDEN = {
    **dict.fromkeys(("think", "thinking", "thought", "reasoning", "seed:think"), Reason.REASONING),
    **dict.fromkeys(("tool_call", "tool_calls", "tool_use", "tool_code"), Reason.TOOL_CALL),
    **dict.fromkeys(("function", "function_call", "function_calls"), Reason.TOOL_CALL),
    **dict.fromkeys(("toolcall", "tool_response", "tool_result"), Reason.TOOL_CALL),
    **dict.fromkeys(("pre", "script", "style"), Reason.CODE),
    **dict.fromkeys(("rt", "rp"), Reason.ALTERNATIVE),
    **{CHANNEL_ANALYSIS: Reason.REASONING, CHANNEL_CALL: Reason.TOOL_CALL},
}
_ENDS = {
    **{COMMENT: "-->", LONG_TAG: ">", "think": r"(?i:</think\s{0,40}>)|\[/THINK\]"},
    **dict.fromkeys(("rt", "rp"), r"(?i:</(?:r[tp]|ruby)\s{0,40}>)"),
    **dict.fromkeys((CHANNEL_ANALYSIS, CHANNEL_CALL), r"<\|(?:end|call|return)\|>"),
}
# The types of `<details>` that chat applications fold away.
HIDDEN_DETAILS = {"reasoning": Reason.REASONING, "code_interpreter": Reason.CODE}
HIDDEN_DETAILS |= {"tool_calls": Reason.TOOL_CALL}

_STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1}
_TIME = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(ms|s)\s*", re.ASCII | re.IGNORECASE)
_NAME = r"[A-Za-z][\w:.-]*+"
_ATTRIBUTE = rf"""\s*+({_NAME})\s*+=\s*+("[^"<]*"|'[^'<]*'|“[^”<]*”|(?:[^\s"'<>/]|/(?!>))++)"""
_TAG = re.compile(rf"<(?P<end>/?)(?P<name>{_NAME})(?P<all>(?:{_ATTRIBUTE})*+)\s*(?P<empty>/?)>")
_DECLARATION = re.compile(r"<(?:\?xml|!doctype)[^<>]*>", re.IGNORECASE)
_DETAILS = re.compile(rf"<details type=\"({'|'.join(HIDDEN_DETAILS)})\"")
_FUNCTION = re.compile(r"<function=([\w.-]+)>")
# The tokens of chat templates. One that opens a turn takes its role with it.
_CHANNEL = re.compile(
    r"<\|(?:start|channel)\|>(?:[\w.= -]|<\|(?:channel|constrain)\|>)*<\|message\|>"
)
_TURN = r"(?:<\|(?:im_start|start_header_id|start)\|>|<start_of_turn>)"
_TOKEN = re.compile(
    rf"{_TURN}(?:assistant|user|system|model)\b|<[|｜][\w▁]+[|｜]>"
    r"|<(?:start|end)_of_turn>|<[be]os>|\[/?INST\](?!\()"
)
_THINK = re.compile(r"\[(/?)THINK\](?!\()")
_DIRECTION = re.compile(r"<(?:break|voice|sub)(?:\s+\w+\s*=|\s[^<>]*/>)", re.IGNORECASE)
# The start of something that may yet become a tag.
UNFINISHED_TAG = re.compile(
    rf"<(?:/?(?:{_NAME}(?:{_ATTRIBUTE})*+\s*+(?:/|{_NAME}\s*+(?:=\s*+"
    r"""(?:"[^"<]*|'[^'<]*|“[^”<]*)?)?)?)?|!-?|[?!][A-Za-z][^<>]*|\?)"""
    r"|<(?i:break|voice|sub)\s[^<>]*|<function=[\w.-]*"
    rf"|<[|｜][\w▁]*[|｜]?|{_TURN}[a-z]{{0,9}}"
    r"|<\|(?:start|channel)\|>(?:(?!<\|message\|>)[\w.=<|> -])*"
)
# With no attribute, and outside SSML, any other name is text, as in `List<String>`.
_KNOWN = re.compile(
    r"speak|voice|break|sub|sup|[pswabiuq]|emphasis|prosody|say-as|phoneme|audio|desc|mark|lang"
    r"|token|ruby|rb|spell|answer|response|br|hr|em|strong|del|ins|code|kbd|span|div"
    r"|small|cite|center|h[1-6]|[uod]l|li|d[td]|table|t[rdh]|thead|tbody|blockquote|details|summary"
    r"|html|body|section|figure|figcaption|picture|video|img|(?:amazon|mstts|google):.*"
    rf"|(?!function$)(?:{'|'.join(HIDDEN)})"
)


class DirectionError(Exception):
    """What is wrong with a direction. Whoever knows its place reports it."""


class Tag(NamedTuple):
    name: str
    length: int
    attributes: dict[str, str]
    is_end: bool = False
    is_empty: bool = False


def read_tag(text: str, is_in_xml: bool) -> Tag | None:
    """The SSML or HTML tag, or the token of a chat template, that `text` starts with."""
    if found := _CHANNEL.match(text):
        name = CHANNEL_CALL if "to=" in found[0] else CHANNEL_ANALYSIS * ("|>analysis" in found[0])
        return Tag(name, found.end(), {"header": found[0]})
    if found := _THINK.match(text):
        return Tag("think", found.end(), {}, is_end=bool(found[1]))
    if found := _DECLARATION.match(text) or _TOKEN.match(text):
        return Tag("", found.end(), {})
    if found := _FUNCTION.match(text):
        return Tag("function", found.end(), {"name": found[1]})
    if text.startswith("<!--"):
        return Tag(COMMENT, len("<!"), {})
    if not (found := _TAG.match(text)):
        if _DIRECTION.match(text):
            raise DirectionError("the tag is malformed or never ends")
        if len(text) < MAX_MARK_LENGTH or "=" not in text or not UNFINISHED_TAG.fullmatch(text):
            return None
        if details := _DETAILS.match(text):
            return Tag("details", details.end(), {"type": details[1]})
        return Tag(LONG_TAG, 1, {})
    name = found["name"].lower()
    if not (is_in_xml or found["end"] or found["all"] or found["empty"] or _KNOWN.fullmatch(name)):
        return None
    attributes = {
        key.lower(): _decode(value[1:-1] if value[0] in "\"'“" else value)
        for key, value in re.findall(_ATTRIBUTE, found["all"])
    }
    return Tag(name, found.end(), attributes, bool(found["end"]), bool(found["empty"]))


@cache
def closer_of(name: str, unless: str = "(?!)") -> re.Pattern[str]:
    """What ends a tag or its element, for `Cursor.closes`. `unless` must not come first."""
    end = _ENDS.get(name, rf"(?i:</{name}\s{{0,40}}>)")
    return re.compile(f"{end}|(?P<never>(?={unless}))")


def _decode(value: str) -> str:
    return " ".join(clean_text(html.unescape(value)).split())


def read_seconds(attributes: dict[str, str]) -> float:
    """How long a break with these attributes lasts."""
    if "time" in attributes:
        if not (time := _TIME.fullmatch(attributes["time"])):
            raise DirectionError("a time is a number with s or ms, such as 2s or 750ms")
        seconds = float(time[1]) / (1 if time[2].lower() == "s" else 1000)
        if seconds > MAX_PAUSE_SECONDS:
            raise DirectionError(f"a pause can last {MAX_PAUSE_SECONDS} s at most")
        return seconds
    if attributes and attributes.get("strength") not in _STRENGTHS:
        raise DirectionError(f"a break takes a time, or a strength of {', '.join(_STRENGTHS)}")
    return _STRENGTHS[attributes.get("strength", "medium")]
