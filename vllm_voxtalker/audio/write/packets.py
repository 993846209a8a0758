"""Encoding the stretches of one long stream apart from one another, so that cores can share it.

These codecs work in frames, with a fixed delay. An encoder that starts on a frame's edge, a little
before its stretch, therefore makes packets that can follow those of the stretch before. Opus also
predicts from its past, so its joins must fall where it is quiet.
"""

import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import IO, NamedTuple

import av
from PIL import Image

from vllm_voxtalker.audio.formats import DIGITAL_SOURCE_TYPE, Format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.compressed import open_muxer, to_frame

LOSSY: tuple[Format, ...] = ("mp3", "opus", "aac")
# Covers each codec's delay and look-ahead, and the 80 ms in which an Opus decoder settles.
OVERLAP_FRAMES = 4

# Ogg's pages need not be small. An mp3's Xing header would misstate the delay of these packets.
_FILE_OPTIONS = {"opus": {"page_duration": "1000000"}, "mp3": {"write_xing": "0"}}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_TITLE_BYTES = 255  # in Nero's list of chapters
# FFmpeg would drop a longer chapter, of over 12 hours. It goes on under the same title.
_MOST_CHAPTER_SAMPLES = 2**31 - 2
# IPTC defines its property in XMP, which an MP4 holds in a box with this name.
_XMP_BOX = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"'
    f' Iptc4xmpExt:DigitalSourceType="{DIGITAL_SOURCE_TYPE}"/></rdf:RDF></x:xmpmeta>'
).encode()


@dataclass(frozen=True)
class Tags:
    title: str | None = None
    author: str | None = None
    album: str | None = None
    cover: bytes | None = None  # a JPEG or a PNG


class Packet(NamedTuple):
    position: int  # in samples; the codec's delay makes the first negative
    length: int
    data: bytes


@dataclass(frozen=True)
class PacketCodec:
    format: Format
    rate: int
    bit_rate: int | None = None  # by default the streams' own

    @cached_property
    def frame(self) -> int:
        """In samples."""
        return self._encoder().frame_size

    def encode(self, samples: Samples, first: int, start: int, end: int | None) -> list[Packet]:
        """The packets from `start` to `end`, or to the stream's end, of samples from `first` on.

        All three are on frames' edges, and the samples overlap the neighbouring stretches.
        """
        encoder = self._encoder()
        made = encoder.encode(to_frame(samples, self.rate, first)) + encoder.encode(None)
        kept = slice((start - first) // self.frame, end and (end - first) // self.frame)
        return [Packet(p.pts or 0, p.duration or 0, bytes(p)) for p in made[kept]]

    def _encoder(self) -> av.AudioCodecContext:
        _, stream = open_muxer(io.BytesIO(), self.format, self.rate)
        stream.bit_rate = self.bit_rate or stream.bit_rate
        stream.codec_context.open()
        return stream.codec_context


class PacketWriter:
    """Joins packets as mp3, Ogg Opus or ADTS AAC."""

    def __init__(self, file: IO[bytes], codec: PacketCodec) -> None:
        options = _FILE_OPTIONS.get(codec.format, {})
        self._container, self._stream = open_muxer(
            file, codec.format, codec.rate, flush_packets="0", **options
        )

    def write(self, packets: Iterable[Packet]) -> None:
        _mux(self._container, self._stream, packets)

    def close(self) -> None:
        self._container.close()


class Mp4Writer:
    """Joins AAC packets as an M4B or M4A, in a `with` block.

    FFmpeg opens `file` by its name, as it reads the audio back to put the index before it.
    """

    def __init__(self, file: IO[bytes], codec: PacketCodec, tags: Tags, is_audiobook: bool) -> None:
        self._file = file
        options = {
            "brand": "M4B " if is_audiobook else "M4A ",
            "movflags": "+faststart",
            "movie_timescale": str(codec.rate),  # so that the length is exact
            "fflags": "+bitexact",
        }
        self._container = av.open(f"file:{file.name}", "w", "mp4", container_options=options)
        self._stream = self._container.add_stream("aac", codec.rate, layout="mono")
        self._stream.bit_rate = codec.bit_rate or 0
        texts = {"title": tags.title, "album": tags.album or tags.title}
        texts |= {"artist": tags.author, "album_artist": tags.author}
        texts |= {"genre": "Audiobook", "media_type": "2"} if is_audiobook else {}
        texts["comment"] = DIGITAL_SOURCE_TYPE  # for players, which show no XMP
        self._container.metadata.update({name: _line(text) for name, text in texts.items() if text})
        if tags.cover:
            self._add_cover(tags.cover)

    def __enter__(self) -> "Mp4Writer":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(av.FFmpegError):  # only after another failure is it still open
            self._container.close()

    def write(self, packets: Iterable[Packet]) -> None:
        _mux(self._container, self._stream, packets)

    def finish(self, length: int, chapters: Sequence[tuple[str, int]]) -> None:
        """`length` and the chapters' starts are in samples. The first chapter starts at 0."""
        edges = [
            (_short(title), at, min(end, at + _MOST_CHAPTER_SAMPLES))
            for (title, start), (_, end) in pairwise([*chapters, ("", length)])
            for at in range(start, end, _MOST_CHAPTER_SAMPLES)
        ]
        unit = Fraction(1, self._stream.rate)
        self._container.set_chapters(
            [
                {"id": id, "start": at, "end": end, "time_base": unit, "metadata": {"title": title}}
                for id, (title, at, end) in enumerate(edges)
            ]
        )
        self._container.close()
        self._file.seek(0, io.SEEK_END)
        self._file.write((4 + len(_XMP_BOX + _XMP)).to_bytes(4) + _XMP_BOX + _XMP)

    def _add_cover(self, cover: bytes) -> None:
        with Image.open(io.BytesIO(cover)) as image:
            is_png, (width, height) = image.format == "PNG", image.size
        stream = self._container.add_mux_stream(
            "png" if is_png else "mjpeg", width=width, height=height
        )
        stream.disposition = av.stream.Disposition.attached_pic
        packet = av.Packet(cover)
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        self._container.mux_one(packet)


def _mux(
    container: av.container.OutputContainer, stream: av.AudioStream, packets: Iterable[Packet]
) -> None:
    time_base = Fraction(1, stream.rate)
    for position, length, data in packets:
        packet = av.Packet(data)
        packet.stream, packet.time_base = stream, time_base
        packet.pts = packet.dts = position
        packet.duration = length
        container.mux_one(packet)


def _line(text: str) -> str:
    """With nothing that could drive a terminal or end a C string."""
    return " ".join(_CONTROLS.sub(" ", text).split()).encode(errors="replace").decode()


def _short(title: str) -> str:
    return _line(title).encode()[:_MOST_TITLE_BYTES].decode(errors="ignore")
