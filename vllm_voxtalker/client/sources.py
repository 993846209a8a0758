"""Opening a file to be said. A format that we don't read is refused, or its source would be."""

import re
from collections.abc import Container
from pathlib import Path

from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.text.files import name_of, read_text

SUBTITLES = "SRT", "WebVTT", "ASS"

_AS_TEXT = "Save it as plain text, Markdown or an EPUB"
_AS_LINES = "Save the words alone as a .txt, with a line for each text"
_AS_CUES = "Convert it to SRT, WebVTT or ASS"
_AS_BOOK = "Give it to `voxtalker book`"
# Each format's extensions, what to do about it, and how it begins whatever it is called.
_FORMATS = {
    "EPUB": ("epub", _AS_BOOK, None),
    "HTML": ("html htm xhtml", _AS_BOOK, r"(?:<\?xml[^>]*>\s*)?<(?i:!doctype html|html[\s>])"),
    "SRT": ("srt", _AS_BOOK, r"\d+[ \t]*\n[\d:,.]+ *-->|\d+:[\d:,.]+ *--> *\d"),
    "WebVTT": ("vtt", _AS_BOOK, r"WEBVTT\b"),
    "ASS": ("ass ssa", _AS_BOOK, r"\[Script Info\]"),
    "SBV": ("sbv", _AS_CUES, r"\d+:\d\d:\d\d\.\d+,\d+:\d\d:\d\d\.\d+ *\n"),
    "TTML": ("ttml dfxp itt", _AS_CUES, r"(?:<\?xml[^>]*>\s*)?<tt[\s:>]"),
    "SAMI": ("smi sami", _AS_CUES, r"<(?i:sami)>"),
    "MicroDVD or SubViewer": ("sub", _AS_CUES, r"\{\d+\}\{\d+\}"),
    "LRC": ("lrc", _AS_CUES, r"(?:\[[a-z]+:.*\]\s+)*\[\d\d:\d\d\.\d+\]"),
    "STL": ("stl", _AS_CUES, None),
    "SCC": ("scc", _AS_CUES, r"Scenarist_SCC"),
    "RTF": ("rtf", _AS_TEXT, r"\{\\rtf"),
    "PDF": ("pdf", _AS_TEXT, r"%PDF-"),
    "PostScript": ("ps", _AS_TEXT, r"%!PS"),
    "Word": ("doc docx", _AS_TEXT, None),
    "PowerPoint": ("ppt pptx", _AS_TEXT, None),
    "OpenDocument": ("odt fodt ods odp", _AS_TEXT, None),
    "Pages": ("pages", _AS_TEXT, None),
    "Kindle": ("mobi azw azw3 kfx", _AS_TEXT, None),
    "FictionBook": ("fb2", _AS_TEXT, None),
    "DjVu": ("djvu", _AS_TEXT, None),
    "MIME": ("eml mbox mht mhtml", _AS_TEXT, r"MIME-Version: "),
    "LaTeX": ("tex latex", _AS_TEXT, r"\\documentclass\b"),
    "reStructuredText": ("rst", _AS_TEXT, None),
    "AsciiDoc": ("adoc asciidoc", _AS_TEXT, None),
    "Org": ("org", _AS_TEXT, None),
    "Typst": ("typ", _AS_TEXT, None),
    "MediaWiki": ("wiki mediawiki", _AS_TEXT, None),
    "Textile": ("textile", _AS_TEXT, None),
    "Final Draft": ("fdx", _AS_TEXT, None),
    "SVG": ("svg", _AS_TEXT, r"(?:<\?xml[^>]*>\s*)?<svg[\s>]"),
    "Jupyter": ("ipynb", _AS_TEXT, None),
    "XML": ("opf ncx rss atom tei dbk xlf xliff", _AS_TEXT, r"<\?xml(?![\s\S]*<speak\b)"),
    "JSON Lines": ("jsonl ndjson", _AS_LINES, r'\{ *"[^"\n]*" *:.*\} *\n\s*\{ *"'),
    "JSON": ("json json5 jsonc", _AS_LINES, r'(?:\[\s*)?\{\s*"[^"\n]*" *:|\[\s*"[^"\n]*",\s*"'),
    "TOML": ("toml", _AS_LINES, None),
    "INI": ("ini", _AS_LINES, None),
    "gettext": ("po pot", _AS_LINES, None),
    "YAML": ("yaml yml", _AS_LINES, None),
    "CSV": ("csv", _AS_LINES, None),
    "TSV": ("tsv tab psv", _AS_LINES, None),
    "Excel": ("xls xlsx xlsm", _AS_LINES, None),
    "Numbers": ("numbers", _AS_LINES, None),
}
_BY_EXTENSION = {f".{end}": name for name, (ends, _, _) in _FORMATS.items() for end in ends.split()}
_OPENINGS = {name: re.compile(opening) for name, (_, _, opening) in _FORMATS.items() if opening}
_OPENING_LENGTH = 4000


def format_named(file: Path) -> str | None:
    """By its extension. None is Markdown or plain text."""
    return _BY_EXTENSION.get(file.suffix.lower())


def read_source(
    file: Path, encoding: str | None, formats: Container[str]
) -> tuple[str, str | None]:
    """The text and its format, which is one of `formats`, or None for Markdown or plain text."""
    named = _checked(file, format_named(file), formats)
    text = read_text(file, encoding)
    opening = text[:_OPENING_LENGTH].lstrip()
    found = next((name for name, pattern in _OPENINGS.items() if pattern.match(opening)), None)
    if not found and file.suffix.lower() == ".xml" and "<speak" not in opening:
        found = "XML"
    return text, named or _checked(file, found, formats)


def is_prose(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".text")


def _checked(file: Path, format: str | None, formats: Container[str]) -> str | None:
    if format is None or format in formats:
        return format
    advice = _FORMATS[format][1]
    raise CommandError(f"{name_of(file)} is in the {format} format, which is not read. {advice}.")
