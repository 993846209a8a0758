"""What each kind of stream has lately cost to encode."""

import math
from collections.abc import Iterable

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.write.stream import Output

# In seconds of audio: how far back the average looks, and what the first guess counts for.
_MEMORY = 200
_GUESS_WEIGHT = 10

Kind = tuple[Format, bool, int, bool]


def kind_of(output: Output) -> Kind:
    """Streams of one kind cost about the same, and there are few kinds."""
    tempo = 0 if output.speed == 1 else math.ceil(output.speed)
    is_plain_rate = output.rate == output.source_rate or output.is_cheap
    return output.format, is_plain_rate, tempo, output.volume > 1


class Costs:
    """A cost is seconds of work for a second of playing, which is one stream's share of a core."""

    def __init__(self, guess: float) -> None:
        self._guess = guess, float(_GUESS_WEIGHT)
        self._averages: dict[Kind, tuple[float, float]] = {}  # a cost, and its weight

    def count(self, kind: Kind, work: float, seconds: float) -> None:
        cost, weight = self._averages.get(kind, self._guess)
        total = weight + seconds
        self._averages[kind] = (cost * weight + work) / total, min(total, _MEMORY)

    def load(self, streams: Iterable[tuple[Kind, int]]) -> float:
        return sum(count * self._averages.get(kind, self._guess)[0] for kind, count in streams)
