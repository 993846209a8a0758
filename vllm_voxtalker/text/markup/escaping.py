"""Writing other kinds of text as the Markdown that a request takes."""

import regex

from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.markup.inlines import EMOJI

# Only what could be taken for a mark, so that a script stays easy to edit.
_MARK = regex.compile(
    r"[\\`*~\[<|]|\^(?=\{)|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])|&(?=#?\w+;)"
    r"|\$(?=\S*\$|[^\d])|(?<=\S)\$|^[-+>#=:(]|(?<=^\d+)[.)](?!\S)|(?<= )#(?=#*$)"
    r"|(?P<wide>^[•◦▪‣（]|【(?=[\d:]+†)|[\ue200-\ue206]"
    r"|[⁰¹²³⁴-⁹](?<=[.,;!?”。•◦▪‣（][⁰¹²³⁴-⁹]{1,40}))"
    rf"|(?P<emoji>{EMOJI.pattern}+)",
    regex.V1 | regex.MULTILINE,
)
# What could be taken for code.
_CODE = regex.compile(
    r"(?P<rule>(?<=^[ \t>]{0,80})(?:`{3,}+|~{3,}+)(?=[ \t]*$))|(?P<apostrophe>(?<=\w)`(?=\w))"
    r"|(?P<space>~{3,}|^[^\S\n\r\v\f\x85\u2028\u2029]{2,}|^\t|(?<=\w)`+(?=\w))|`+"
    r"|</?(?P<tag>pre|script|style)\b>?",
    regex.MULTILINE | regex.WORD | regex.IGNORECASE,
)


def escape(text: str) -> str:
    """Markdown that is read as exactly this plain text, with its white space tidied."""
    return _MARK.sub(_escaped, clean_text(text))


def _escaped(mark: regex.Match[str]) -> str:
    if mark["emoji"]:
        return f'<sub alias="{mark[0]}"></sub>'
    return f"&#{ord(mark[0])};" if mark["wide"] else f"\\{mark[0]}"


def prose_as_markdown(text: str, keeps_offsets: bool = False) -> str:
    """Markdown that is read as this text is with `ReadingOptions.prose`: none of it is code.

    With `keeps_offsets`, an invisible character stands for each that is taken out.
    """

    def plain(code: regex.Match[str]) -> str:
        if code["tag"]:
            return regex.sub("[</>]", " ", code[0])
        kept = {"rule": "***", "apostrophe": "'", "space": " "}.get(code.lastgroup or "", "")
        return kept.ljust(len(code[0]), "\u200b") if keeps_offsets else kept

    return _CODE.sub(plain, text)
