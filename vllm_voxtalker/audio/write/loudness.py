"""Bringing a stretch of speech to a loudness in LUFS (ITU-R BS.1770), under a ceiling."""

from collections import deque

import numpy as np

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.filters import Filters

# Leaves room for the peaks between samples, and for those that a lossy codec adds.
CEILING_DB = -2.0

_CEILING = 10 ** (CEILING_DB / 20)
_LIMITER = f"limit={_CEILING}:attack=4:release=25:level=0:latency=1"
_SILENT_LUFS = -70  # the standard's absolute gate
_BLOCK_SECONDS = 0.4
_CLOSE_ENOUGH = 0.2
_TRIES = 4
# Limiting takes loudness away, and more gain makes up for it. Past this much, speech distorts.
_MOST_MAKE_UP_DB = 9


def loudness_of(samples: Samples, rate: int, pause: float = 0) -> float:
    """As it counts in a longer recording, where `pause` seconds of silence lie on each side."""
    margin = round(min(pause, _BLOCK_SECONDS) * rate)
    short_by = max(0, round(_BLOCK_SECONDS * rate) - len(samples) - 2 * margin)
    meter = Filters(rate, ("ebur128", "metadata=1"))
    meter.push(np.pad(samples, (margin, margin + short_by)))
    readings = (frame.metadata.get("lavfi.r128.I") for frame in meter.pull(last=True))
    return float(deque(filter(None, readings), 1).pop())


def level(samples: Samples, rate: int, target: float, pause: float = 0) -> tuple[Samples, float]:
    """The samples at `target`, and by how many LU the ceiling kept them below it."""
    measured = loudness_of(samples, rate, pause)
    if measured <= _SILENT_LUFS:
        return samples, 0
    gain = target - measured
    most = gain + _MOST_MAKE_UP_DB
    tried: tuple[float, float] | None = None
    for _ in range(_TRIES):
        levelled = samples * np.float32(10 ** (gain / 20))
        if np.abs(levelled).max() <= _CEILING:
            return levelled, 0
        levelled = _limit(levelled, rate)
        shortfall = target - loudness_of(levelled, rate, pause)
        if abs(shortfall) < _CLOSE_ENOUGH or gain == most:
            break
        # The limiter takes a share of any more gain too, which the last two tries show.
        kept = (tried[1] - shortfall) / (gain - tried[0]) if tried else 0.7
        tried = gain, shortfall
        gain = min(most, gain + shortfall / max(kept, 0.1))
    return levelled, shortfall


def _limit(samples: Samples, rate: int) -> Samples:
    limiter = Filters(rate, ("alimiter", _LIMITER))
    limiter.push(samples)
    frames = [frame.to_ndarray()[0] for frame in limiter.pull(last=True)]
    return np.concatenate(frames, dtype=np.float32)
