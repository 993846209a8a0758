"""From the flac that the API gives to the file that the user asked for."""

import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import IO, get_args

import soundfile

from vllm_voxtalker.audio.formats import TELEPHONE_RATES, Format, check_format
from vllm_voxtalker.audio.write.file import FileEncoder
from vllm_voxtalker.client.files import (
    STANDARD_OUTPUT,
    check_writable,
    replacing,
    writing_temporaries,
)
from vllm_voxtalker.client.outcome import CommandError

_EXTENSIONS: dict[str, Format] = {f".{format}": format for format in get_args(Format)}
_EXTENSIONS |= {".ogg": "opus", ".raw": "pcm", ".ulaw": "mulaw"}
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Encoding:
    format: Format
    rate: int
    speed: float

    @classmethod
    def of(cls, args: Namespace, format: Format) -> "Encoding":
        rate = args.sample_rate
        if rate is None:
            rate = TELEPHONE_RATES.get(format, 48_000)
        check_format(format, rate)
        return cls(format, rate, args.speed)

    @classmethod
    def for_file(cls, args: Namespace) -> "Encoding":
        """Also makes sure that the one output file can be written."""
        path = Path(args.output)
        if path == STANDARD_OUTPUT and sys.stdout.isatty():
            raise CommandError("Standard output is a terminal: pipe it, or give -o a file.")
        check_writable(path)
        format = args.format or (_EXTENSIONS.get(path.suffix.lower()) if path.suffix else "wav")
        if format is None:
            raise CommandError(
                f"There is no format for {path.suffix}: use {', '.join(_EXTENSIONS)}, or --format."
            )
        return cls.of(args, format)

    def write(self, path: Path, flac: IO[bytes]) -> None:
        """Convert a reply in flat memory. The server has set its speed, and spared the pauses."""
        try:
            with (
                writing_temporaries(),
                soundfile.SoundFile(flac) as reply,
                FileEncoder(self.format, reply.samplerate, self.rate, 1) as encoder,
            ):
                for block in reply.blocks(_BLOCK, dtype="float32"):
                    encoder.write(block)
                encoder.finish()
                with replacing(path) as file:
                    file.writelines(encoder.chunks())
        except soundfile.LibsndfileError as error:
            raise CommandError("The server's audio is damaged.") from error
