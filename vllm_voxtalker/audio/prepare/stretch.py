"""The stretch of a long recording that is best to clone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vllm_voxtalker.audio.prepare.activity import (
    FRAMES_PER_SECOND,
    Activity,
    Flags,
    Floats,
    Run,
    runs_of,
)

_LONGEST_PHRASE = 5 * FRAMES_PER_SECOND
# A pause this long ends a sentence, and to end there is worth as much as 6 s more of speech.
_FULL_PAUSE = 45
_END_WORTH, _START_WORTH = 600, 400
_CLIPPED_WORTH = -3
_NEARBY_FRAMES = 100


def best_stretch(activity: Activity, is_clipped: Flags, most: int, margin: int) -> Run:
    """At most `most` frames from one pause to another, with the most clean speech between.

    It takes in up to `margin` frames of each pause.
    """
    frames = len(activity.is_speech)
    phrases = runs_of(activity.is_speech) or [(0, frames)]
    starts, stops = np.array([part for run in phrases for part in _split(run, activity.power)]).T
    pauses = np.r_[starts, frames] - np.r_[0, stops]
    fullness = np.minimum(pauses / _FULL_PAUSE, 1)
    fullness[[0, -1]] = 1
    margins = np.minimum(pauses // 2, margin)
    starts, stops = starts - margins[:-1], stops + margins[1:]
    worth = np.r_[0, np.cumsum(np.where(is_clipped, _CLIPPED_WORTH, _clarity(activity)))]
    closing = worth[stops] + _END_WORTH * fullness[1:]
    opening = worth[starts] - _START_WORTH * fullness[:-1]

    def best_from(first: int) -> tuple[float, int, int]:
        reach = np.searchsorted(stops, starts[first] + most, "right")
        last = first + int(closing[first:reach].argmax())
        return closing[last] - opening[first], int(starts[first]), int(stops[last])

    return max(map(best_from, range(len(starts))), key=lambda stretch: stretch[0])[1:]


def _split(run: Run, power: Floats) -> list[Run]:
    """Speech with no pause is divided at its quietest moments."""
    start, stop = run
    parts = []
    while stop - start > _LONGEST_PHRASE:
        earliest = start + _LONGEST_PHRASE // 5
        cut = earliest + int(power[earliest : start + _LONGEST_PHRASE].argmin())
        parts.append((start, cut))
        start = cut
    return [*parts, (start, stop)]


def _clarity(activity: Activity) -> Floats:
    """From 0 to 1 for speech, by how far it rises above the quietest moment nearby."""
    decibels = 10 * np.log10(activity.power + activity.noise)
    nearby = sliding_window_view(np.pad(decibels, _NEARBY_FRAMES, "edge"), 2 * _NEARBY_FRAMES + 1)
    return activity.is_speech * np.clip(np.ptp(nearby, axis=1) / 30 - 1 / 3, 0.1, 1)
