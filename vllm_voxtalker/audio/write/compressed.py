"""The compressed codecs, set up to give bytes as early as each allows."""

import struct
from dataclasses import dataclass, field
from typing import Any, cast

import av

from vllm_voxtalker.audio.formats import DIGITAL_SOURCE_TYPE, MAX_RATE, Format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.pcm import to_int16


@dataclass(frozen=True)
class _Recipe:
    muxer: str
    codec: str
    sample_format: str
    bits_per_sample: float = 0
    muxer_options: dict[str, str] = field(default_factory=dict)
    codec_options: dict[str, str] = field(default_factory=dict)
    full_rate_options: dict[str, str] = field(default_factory=dict)  # the codec's, at 48 kHz only


_RECIPES: dict[Format, _Recipe] = {
    # The bit reservoir would hold finished frames back until later ones have filled it.
    # docs/deployment.md has what the compression levels cost, and how they sound.
    "mp3": _Recipe(
        "mp3",
        "libmp3lame",
        "s16p",
        8 / 3,
        {"id3v2_version": "3"},
        {"reservoir": "0", "compression_level": "7"},
    ),
    # An Ogg page is sent when it is full, which by default takes a second. At lower rates
    # Opus needs its full complexity to notice speech, and sounds worse without.
    "opus": _Recipe(
        "ogg",
        "libopus",
        "s16",
        2,
        {"page_duration": "40000"},
        full_rate_options={"compression_level": "5"},
    ),
    "aac": _Recipe(
        "adts",
        "aac",
        "fltp",
        8 / 3,
        codec_options={"aac_coder": "fast"},
        full_rate_options={"aac_tns": "0", "aac_pns": "0"},
    ),
    "flac": _Recipe("flac", "flac", "s16", muxer_options={"metadata_header_padding": "0"}),
}
# bitexact fixes Ogg's random serial number, so that the same speech gives the same bytes.
_MUXER_OPTIONS = {"flush_packets": "1", "fflags": "+bitexact"}
# An ID3v1 tag, with a comment and the genre Speech. Clients join mp3s end to end, and FFmpeg's
# decoder fails on an ID3v2 tag in mid-stream unless one of these comes just before it.
_MP3_TRAILER = struct.pack("3s94x30sB", b"TAG", DIGITAL_SOURCE_TYPE.split("/")[-1].encode(), 101)


def open_muxer(
    file: Any, format: Format, rate: int, **muxer_options: str
) -> tuple[av.container.OutputContainer, av.AudioStream]:
    """A container with one mono stream. Its codec's settings can change until it is first used."""
    recipe = _RECIPES[format]
    muxer_options = _MUXER_OPTIONS | recipe.muxer_options | muxer_options
    container = av.open(file, "w", recipe.muxer, container_options=muxer_options)
    container.metadata["DigitalSourceType"] = DIGITAL_SOURCE_TYPE  # ADTS has no place for it
    options = recipe.codec_options | (recipe.full_rate_options if rate == MAX_RATE else {})
    stream = cast(av.AudioStream, container.add_stream(recipe.codec, rate, options))
    stream.layout = "mono"
    stream.format = recipe.sample_format
    stream.bit_rate = round(recipe.bits_per_sample * rate)
    return container, stream


def to_frame(samples: Samples, rate: int, position: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(to_int16(samples)[None], "s16", "mono")
    frame.sample_rate = rate
    frame.pts = position
    return frame


class _Sink:
    """A file with no `seek`, so that a muxer never goes back to bytes that were already sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class CompressedWriter:
    """Writes mp3, Ogg Opus, ADTS AAC or flac. A header and its tag wait for the first audio."""

    def __init__(self, format: Format, rate: int, bit_rate: int | None = None) -> None:
        self._format, self._rate = format, rate
        self._position = 0
        self._sink = _Sink()
        self._container, self._stream = open_muxer(self._sink, format, rate)
        if bit_rate is not None:
            self._stream.bit_rate = bit_rate
        self._container.start_encoding()
        self._header = self._sink.take()

    def write(self, samples: Samples) -> bytes:
        if len(samples):
            frame = to_frame(samples, self._rate, self._position)
            self._position += len(samples)
            self._container.mux(self._stream.encode(frame))
        if not (data := self._sink.take()):
            return b""
        header, self._header = self._header, b""
        return header + data

    def close(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        rest = self._header + self._sink.take()
        if self._format != "mp3":
            return rest
        return rest + _MP3_TRAILER if self._position else b""
