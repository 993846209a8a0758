"""Running a reader, and showing what it gives."""

from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece


def feed(reader, fragments, max_words=30):
    """What is ready after each fragment, with no flush."""
    parts = []
    for fragment in fragments:
        reader.feed(fragment)
        parts += reader.read(lambda voice: max_words)
    return parts


def finish(reader, max_words=30):
    reader.flush()
    parts = list(reader.read(lambda voice: max_words))
    assert reader.is_finished and reader.pending == 0
    return parts


def parts_of(text, **options):
    return finish(Reader.of(text, ReadingOptions(**options)))


def shown(parts):
    """A piece as its text, after its voice if it has one, and a pause as its seconds."""
    return [
        (f"{part.voice}: " if part.voice else "") + part.text
        if isinstance(part, Piece)
        else part.seconds
        for part in parts
    ]


def read(text, **options):
    return shown(parts_of(text, **options))


def said(text, **options):
    return " ".join(part for part in read(text, **options) if isinstance(part, str))
