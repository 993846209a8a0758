"""From the options to the files that a book becomes. A mistake is refused before any speech."""

import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from vllm_voxtalker.audio.formats import MP4_FORMATS, Format
from vllm_voxtalker.audio.write.packets import LOSSY, OVERLAP_FRAMES, PacketCodec, Tags
from vllm_voxtalker.book.read.cover import as_cover
from vllm_voxtalker.book.write.rendering import Style
from vllm_voxtalker.book.write.timeline import Pace
from vllm_voxtalker.client.files import STANDARD_OUTPUT, check_writable, identity
from vllm_voxtalker.client.manuscript import Text
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.output import Encoding
from vllm_voxtalker.client.subtitles import FORMATS, subtitles_path

_MP4_BITS_PER_SAMPLE = 5 / 3  # 80 kbit/s at 48 kHz


class OutputFile(NamedTuple):
    path: Path
    texts: list[Text]
    tags: Tags
    subtitles: Path | None


class Outputs:
    """One audio file, or a folder with one for each text.

    Attributes:
        format: That of the audio, which in an M4B or M4A is aac.
        parts: The folder that keeps the passages' speech.
    """

    def __init__(self, args: Namespace, texts: list[Text]) -> None:
        path = Path(args.output)
        if path == STANDARD_OUTPUT:
            raise CommandError(
                "A book keeps its progress beside its output: give a file or a folder/."
            )
        is_folder = args.output.endswith(("/", os.sep)) or path.is_dir()
        named = args.format or ("wav" if is_folder else path.suffix[1:].lower())
        self.is_mp4 = named in MP4_FORMATS
        if is_folder or self.is_mp4:
            encoding = Encoding.of(args, "aac" if self.is_mp4 else cast(Format, named))
        else:
            encoding = Encoding.for_file(args)
        self.format = encoding.format
        self.extension = named if self.is_mp4 else encoding.format
        self.style = self._style(args, encoding.rate)
        self._given = self._given_tags(args)
        if is_folder:
            self.parts = path / ".parts"
            self.files = self._file_for_each(path, texts, args.subtitles)
        else:
            check_writable(path)
            self.parts = path.with_name(f"{path.name}.parts")
            self.files = [self._one_file(path, texts, args.subtitles)]
        written = {
            identity(file) for each in self.files for file in (each.path, each.subtitles) if file
        }
        for file in args.files:
            if identity(file) in written:
                raise CommandError(f"{file} is read, and would be overwritten. Use another name.")

    def _style(self, args: Namespace, rate: int) -> Style:
        if self.format not in LOSSY:
            return Style(Pace(rate, args.speed, args.pause, 1, 0), args.loudness, None)
        bit_rate = round(_MP4_BITS_PER_SAMPLE * rate) if self.is_mp4 else None
        codec = PacketCodec(self.format, rate, bit_rate)
        pace = Pace(rate, args.speed, args.pause, codec.frame, OVERLAP_FRAMES * codec.frame)
        return Style(pace, args.loudness, codec)

    def _given_tags(self, args: Namespace) -> Tags:
        if not self.is_mp4 and (args.title or args.author or args.cover):
            raise CommandError("--title, --author and --cover need an output in m4b or m4a.")
        cover = args.cover and as_cover(args.cover.read_bytes(), args.cover)
        return Tags(args.title, args.author, cover=cover)

    def _one_file(self, path: Path, texts: list[Text], subtitles: str | None) -> OutputFile:
        """Of several files, the first one's heading is a chapter's title, not the book's."""
        tags = Tags(
            self._given.title or next((t.tags.album for t in texts if t.tags.album), None),
            self._given.author or next((t.tags.author for t in texts if t.tags.author), None),
            cover=self._given.cover or next((t.tags.cover for t in texts if t.tags.cover), None),
        )
        own = texts[0].tags.title if len(texts) == 1 else None
        tags = replace(tags, title=tags.title or own or path.stem)
        return OutputFile(path, texts, tags, subtitles_path(subtitles, path))

    def _file_for_each(
        self, folder: Path, texts: list[Text], subtitles: str | None
    ) -> list[OutputFile]:
        if subtitles not in (None, *FORMATS):
            raise CommandError("Each file in a folder gets its own subtitles: give srt or vtt.")
        files: dict[object, OutputFile] = {}
        for text in (text for text in texts if text.passages):
            path = folder / f"{text.name}.{self.extension}"
            key = path.name.casefold() if sys.platform == "darwin" else path  # as its disks compare
            if key in files:
                other = files[key].texts[0]
                raise CommandError(f"{other.source} and {text.source} would both be {path}.")
            tags = Tags(
                text.tags.title or text.name,
                self._given.author or text.tags.author,
                self._given.title or text.tags.album,
                self._given.cover or text.tags.cover,
            )
            beside = path.with_suffix(f".{subtitles}") if subtitles else None
            files[key] = OutputFile(path, [text], tags, beside)
        return list(files.values())
