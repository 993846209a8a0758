"""Reads a file of sentences to say, one a line."""

from pathlib import Path

import regex

from vllm_voxtalker.text.files import read_text

# They hold no numbers or names, which Whisper may write in several ways.
BUILT_IN = Path(__file__).with_name("sentences.txt")


def language_of(text: str) -> str:
    return "zh" if regex.search(r"\p{Han}", text) else "en"


def read(file: Path, encoding: str | None = None) -> dict[str, list[str]]:
    """The sentences of each language, `en` or `zh`."""
    languages: dict[str, list[str]] = {}
    for line in read_text(file, encoding).splitlines():
        if sentence := line.strip():
            languages.setdefault(language_of(sentence), []).append(sentence)
    return languages
