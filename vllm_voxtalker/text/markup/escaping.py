"""Writing other kinds of text as the Markdown that a request takes."""

import regex

from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.markup.inlines import EMOJI

# Only what could be taken for a mark, so that a script stays easy to edit.
_MARK = regex.compile(
    r"[\\`*~\[<|]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])|&(?=#?\w+;)|\$(?=\S*\$|[^\d])|(?<=\S)\$"
    r"|^[-+>#=:(]|(?<=^\d+)[.)](?!\S)|(?<= )#(?=#*$)"
    r"|(?P<wide>^[•◦▪‣（]|【(?=[\d:]+†)|(?<=[.,;!?”。][⁰¹²³⁴-⁹]{0,2})[⁰¹²³⁴-⁹])"
    rf"|(?P<emoji>{EMOJI.pattern}+)",
    regex.V1 | regex.MULTILINE,
)
_FENCE = regex.compile(r"(?m)^([^\S\n]|[-+*•◦▪‣>#.)0-9])*+\K(?:`{3,}+|~{3,}+)(?P<bare>[^\S\n]*$)?")
_INDENT = regex.compile(r"(?m)^[^\S\n]+")
_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{N}])`+(?=[\p{L}\p{N}])")


def escape(text: str) -> str:
    """Markdown that is read as exactly this plain text, with its white space tidied."""
    return _MARK.sub(_escaped, clean_text(text))


def _escaped(mark: regex.Match[str]) -> str:
    if mark["emoji"]:
        return f'<sub alias="{mark[0]}"></sub>'
    return f"&#{ord(mark[0])};" if mark["wide"] else f"\\{mark[0]}"


def prose_as_markdown(text: str) -> str:
    """Markdown that is read as this text is with `ReadingOptions.prose`."""
    text = _FENCE.sub(lambda fence: "***" if fence["bare"] is not None else "", text)
    return _INDENT.sub(" ", _APOSTROPHE.sub("'", text).replace("`", ""))
