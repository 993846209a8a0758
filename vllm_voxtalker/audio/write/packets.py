"""Encoding the stretches of one long stream apart from one another, so that cores can share it.

These codecs work in frames, with a fixed delay. An encoder that starts on a frame's edge, a little
before its stretch, therefore makes packets that can follow those of the stretch before. Opus also
predicts from its past, so its joins must fall where it is quiet.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import IO, NamedTuple

import av

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.compressed import open_muxer, to_frame

LOSSY: tuple[Format, ...] = ("mp3", "opus", "aac")
# Covers each codec's delay and look-ahead, and the 80 ms in which an Opus decoder settles.
OVERLAP_FRAMES = 4

# Ogg's pages need not be small. An mp3's Xing header would misstate the delay of these packets.
_FILE_OPTIONS = {"opus": {"page_duration": "1000000"}, "mp3": {"write_xing": "0"}}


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

    @property
    def config(self) -> bytes:
        """What a decoder must be told before the first packet."""
        return self._encoder().extradata or b""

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
        self._time_base = Fraction(1, codec.rate)
        options = _FILE_OPTIONS.get(codec.format, {})
        self._container, self._stream = open_muxer(
            file, codec.format, codec.rate, flush_packets="0", **options
        )

    def write(self, packets: Iterable[Packet]) -> None:
        for position, length, data in packets:
            packet = av.Packet(data)
            packet.stream, packet.time_base = self._stream, self._time_base
            packet.pts = packet.dts = position
            packet.duration = length
            self._container.mux_one(packet)

    def close(self) -> None:
        self._container.close()
