"""FFmpeg's audio filters, on mono samples."""

from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import av

from vllm_voxtalker.audio.waveform import Samples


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
