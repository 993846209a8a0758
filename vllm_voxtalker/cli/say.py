"""`voxtalker say`: one text to one audio file."""

import asyncio
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import IO

from vllm_voxtalker.cli.client.connection import connect
from vllm_voxtalker.cli.outcome import CommandError, Status, tell
from vllm_voxtalker.cli.output import Encoding
from vllm_voxtalker.cli.voice_options import speech_fields
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.files import STANDARD_INPUT, read_text


def run(args: Namespace) -> Status:
    encoding = Encoding.for_file(args)
    text = clean_text(_read(args))
    if not has_speech(text):
        raise CommandError("The text has nothing to say: no letters or digits.")
    with tempfile.TemporaryFile() as flac:
        is_complete = asyncio.run(_say(args, text, flac))
        flac.seek(0)
        encoding.write(Path(args.output), [flac])
    if is_complete:
        return Status.DONE
    tell("The speech was cut short, by --max-new-tokens or because the model did not stop.")
    return Status.CUT_SHORT


def _read(args: Namespace) -> str:
    if args.text not in (None, "-"):
        return args.text
    if args.text is None and args.file is None and sys.stdin.isatty():
        raise CommandError("Give a text, or --file, or pipe a text in.")
    return read_text(args.file or STANDARD_INPUT, args.encoding)


async def _say(args: Namespace, text: str, flac: IO[bytes]) -> bool:
    fields = speech_fields(args)
    async with connect(args) as api:
        return await api.say(text, fields, flac)
