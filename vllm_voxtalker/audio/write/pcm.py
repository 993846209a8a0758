"""The uncompressed codecs: 16-bit and float PCM, G.711, and the header of a wav file."""

import io
import struct
from functools import cache

import numpy as np
import soundfile
from numpy.typing import NDArray

from vllm_voxtalker.audio.formats import SAMPLE_BYTES, Format
from vllm_voxtalker.audio.waveform import Samples

_UNKNOWN_SIZE = 0xFFFFFFFF
_TAGS = {"pcm": 1, "f32": 3, "alaw": 6, "mulaw": 7}

_LOWEST = np.float32(-1)
_HIGHEST = np.float32(32767 / 32768)
# Around 384, float32 values are 1/32768 apart. Adding it scales and rounds in one pass, and
# leaves the two's-complement sample in the low 16 bits.
_ROUNDER = np.float32(384)
_G711_SUBTYPES = {"mulaw": "ULAW", "alaw": "ALAW"}


def wav_header(rate: int, length: int | None = None, samples: Format = "pcm") -> bytes:
    """The 44 bytes before `length` mono samples.

    Both sizes are 0xFFFFFFFF, which readers take as "to the end", if the length is unknown or
    does not fit in 32 bits.
    """
    width = SAMPLE_BYTES[samples]
    riff_size = data_size = _UNKNOWN_SIZE
    if length is not None and 36 + width * length < _UNKNOWN_SIZE:
        riff_size, data_size = 36 + width * length, width * length
    layout = _TAGS[samples], 1, rate, width * rate, width, 8 * width
    return (
        struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE")
        + struct.pack("<4sIHHIIHH", b"fmt ", 16, *layout)
        + struct.pack("<4sI", b"data", data_size)
    )


def to_int16(samples: Samples) -> NDArray[np.int16]:
    """`round(samples * 32768)`, clipped to 16 bits."""
    shifted = samples.clip(_LOWEST, _HIGHEST)
    shifted += _ROUNDER
    return shifted.view(np.int32).astype("<i2")


class PcmWriter:
    """Writes pcm, f32, mulaw, alaw, or a wav of unknown length."""

    def __init__(self, format: Format, rate: int) -> None:
        self._is_float = format == "f32"
        self._header = wav_header(rate) if format == "wav" else b""
        self._table = _g711_table(_G711_SUBTYPES[format]) if format in _G711_SUBTYPES else None

    def write(self, samples: Samples) -> bytes:
        if not len(samples):
            return b""
        if self._is_float:
            return samples.clip(-1, 1).astype("<f4", copy=False).tobytes()
        values = to_int16(samples)
        if self._table is not None:
            return self._table.take(values.view("<u2")).tobytes()
        header, self._header = self._header, b""
        return header + values.tobytes()

    def close(self) -> bytes:
        return self._header


@cache
def _g711_table(subtype: str) -> NDArray[np.uint8]:
    """libsndfile's code for each 16-bit sample, indexed by the sample's bits."""
    every_sample = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    codes = io.BytesIO()
    # -32768 has no positive twin, and G.711 encodes a sign and a magnitude.
    soundfile.write(codes, every_sample.clip(-32767), 8000, subtype=subtype, format="RAW")
    return np.frombuffer(codes.getvalue(), np.uint8)
