"""Word times from Whisper's cross-attention, by dynamic time warping over the frames with sound."""

import numpy as np
from numpy.typing import NDArray

from vllm_voxtalker.audio.prepare.activity import runs_of
from vllm_voxtalker.workers.listener.estimate import FRAME_SECONDS
from vllm_voxtalker.workers.listener.forcing import Evidence
from vllm_voxtalker.workers.listener.heard import Span
from vllm_voxtalker.workers.listener.spelling import Spelling

_PAUSE_FRAMES = 3
_PULL_FRAMES = 6  # how far a boundary moves to a pause; a long pause pulls up to twice as far


def time_words(spelling: Spelling, sounding: NDArray[np.bool_], evidence: Evidence) -> list[Span]:
    """Silence belongs to no word."""
    count, frames = len(spelling.words), np.flatnonzero(sounding)
    tokens = np.flatnonzero(spelling.is_spoken)
    if not len(frames) or not len(tokens):
        return [Span(0.0, 0.0)] * count
    attention = evidence.attention[tokens][:, frames]
    starts = _warp(attention / (np.linalg.norm(attention, axis=0) + 1e-9))
    places, firsts = np.unique(np.array(spelling.places)[tokens], return_index=True)
    # Counted in frames with sound.
    edges = np.interp(range(count + 1), [*places, count], [*starts[firsts], len(frames)])
    edges = np.round(edges).astype(int)
    _move_to_pauses(edges, sounding)
    times = []
    for start, end in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        begin = frames[start] if start < len(frames) else frames[-1] + 1
        finish = frames[end - 1] + 1 if end > start else begin
        times.append(Span(*(round(int(frame) * FRAME_SECONDS, 3) for frame in (begin, finish))))
    return times


def _warp(gains: NDArray[np.float32]) -> NDArray[np.int64]:
    """Each row's first frame, if the rows take the frames in order for the most gain."""
    sums = np.pad(gains.cumsum(1, dtype=float), ((0, 0), (1, 0)))
    # entering[r, f] is the best gain up to frame f, where row r starts, less row r's own sum there.
    entering, best = np.zeros_like(sums), sums[0]
    for row in range(1, len(sums)):
        entering[row] = best - sums[row]
        best = np.maximum.accumulate(entering[row]) + sums[row]
    starts, end = np.zeros(len(sums), np.int64), gains.shape[1]
    for row in range(len(sums) - 1, 0, -1):
        starts[row] = end = int(entering[row, : end + 1].argmax())
    return starts


def _move_to_pauses(edges: NDArray[np.int64], sounding: NDArray[np.bool_]) -> None:
    """Each pause, the longest first, takes the nearest boundary between words."""
    sound, inner, taken = sounding.cumsum(), edges[1:-1], set()
    for start, end in sorted(runs_of(~sounding), key=lambda run: run[0] - run[1]):
        if end - start < _PAUSE_FRAMES or not len(inner) or not 0 < sound[start] < sound[-1]:
            continue
        distances = np.abs(inner - sound[start])
        nearest = int(distances.argmin())
        reach = _PULL_FRAMES + min(_PULL_FRAMES, end - start - _PAUSE_FRAMES)
        if distances[nearest] <= reach and nearest not in taken:
            inner[nearest] = sound[start]
            taken.add(nearest)
    edges.sort()
