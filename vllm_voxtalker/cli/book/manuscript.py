"""A book's files as texts, and each text as passages that are said apart from one another."""

from dataclasses import dataclass
from pathlib import Path

from vllm_voxtalker.cli.outcome import CommandError
from vllm_voxtalker.text.cleaning import clean_text, has_speech, split_description, unbracket
from vllm_voxtalker.text.files import STANDARD_INPUT, name_of, read_text
from vllm_voxtalker.text.splitting import split_text

# A passage ends with its paragraph at the latest, so an edit moves no cut in another paragraph.
PASSAGE_WORDS = 100


@dataclass(frozen=True)
class Text:
    name: str  # of its audio file, without the extension
    source: str
    description: str | None
    passages: tuple[str, ...]

    def as_input(self, passage: str) -> str:
        """Only the text's own description may open a request: other brackets are read aloud."""
        return f"({self.description}){passage}" if self.description else unbracket(passage)


def read_texts(files: list[Path], encoding: str | None, by_line: bool) -> list[Text]:
    texts = []
    for file in files:
        content = read_text(file, encoding)
        name, source = "stdin" if file == STANDARD_INPUT else file.stem, name_of(file)
        if not has_speech(clean_text(content)):
            raise CommandError(f"{source} has nothing to say: no letters or digits.")
        if by_line:
            for number, line in enumerate(content.split("\n"), 1):
                texts.append(_text(f"{name}-{number:04}", f"{source}, line {number}", line))
        else:
            texts.append(_text(name, source, content))
    return [text for text in texts if text.passages]


def _text(name: str, source: str, content: str) -> Text:
    description, rest = split_description(clean_text(content))
    return Text(name, source, description, tuple(split_text(rest, PASSAGE_WORDS)))
