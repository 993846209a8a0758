"""What trimming keeps, and what counts as clipping."""

import numpy as np
import pytest

from vllm_voxtalker.audio.prepare.activity import clipped_samples
from vllm_voxtalker.audio.prepare.editing import trim_silence
from vllm_voxtalker.audio.waveform import Audio

RATE = 16_000


def vowel(seconds, jitter, rng):
    """Pulses at about 120 Hz, each of which rings at one formant."""
    length = round(seconds * RATE)
    places = np.cumsum(RATE / 120 * rng.uniform(1 - jitter, 1 + jitter, length)).astype(int)
    pulses = np.bincount(places[places < length], minlength=length)
    time = np.arange(160) / RATE
    return np.convolve(pulses, 0.3 * np.exp(-500 * time) * np.sin(2 * np.pi * 600 * time), "same")


def trimmed_seconds(ending, rng):
    """Of 1 s of speech, a pause of 0.4 s, `ending` and 2 s of silence."""
    samples = np.r_[vowel(1, 0, rng), np.zeros(round(0.4 * RATE)), ending, np.zeros(2 * RATE)]
    samples += rng.normal(0, 1e-4, len(samples))
    return trim_silence(Audio(samples.astype(np.float32), RATE)).seconds


@pytest.mark.parametrize("seed", range(5))
def test_a_last_word_in_a_creaky_voice_stays(seed):
    rng = np.random.default_rng(seed)
    assert trimmed_seconds(vowel(0.3, 0.1, rng), rng) > 1.7


@pytest.mark.parametrize("seed", range(5))
def test_a_rustle_after_the_last_word_goes(seed):
    rng = np.random.default_rng(seed)
    rustle = np.convolve(rng.normal(0, 0.02, RATE), np.hanning(12), "same")
    assert trimmed_seconds(rustle, rng) < 1.4


OFFSETS = {
    "none": lambda time: 0 * time,
    "steady": lambda time: 0.3 + 0 * time,
    "settling": lambda time: 0.3 * np.exp(-time),
    "until an edit": lambda time: 0.3 * (time < 4.5),
}


@pytest.mark.parametrize("offset", OFFSETS)
def test_a_dc_offset_neither_looks_like_clipping_nor_hides_it(offset):
    time = np.arange(6 * RATE) / RATE
    speech = np.random.default_rng(0).laplace(0, 0.05, len(time)) * np.sin(3 * time).clip(0)
    for samples, is_clipped in ((speech, False), ((5 * speech).clip(-0.4, 0.4), True)):
        audio = Audio((samples + OFFSETS[offset](time)).astype(np.float32), RATE)
        assert clipped_samples(audio).any() == is_clipped
