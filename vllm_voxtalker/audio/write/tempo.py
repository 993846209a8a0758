"""Changing the speed of a stream while keeping its pitch."""

import math
from fractions import Fraction
from typing import cast

import av
import numpy as np

from vllm_voxtalker.audio.waveform import Samples


class TempoChanger:
    """FFmpeg's `atempo` filter, fed chunk by chunk."""

    def __init__(self, rate: int, speed: float) -> None:
        self._rate = rate
        self._position = 0
        self._held: Samples = np.empty(0, np.float32)
        # One atempo goes no lower than 0.5, and above 2 it drops samples instead of blending them.
        factors = [speed] if 0.5 <= speed <= 2 else [math.sqrt(speed)] * 2
        self._graph = av.filter.Graph()
        # By default each graph starts a thread per core, which atempo never uses.
        self._graph.threads = 1
        self._graph.link_nodes(
            self._graph.add_abuffer(
                sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
            ),
            *(self._graph.add("atempo", f"{factor:.9f}") for factor in factors),
            self._graph.add("abuffersink"),
        ).configure()

    def process(self, samples: Samples, last: bool) -> Samples:
        # atempo's output lags by one input frame and depends on where the frames were cut, so it
        # gets short frames of one size.
        step = self._rate // 50
        samples = np.concatenate([self._held, samples])
        end = len(samples) if last else len(samples) - len(samples) % step
        self._held = samples[end:]
        for start in range(0, end, step):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + step], "flt", "mono")
            frame.sample_rate = self._rate
            frame.pts = self._position
            self._position += frame.samples
            self._graph.push(frame)
        if last:
            self._graph.push(None)
        ready = [samples[:0]]
        while True:
            try:
                ready.append(cast(av.AudioFrame, self._graph.pull()).to_ndarray()[0])
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(ready)
