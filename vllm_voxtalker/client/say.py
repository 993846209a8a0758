"""`voxtalker say`: one text to one audio file."""

import asyncio
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import IO, Any

from vllm_voxtalker.client.api import connect
from vllm_voxtalker.client.files import STANDARD_OUTPUT, identity, writing_temporaries
from vllm_voxtalker.client.heard import ESTIMATED, SpeechReport, describe_doubts, listening_fields
from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.client.output import Encoding
from vllm_voxtalker.client.subtitles import (
    FORMATS,
    as_lines,
    clock,
    subtitles_path,
    write_subtitles,
)
from vllm_voxtalker.client.voice_options import speech_fields
from vllm_voxtalker.text.files import STANDARD_INPUT, read_text
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece

_ANY_WORDS = 30  # where the text is cut makes no difference here


def run(args: Namespace) -> Status:
    encoding, output = Encoding.for_file(args), Path(args.output)
    subtitles = _subtitles_path(args, output)
    text = _read(args)
    fields = speech_fields(args) | _reading_fields(args, text) | {"speed": args.speed}
    fields |= listening_fields(args.verify, subtitles is not None)
    with writing_temporaries(), tempfile.TemporaryFile() as flac:
        heard = asyncio.run(_say(args, text, fields, flac))
        flac.seek(0)
        encoding.write(output, flac)
    if subtitles:
        words = heard.subtitles()
        write_subtitles(subtitles, words if args.word_timestamps else as_lines(words))
        if heard.estimated:
            tell(f"The subtitles' times {ESTIMATED}")
    for passage in heard.in_doubt:
        tell(f"Listen at {clock(passage.start)}: {describe_doubts([passage])}.")
    if heard.is_complete:
        return Status.DONE
    tell("The speech was cut short, by --max-new-tokens or because the model did not stop.")
    return Status.CUT_SHORT


def _subtitles_path(args: Namespace, output: Path) -> Path | None:
    if output == STANDARD_OUTPUT and args.subtitles in FORMATS:
        raise CommandError("With the audio on standard output, give --subtitles a file.")
    path = subtitles_path(args.subtitles, output)
    if path and args.file and identity(path) == identity(args.file):
        raise CommandError(f"{args.file} is read, and would be overwritten. Use another name.")
    return path


def _read(args: Namespace) -> str:
    if args.text not in (None, "-"):
        return args.text
    if args.text is None and args.file is None and sys.stdin.isatty():
        raise CommandError("Give a text, or --file, or pipe a text in.")
    return read_text(args.file or STANDARD_INPUT, args.encoding)


def _reading_fields(args: Namespace, text: str) -> dict[str, Any]:
    """The text is read here too, so that a mistake is reported before an engine is started."""
    parts = Reader.of(text, ReadingOptions(args.markup)).read(lambda voice: _ANY_WORDS)
    said = _squeezed("".join(part.text for part in parts if isinstance(part, Piece)))
    fields: dict[str, Any] = {} if args.markup else {"markup": False}
    if args.normalize:
        fields["normalize"] = True
    if args.lexicon:
        # A file may have more entries than a request may.
        entries = read_lexicon(args.lexicon, args.encoding).entries.items()
        fields["lexicon"] = {phrase: to for phrase, to in entries if _squeezed(phrase) in said}
    return fields


def _squeezed(text: str) -> str:
    """Without all that a lexicon's phrase may differ in from the text that it matches."""
    return "".join(text.replace("’", "'").replace("İ", "i").casefold().split())


async def _say(args: Namespace, text: str, fields: dict[str, Any], flac: IO[bytes]) -> SpeechReport:
    async with connect(args) as api:
        return await api.say(text, fields, flac)
