"""Reads a file of sentences to say, one a line."""

from pathlib import Path

from vllm_voxtalker.checks.whisper import language_of
from vllm_voxtalker.text.files import read_text

# They hold no numbers or names, which Whisper may write in several ways.
BUILT_IN = Path(__file__).with_name("sentences.txt")


def read(file: Path, encoding: str | None = None) -> dict[str, list[str]]:
    """The sentences of each language, `en` or `zh`."""
    languages: dict[str, list[str]] = {}
    for line in read_text(file, encoding).splitlines():
        if sentence := line.strip():
            languages.setdefault(language_of(sentence), []).append(sentence)
    return languages
