"""Changing the volume of a stream without clipping it."""

import numpy as np

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.filtering import Filters

CEILING = 0.98


class VolumeChanger:
    """Multiplies the samples. Where that would pass `CEILING`, a limiter that looks 5 ms ahead
    lowers the gain smoothly. The whole output has the input's length and timing."""

    def __init__(self, rate: int, volume: float) -> None:
        self._volume = np.float32(volume)
        self._limiter = None
        if volume > 1:
            limiter = f"limit={CEILING}:attack=5:release=50:level=0:latency=1"
            self._limiter = Filters(rate, ("alimiter", limiter), ("aformat", "sample_fmts=flt"))

    def process(self, samples: Samples, last: bool) -> Samples:
        samples = samples * self._volume
        if self._limiter is None:
            return samples
        if len(samples):
            self._limiter.push(samples)
        ready = (frame.to_ndarray()[0] for frame in self._limiter.pull(last))
        return np.concatenate([samples[:0], *ready])
