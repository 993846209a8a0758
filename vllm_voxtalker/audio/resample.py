"""Resampling a whole clip."""

import math

import numpy as np
import soxr

from vllm_voxtalker.audio.waveform import Audio


def resample(audio: Audio, rate: int) -> Audio:
    """Give the samples that `librosa.load(sr=rate)` gives, which is how VoxCPM2 reads clips."""
    if audio.sample_rate == rate:
        return audio
    samples = soxr.resample(audio.samples, audio.sample_rate, rate, quality="HQ")
    # soxr rounds the length and librosa takes the ceiling of this very floating-point product.
    # One sample can decide how many patches a clip fills.
    length = math.ceil(len(audio.samples) * (rate / audio.sample_rate))
    return Audio(np.pad(samples[:length], (0, max(0, length - len(samples)))), rate)
