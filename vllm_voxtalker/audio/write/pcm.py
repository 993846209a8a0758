"""The uncompressed codecs: 16-bit and float PCM, and G.711."""

import io
from functools import cache

import numpy as np
import soundfile
from numpy.typing import NDArray

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.wav import wav_header
from vllm_voxtalker.audio.waveform import Samples

_LOWEST = np.float32(-1)
_HIGHEST = np.float32(32767 / 32768)
# Around 384, float32 values are 1/32768 apart. Adding it scales and rounds in one pass, and
# leaves the two's-complement sample in the low 16 bits.
_ROUNDER = np.float32(384)
_G711_SUBTYPES = {"mulaw": "ULAW", "alaw": "ALAW"}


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
