"""Reads a file of sentences to say, one a line."""

from pathlib import Path

from vllm_voxtalker.checks.whisper import language_of

# They hold no numbers or names, which Whisper may write in several ways.
BUILT_IN = Path(__file__).with_name("sentences.txt")


def read(file: Path) -> dict[str, list[str]]:
    """The sentences of each language, `en` or `zh`."""
    languages: dict[str, list[str]] = {}
    for line in file.read_text(encoding="utf-8").splitlines():
        if sentence := line.strip():
            languages.setdefault(language_of(sentence), []).append(sentence)
    return languages
