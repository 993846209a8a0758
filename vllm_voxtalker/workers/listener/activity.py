"""Where audio has sound, by its level alone."""

import numpy as np
from numpy.typing import NDArray

from vllm_voxtalker.audio.waveform import Audio

FRAME_SECONDS = 0.02  # as Whisper's

_BELOW_PEAK = 10 ** (-30 / 10)  # in power
_SILENCE = 10 ** (-70 / 10)


def levels(audio: Audio) -> NDArray[np.float32]:
    """The power of each whole frame."""
    size = audio.sample_rate * FRAME_SECONDS
    if size.is_integer():
        frames = audio.samples[: len(audio.samples) // int(size) * int(size)].reshape(-1, int(size))
    else:
        starts = (np.arange(int(len(audio.samples) / size)) * size).astype(int)
        frames = audio.samples[starts[:, None] + np.arange(int(size))]
    return np.einsum("ij,ij->i", frames, frames) / frames.shape[1]


def sounding(audio: Audio) -> NDArray[np.bool_]:
    """For each frame. Steady noise under the speech counts as silence."""
    power = levels(audio)
    if not len(power):
        return np.zeros(0, bool)
    ranked = np.sort(power)
    floor, peak = ranked[len(power) // 50], ranked[-1 - len(power) // 50]
    return power > max(_SILENCE, peak * _BELOW_PEAK, min(4 * floor, peak / 30))
