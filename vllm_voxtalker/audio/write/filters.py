"""Changing a stream's speed and volume, with FFmpeg's filters."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import av
import numpy as np

from vllm_voxtalker.audio.waveform import Samples

CEILING = 0.98


class Filters:
    """A chain of filters, each a name and its arguments."""

    def __init__(self, rate: int, *filters: tuple[str, str]) -> None:
        self._rate = rate
        self._position = 0
        self._graph = av.filter.Graph()
        # By default each graph starts a thread per core, which these filters never use.
        self._graph.threads = 1
        self._graph.link_nodes(
            self._graph.add_abuffer(
                sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
            ),
            *(self._graph.add(name, arguments) for name, arguments in filters),
            self._graph.add("abuffersink"),
        ).configure()

    def push(self, samples: Samples) -> None:
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = self._rate
        frame.pts = self._position
        self._position += frame.samples
        self._graph.push(frame)

    def pull(self, last: bool) -> Iterator[av.AudioFrame]:
        """What is ready. After the `last` samples, that is all the rest."""
        if last:
            self._graph.push(None)
        while True:
            try:
                yield cast(av.AudioFrame, self._graph.pull())
            except (av.BlockingIOError, av.EOFError):
                return


class TempoChanger:
    """FFmpeg's `atempo` filter, fed chunk by chunk. Its whole output has exactly its due length."""

    def __init__(self, rate: int, speed: float) -> None:
        self._rate, self._speed = rate, speed
        self._taken = self._given = 0
        self._held: Samples = np.empty(0, np.float32)
        # One atempo goes no lower than 0.5, and above 2 it drops samples instead of blending them.
        factors = [speed] if 0.5 <= speed <= 2 else [math.sqrt(speed)] * 2
        self._filters = Filters(rate, *(("atempo", f"{factor:.9f}") for factor in factors))

    def process(self, samples: Samples, last: bool) -> Samples:
        # atempo's output lags by one input frame and depends on where the frames were cut, so it
        # gets short frames of one size.
        step = self._rate // 50
        self._taken += len(samples)
        samples = np.concatenate([self._held, samples])
        end = len(samples) if last else len(samples) - len(samples) % step
        self._held = samples[end:]
        for start in range(0, end, step):
            self._filters.push(samples[start : start + step])
        ready = (frame.to_ndarray()[0] for frame in self._filters.pull(last))
        changed = np.concatenate([samples[:0], *ready])
        if last:  # atempo ends tens of milliseconds off, which would add up over a text's pauses
            due = max(0, round(self._taken / self._speed) - self._given)
            changed = np.pad(changed[:due], (0, max(0, due - len(changed))))
        self._given += len(changed)
        return changed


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
