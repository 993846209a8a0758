"""Encoding speech as it is made."""

from typing import NamedTuple

import numpy as np
import soxr

from vllm_voxtalker.audio.formats import MAX_SPEED, MIN_SPEED, SAMPLE_BYTES, Format, check_format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.compressed import CompressedWriter
from vllm_voxtalker.audio.write.filters import TempoChanger, VolumeChanger
from vllm_voxtalker.audio.write.pcm import PcmWriter
from vllm_voxtalker.errors import InvalidRequestError

_UNCOMPRESSED = ("wav", *SAMPLE_BYTES)


class Output(NamedTuple):
    """An encoder's arguments."""

    format: Format
    source_rate: int
    rate: int
    speed: float
    volume: float = 1
    bit_rate: int | None = None  # of a lossy codec; by default it goes by the rate

    @property
    def is_cheap(self) -> bool:
        """Whether an encoder starts and writes in microseconds, so it may run on an event loop."""
        divides = self.source_rate % self.rate == 0  # other ratios cost up to four times as much
        return self.format in _UNCOMPRESSED and self.speed == 1 and self.volume <= 1 and divides

    @property
    def bytes_per_second(self) -> int | None:
        """Of a format that is nothing but samples."""
        return self.rate * SAMPLE_BYTES[self.format] if self.format in SAMPLE_BYTES else None


class StreamEncoder:
    """Turns chunks of mono samples at `source_rate` into one stream of `format` at `rate`.

    The stream does not depend on where the chunks were cut. Any thread may call an encoder, but
    only one at a time. An encoder that is dropped without `close` frees what it holds.

    Attributes:
        length: How many samples, at `rate`, have gone to the codec so far.
    """

    def __init__(
        self,
        format: Format,
        source_rate: int,
        rate: int,
        speed: float = 1.0,
        volume: float = 1.0,
        bit_rate: int | None = None,
    ) -> None:
        check_format(format, rate)
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InvalidRequestError(
                f"speed must be from {MIN_SPEED:g} to {MAX_SPEED:g}, not {speed}.", "speed"
            )
        self.length = 0
        self._resampler = None
        if rate != source_rate:
            self._resampler = soxr.ResampleStream(source_rate, rate, 1, quality="HQ")
        self._source_rate, self._speed = source_rate, speed
        self._tempo = TempoChanger(source_rate, speed) if speed != 1 else None
        self._volume = VolumeChanger(rate, volume) if volume != 1 else None
        self._writer = (
            PcmWriter(format, rate)
            if format in _UNCOMPRESSED
            else CompressedWriter(format, rate, bit_rate)
        )

    def write(self, samples: Samples, is_pause: bool = False) -> bytes:
        """Take the next chunk, and return the bytes that are ready, which may be none.

        A pause keeps its length at any speed.
        """
        samples = np.ascontiguousarray(samples, np.float32)
        if is_pause and self._tempo is not None:
            samples = np.concatenate([self._tempo.process(samples[:0], last=True), samples])
            self._tempo = None
        elif not is_pause and self._tempo is None and self._speed != 1:
            self._tempo = TempoChanger(self._source_rate, self._speed)
        return self._encode(samples, last=False)

    def close(self) -> bytes:
        """Return the rest of the stream. Call it once, last."""
        return self._encode(np.empty(0, np.float32), last=True) + self._writer.close()

    def _encode(self, samples: Samples, last: bool) -> bytes:
        if self._tempo is not None:
            samples = self._tempo.process(samples, last)
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, last)
        if self._volume is not None:  # last, as resampling makes new peaks
            samples = self._volume.process(samples, last)
        self.length += len(samples)
        return self._writer.write(samples)
