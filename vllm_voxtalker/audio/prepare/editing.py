"""Trimming, cutting and levelling. Each gives back the very audio it got, if that needs nothing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vllm_voxtalker.audio.prepare.activity import (
    FRAMES_PER_SECOND,
    Activity,
    Flags,
    Floats,
    Run,
    clipped_frames,
    find_speech,
    runs_of,
)
from vllm_voxtalker.audio.read.clip import without_offset
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.loudness import level, loudness_of

# In frames: the longest silence that stays at an end and between words, and what is left of more.
_LONGEST_EDGE, _LONGEST_PAUSE, _MARGIN = 60, 150, 25
_GOOD_LUFS = -28, -12
_TARGET_LUFS = -20
_FADE_SECONDS = 0.005

_LONGEST_PHRASE = 5 * FRAMES_PER_SECOND
# A pause this long ends a sentence, and to end there is worth as much as 6 s more of speech.
_FULL_PAUSE = 45
_END_WORTH, _START_WORTH = 600, 400
_CLIPPED_WORTH = -3
_NEARBY_FRAMES = 100


def trim_silence(audio: Audio) -> Audio:
    """Every word stays, so a transcript still matches."""
    is_speech = find_speech(audio).is_speech
    frames = len(is_speech)
    runs = runs_of(is_speech, _LONGEST_PAUSE)
    if not runs:
        return audio
    kept = [
        (
            0 if start <= _LONGEST_EDGE else start - _MARGIN,
            frames if frames - stop <= _LONGEST_EDGE else stop + _MARGIN,
        )
        for start, stop in runs
    ]
    return audio if kept == [(0, frames)] else _joined(audio, kept)


def cut_to(audio: Audio, seconds: float) -> Audio:
    if audio.seconds <= seconds:
        return audio
    activity = find_speech(audio)
    is_clipped = clipped_frames(audio, len(activity.is_speech))
    most = int(seconds * FRAMES_PER_SECOND)
    return _joined(audio, [_best_stretch(activity, is_clipped, most, _MARGIN)])


def bring_to_level(audio: Audio) -> Audio:
    audio = without_offset(audio)  # a stretch may have one of its own
    samples, rate = audio.samples, audio.sample_rate
    # The meter is deaf to what is very quiet, so it hears the clip at full scale.
    peak = np.abs(samples).max()
    loudness = loudness_of(samples / peak, rate) + 20 * np.log10(peak)
    if not _GOOD_LUFS[0] <= loudness <= _GOOD_LUFS[1]:
        samples, _ = level((samples - samples.mean()) / peak, rate, _TARGET_LUFS)
    return audio if samples is audio.samples else Audio(samples, rate)


def _joined(audio: Audio, runs: list[Run]) -> Audio:
    rate = audio.sample_rate
    fade = np.linspace(0, 1, round(_FADE_SECONDS * rate), dtype=np.float32)
    parts = []
    for start, stop in runs:
        part = audio.samples[start * rate // FRAMES_PER_SECOND : stop * rate // FRAMES_PER_SECOND]
        # A cut that falls away from the resting level would click.
        rest = part.mean()
        part = part.copy()
        for edge in (part[: len(fade)], part[::-1][: len(fade)]):
            edge[:] = rest + (edge - rest) * fade[: len(edge)]
        parts.append(part)
    return Audio(np.concatenate(parts), rate)


def _best_stretch(activity: Activity, is_clipped: Flags, most: int, margin: int) -> Run:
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
