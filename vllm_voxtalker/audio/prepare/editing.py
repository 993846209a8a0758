"""Trimming, cutting and levelling. Each gives back the very audio it got, if that needs nothing."""

import numpy as np

from vllm_voxtalker.audio.prepare.activity import FRAMES_PER_SECOND, Run, find_speech, runs_of
from vllm_voxtalker.audio.prepare.flaws import clipped_frames
from vllm_voxtalker.audio.prepare.stretch import best_stretch
from vllm_voxtalker.audio.read.clip import without_offset
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.loudness import level, loudness_of

# In frames: the longest silence that stays at an end and between words, and what is left of more.
_LONGEST_EDGE, _LONGEST_PAUSE, _MARGIN = 60, 150, 25
_GOOD_LUFS = -28, -12
_TARGET_LUFS = -20
_FADE_SECONDS = 0.005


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
    return _joined(audio, [best_stretch(activity, is_clipped, most, _MARGIN)])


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
