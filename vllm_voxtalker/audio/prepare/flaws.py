"""What spoils a clip, and can't be mended."""

import numpy as np

from vllm_voxtalker.audio.prepare.activity import FRAMES_PER_SECOND, Activity, Flags, Floats
from vllm_voxtalker.audio.waveform import Audio

_BINS = 16
_PILE = 1.5  # times as many samples as at a lower level
_LEAST_CLIPPED = 0.004
_RESTING_SECONDS = 0.25


def clipped_samples(audio: Audio) -> Flags:
    """Those at a ceiling where samples pile up, at whatever level a later gain has left it.

    In clean speech, higher levels hold ever fewer samples. A lossy codec spreads the pile out.
    """
    sizes = np.abs(audio.samples - _resting_level(audio))
    top = max(float(np.percentile(sizes, 99.9)), 1e-9)
    counts, edges = np.histogram(sizes, _BINS, (0, top * 1.001))
    excess = counts - _PILE * np.minimum.accumulate(counts)
    excess[: _BINS // 2] = 0
    if excess.clip(0).sum() < _LEAST_CLIPPED * len(sizes):
        return np.zeros(len(sizes), bool)
    return sizes >= edges[np.argmax(excess > 0)]


def _resting_level(audio: Audio) -> Floats:
    """Under each sample. Pauses pile up there, and a DC offset that drifts takes it from zero."""
    size = round(_RESTING_SECONDS * audio.sample_rate)
    sums = np.pad(audio.samples, (size // 2, size - size // 2), "reflect").cumsum(dtype=np.float64)
    return (sums[size:] - sums[:-size]) / size


def clipped_frames(audio: Audio, frames: int) -> Flags:
    """A few loud words in a long recording make no pile, so each stretch is judged alone."""
    clipped = np.zeros(frames, bool)
    rate = audio.sample_rate
    for start in range(0, len(audio.samples), 3 * rate):
        at = np.flatnonzero(clipped_samples(Audio(audio.samples[start : start + 3 * rate], rate)))
        clipped[np.minimum((start + at) * FRAMES_PER_SECOND // rate, frames - 1)] = True
    return clipped


def decibels_above_noise(activity: Activity) -> float:
    return float(10 * np.log10(activity.power[activity.is_speech].mean() / activity.noise))
