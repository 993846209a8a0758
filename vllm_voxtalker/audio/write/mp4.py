"""Writing AAC packets as an M4B or M4A, with tags, a cover and chapters (ISO 14496-12).

FFmpeg's muxer holds about 10 MB for each hour of audio until it closes. This one holds a packet's
size and no more.
"""

import re
import struct
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, NamedTuple

from vllm_voxtalker.audio.write.packets import Packet, PacketCodec

_AUDIO_TRACK, _CHAPTER_TRACK = 1, 2
_MATRIX = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_SAMPLE_ENTRY = bytes(6) + b"\0\1"  # its data is in this file
_NO_LANGUAGE = 0x55C4
_UTF8, _JPEG, _PNG, _INTEGER = 1, 13, 14, 21  # the types of a tag's data
_AUDIOBOOK = b"\2"
_MOST_IN_A_BYTE = 255
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Tags:
    title: str | None = None
    author: str | None = None
    album: str | None = None
    cover: bytes | None = None  # a JPEG or a PNG


class Chapter(NamedTuple):
    title: str
    start: int  # in samples


class Mp4Writer:
    """`file` must be able to seek."""

    def __init__(self, file: IO[bytes], codec: PacketCodec, is_audiobook: bool) -> None:
        self._file = file
        self._codec = codec
        self._is_audiobook = is_audiobook
        self._sizes = array("H")
        self._chunks: list[tuple[int, int]] = []  # where each begins, and its count of packets
        brand = b"M4B " if is_audiobook else b"M4A "
        file.write(_box(b"ftyp", brand, _u32(0), brand, b"mp42", b"isom"))
        self._data_at = file.tell()
        file.write(_u32(1) + b"mdat" + bytes(8))

    def write(self, packets: Sequence[Packet]) -> None:
        self._chunks.append((self._file.tell(), len(packets)))
        self._sizes.extend(len(packet.data) for packet in packets)
        self._file.write(b"".join(packet.data for packet in packets))

    def close(self, length: int, tags: Tags, chapters: Sequence[Chapter]) -> None:
        """`length` is the audio's, in samples. The first chapter starts at 0."""
        tracks = [self._audio_track(length), self._write_chapters(length, chapters)]
        end = self._file.tell()
        header = _timed(b"mvhd", _u32(self._codec.rate), length, _MOVIE_HEADER)
        extras = _box(b"udta", self._tags(tags), _nero_chapters(chapters, self._codec.rate))
        self._file.write(_box(b"moov", header, *tracks, extras))
        self._file.seek(self._data_at + 8)
        self._file.write((end - self._data_at).to_bytes(8))

    def _audio_track(self, length: int) -> bytes:
        rate, frame, count = self._codec.rate, self._codec.frame, len(self._sizes)
        bit_rate = _u32(self._codec.bit_rate or 0)
        config = _descriptor(5, self._codec.config)
        decoder = _descriptor(4, b"\x40\x15\0\3\0", bit_rate, bit_rate, config)  # MPEG-4 audio
        stream = _full(b"esds", _descriptor(3, b"\0\1\0", decoder, _descriptor(6, b"\2")))
        entry = _box(b"mp4a", _SAMPLE_ENTRY, struct.pack(">8xHH4xI", 1, 16, rate << 16), stream)
        # The first packet is the encoder's delay, which the edit skips. The last is cut to length.
        durations = [(count - 1, frame), (1, length + frame - (count - 1) * frame)]
        tables = _tables(entry, durations, array("I", self._sizes), self._chunks)
        # A player that seeks must decode one packet before the one that it wants.
        tables += _full(b"sgpd", b"roll", _u32(2, 1), b"\xff\xff", version=1)
        tables += _full(b"sbgp", b"roll", _u32(1, count, 1))
        is_long = length >= 1 << 32
        edit = struct.pack(">IQQI" if is_long else ">IIII", 1, length, frame, 1 << 16)
        return _box(
            b"trak",
            _track_header(_AUDIO_TRACK, length, is_played=True),
            _box(b"edts", _full(b"elst", edit, version=is_long)),
            _box(b"tref", _box(b"chap", _u32(_CHAPTER_TRACK))),
            _media(b"soun", rate, length + frame, _full(b"smhd", bytes(4)), tables),
        )

    def _write_chapters(self, length: int, chapters: Sequence[Chapter]) -> bytes:
        """QuickTime's chapters, which Apple's players read: a track whose samples are titles."""
        at, sizes = self._file.tell(), array("I")
        for chapter in chapters:
            title = _short(chapter.title)
            sizes.append(self._file.write(len(title).to_bytes(2) + title + _IS_UTF8))
        edges = [*(chapter.start for chapter in chapters), length]
        times = [round(1000 * edge / self._codec.rate) for edge in edges]
        durations = [(1, end - start) for start, end in pairwise(times)]
        tables = _tables(_TEXT_ENTRY, durations, sizes, [(at, len(sizes))])
        return _box(
            b"trak",
            _track_header(_CHAPTER_TRACK, length, is_played=False),
            _media(b"text", 1000, times[-1], _TEXT_HEADER, tables),
        )

    def _tags(self, tags: Tags) -> bytes:
        texts = {b"\xa9nam": tags.title, b"\xa9alb": tags.album or tags.title}
        texts |= {b"\xa9ART": tags.author, b"aART": tags.author}
        items = [(name, _UTF8, _utf8(text)) for name, text in texts.items() if text]
        if self._is_audiobook:
            items += [(b"\xa9gen", _UTF8, b"Audiobook"), (b"stik", _INTEGER, _AUDIOBOOK)]
        if tags.cover:
            items.append((b"covr", _PNG if tags.cover[1:4] == b"PNG" else _JPEG, tags.cover))
        boxes = (_box(name, _box(b"data", _u32(kind, 0), data)) for name, kind, data in items)
        handler = _full(b"hdlr", bytes(4), b"mdirappl", bytes(9))
        return _full(b"meta", handler, _box(b"ilst", *boxes))


def _nero_chapters(chapters: Sequence[Chapter], rate: int) -> bytes:
    """The list that some other players read instead. It is left out if it can't hold them all."""
    if len(chapters) > _MOST_IN_A_BYTE:
        return b""
    entries = (
        (start * 10**7 // rate).to_bytes(8) + bytes([len(_short(title))]) + _short(title)
        for title, start in chapters
    )
    return _full(b"chpl", bytes(4), bytes([len(chapters)]), *entries, version=1)


def _track_header(track: int, length: int, is_played: bool) -> bytes:
    rest = struct.pack(">12xH2x", is_played << 8) + _MATRIX + bytes(8)
    return _timed(b"tkhd", _u32(track, 0), length, rest, flags=2 | is_played)


def _media(kind: bytes, scale: int, length: int, header: bytes, tables: bytes) -> bytes:
    here = _box(b"dinf", _full(b"dref", _u32(1), _full(b"url ", flags=1)))
    return _box(
        b"mdia",
        _timed(b"mdhd", _u32(scale), length, _u32(_NO_LANGUAGE << 16)),
        _full(b"hdlr", bytes(4), kind, bytes(13)),
        _box(b"minf", header, here, _box(b"stbl", tables)),
    )


def _tables(
    entry: bytes, durations: list[tuple[int, int]], sizes: array, chunks: list[tuple[int, int]]
) -> bytes:
    """`durations` has runs of samples: how many, and how long each is."""
    if sys.byteorder == "little":
        sizes.byteswap()
    counts = (_u32(number, count, 1) for number, (_, count) in enumerate(chunks, 1))
    return (
        _full(b"stsd", _u32(1), entry)
        + _full(b"stts", _u32(len(durations)), *(_u32(*run) for run in durations))
        + _full(b"stsc", _u32(len(chunks)), *counts)
        + _full(b"stsz", _u32(0, len(sizes)), sizes.tobytes())
        + _full(b"co64", _u32(len(chunks)), *(at.to_bytes(8) for at, _ in chunks))
    )


def _timed(kind: bytes, before: bytes, length: int, after: bytes, flags: int = 0) -> bytes:
    """A header with two dates, which are left out, and a length. A day of audio needs 64 bits."""
    width = 8 if length >= 1 << 32 else 4
    fields = bytes(2 * width), before, length.to_bytes(width), after
    return _full(kind, *fields, version=width == 8, flags=flags)


def _descriptor(tag: int, *parts: bytes) -> bytes:
    return bytes([tag, sum(map(len, parts))]) + b"".join(parts)


def _full(kind: bytes, *parts: bytes, version: int = 0, flags: int = 0) -> bytes:
    return _box(kind, _u32(version << 24 | flags), *parts)


def _box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join((_u32(8 + sum(map(len, parts))), kind, *parts))


def _u32(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _utf8(text: str) -> bytes:
    """As one line, with nothing that could drive a terminal or end a C string."""
    return " ".join(_CONTROLS.sub(" ", text).split()).encode(errors="replace")


def _short(title: str) -> bytes:
    return _utf8(title)[:_MOST_IN_A_BYTE].decode(errors="ignore").encode()


# Normal speed and volume, and the next free track number.
_MOVIE_HEADER = struct.pack(">IH10x", 1 << 16, 1 << 8) + _MATRIX + bytes(24) + _u32(3)
_IS_UTF8 = _box(b"encd", _u32(0x100))
# A text track must have a style and a font, though a chapter's title is never drawn with them.
_TEXT_ENTRY = _box(
    b"text", _SAMPLE_ENTRY, struct.pack(">I18xH6x", 1, 1), _box(b"ftab", b"\0\1\0\1\0")
)
_TEXT_HEADER = _box(
    b"gmhd", _full(b"gmin", b"\0\x40", b"\x80\0" * 3, bytes(4)), _box(b"text", _MATRIX)
)
