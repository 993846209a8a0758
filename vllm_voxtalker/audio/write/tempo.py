"""Changing the speed of a stream while keeping its pitch."""

import math

import numpy as np

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.filtering import Filters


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
