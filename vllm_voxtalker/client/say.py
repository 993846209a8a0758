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
from vllm_voxtalker.client.left_out import tell_total, warn_of_large
from vllm_voxtalker.client.manuscript import ANY_WORDS, Text, read_whole
from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.client.output import Encoding
from vllm_voxtalker.client.script import ScriptWriter, show, tell_length
from vllm_voxtalker.client.sources import is_prose, read_source
from vllm_voxtalker.client.subtitles import (
    FORMATS,
    as_lines,
    clock,
    subtitles_path,
    write_subtitles,
)
from vllm_voxtalker.client.voice_options import speech_fields
from vllm_voxtalker.text.files import STANDARD_INPUT, name_of
from vllm_voxtalker.text.markup.escaping import prose_as_markdown
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import PARAGRAPH_PAUSE


def run(args: Namespace) -> Status:
    if args.dry_run:
        return _dry_run(args)
    encoding, output = Encoding.for_file(args), Path(args.output)
    subtitles = _subtitles_path(args, output)
    text, source = _read(args)
    # The text is read here too, so that a mistake is reported before an engine is started.
    read = _as_read(text, source, ReadingOptions(args.markup))
    said = [passage.text for passage in read.passages]
    fields = speech_fields(args) | _reading_fields(args, "".join(said)) | {"speed": args.speed}
    fields |= listening_fields(args.verify, subtitles is not None)
    warn_of_large(read.left_out, said)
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


def _dry_run(args: Namespace) -> Status:
    lexicon = read_lexicon(args.lexicon, args.encoding) if args.lexicon else None
    text = _as_read(*_read(args), ReadingOptions(args.markup, lexicon, args.normalize))
    pause, plainly = PARAGRAPH_PAUSE.seconds / args.speed, ReadingOptions()
    show(ScriptWriter(lambda script: _as_read(script, "", plainly).passages, pause).write(text))
    for each in text.left_out:
        tell(str(each))
    tell_length([text], pause, args.speed)
    tell_total(text.left_out)
    return Status.DONE


def _read(args: Namespace) -> tuple[str, str]:
    """The text as a request takes it, and its name."""
    if args.text not in (None, "-"):
        return args.text, "The text"
    if args.text is None and args.file is None and sys.stdin.isatty():
        raise CommandError("Give a text, or --file, or pipe a text in.")
    file = args.file or STANDARD_INPUT
    text, _ = read_source(file, args.encoding, ("HTML",))
    return prose_as_markdown(text) if args.markup and is_prose(file) else text, name_of(file)


def _as_read(text: str, source: str, options: ReadingOptions) -> Text:
    return read_whole(Reader.of(text, options), text, ANY_WORDS, source)


def _reading_fields(args: Namespace, said: str) -> dict[str, Any]:
    said = _squeezed(said)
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
