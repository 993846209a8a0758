"""Where a recording holds speech, how far that stands above its noise, and where it is clipped."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.threads import stop_if_abandoned

FRAMES_PER_SECOND = 100

Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Run = tuple[int, int]  # of frames, without the last

_RATE = 16_000
_WINDOW = np.hanning(640).astype(np.float32)  # holds two periods of the lowest voice
_FFT_SIZE = 1024
_BLOCK_FRAMES = 1000
# Rumble lies below the first band.
_BAND_HZ = np.array([90, 280, 500, 800, 1200, 1800, 2700, 4000, 5600, 7600])
_BAND_BINS = _BAND_HZ * _FFT_SIZE // _RATE
_PITCH_LAGS = slice(_RATE // 500, _RATE // 60)
_PITCH_BINS = slice(_BAND_BINS[0], _BAND_BINS[5])
# Below a 16-bit file's own noise. An editor or a noise gate left such frames, not a room.
_DIGITAL_SILENCE = 1e-11
_ABOVE_NOISE = 4  # in power, on average over the bands
_BELOW_SPEECH = 10 ** (-40 / 10)
_BELOW_VOWELS = 10 ** (-25 / 10)
_STEADY_STEP, _STEADY_REACH = 5, 40  # frames, and steps to each side
_PERIODIC = 0.6
_VOWEL_FRAMES = 6
_CREAK_FRAMES = 8
_CONSONANT_FRAMES = 35

_LEVEL_BINS = 16
_PILE = 1.5  # times as many samples as at a lower level
_LEAST_CLIPPED = 0.004
_RESTING_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Activity:
    """A value for each frame of 10 ms."""

    is_speech: Flags
    bands: Floats  # the mean square in each band

    @property
    def power(self) -> Floats:
        return self.bands.sum(axis=1)

    @property
    def noise(self) -> float:
        return float(_noise_in(self.bands).sum())


def find_speech(audio: Audio) -> Activity:
    """Speech is sound above the noise that lies near a vowel, which a click or a rustle lacks."""
    bands, periodicity = _measure(audio)
    power, noise = bands.sum(axis=1), np.maximum(_noise_in(bands), 2 * _steady(bands))
    # A band that a codec has emptied says nothing, however far its frames differ.
    is_sound = (bands / (noise + noise.sum(axis=1, keepdims=True) / 1000)).mean(
        axis=1
    ) > _ABOVE_NOISE
    is_pitched = is_sound & (periodicity > _PERIODIC)
    # A voice that creaks, as at the end of a sentence, loses its pitch for a frame now and then.
    is_vowel = _lasting(is_pitched, _VOWEL_FRAMES) | _lasting(is_pitched, _CREAK_FRAMES, bridge=1)
    if not is_vowel.any():  # a whisper, if anything
        is_vowel = _lasting(is_sound, 3 * _VOWEL_FRAMES)
    if not is_vowel.any():
        return Activity(is_vowel, bands)
    level = np.median(power[is_vowel])
    is_near = _widened(is_vowel & (power > level * _BELOW_VOWELS), _CONSONANT_FRAMES)
    return Activity(is_sound & is_near & (power > level * _BELOW_SPEECH), bands)


def runs_of(flags: Flags, bridge: int = 0) -> list[Run]:
    """Where `flags` hold. A gap of `bridge` frames or fewer doesn't end a run."""
    at = np.flatnonzero(flags)
    if not len(at):
        return []
    gaps = np.flatnonzero(np.diff(at) > bridge + 1)
    starts, lasts = at[np.r_[0, gaps + 1]], at[np.r_[gaps, -1]]
    return list(zip(starts.tolist(), (lasts + 1).tolist(), strict=True))


def _measure(audio: Audio) -> tuple[Floats, Floats]:
    """Each frame's power by band, and its best autocorrelation at a voice's pitch."""
    samples = resample(audio, _RATE).samples
    hop = _RATE // FRAMES_PER_SECOND
    margin = (len(_WINDOW) - hop) // 2
    padded = np.pad(samples, (margin, margin + -len(samples) % hop), "reflect")
    frames = sliding_window_view(padded, len(_WINDOW))[::hop]
    scale = 2 / (_FFT_SIZE * np.square(_WINDOW).sum())
    taper = np.fft.irfft(_spectra(_WINDOW))
    bands, periodicity = [], []
    for start in range(0, len(frames), _BLOCK_FRAMES):
        stop_if_abandoned()
        block = frames[start : start + _BLOCK_FRAMES]
        spectra = _spectra((block - block.mean(axis=1, keepdims=True)) * _WINDOW)
        bands.append(np.add.reduceat(spectra, _BAND_BINS, axis=1)[:, :-1] * scale)
        spectra[:, : _PITCH_BINS.start] = spectra[:, _PITCH_BINS.stop :] = 0
        likeness = np.fft.irfft(spectra)
        best = (likeness[:, _PITCH_LAGS] * (taper[0] / taper[_PITCH_LAGS])).max(axis=1)
        periodicity.append(best / np.maximum(likeness[:, 0], 1e-20))
    return np.concatenate(bands), np.concatenate(periodicity)


def _spectra(frames: Floats) -> Floats:
    return np.square(np.abs(np.fft.rfft(frames, _FFT_SIZE)))


def _noise_in(bands: Floats) -> Floats:
    """Even speech with no pause leaves each band empty now and then."""
    heard = bands[bands.sum(axis=1) > _DIGITAL_SILENCE]
    quietest = np.percentile(heard, 5, axis=0) if len(heard) else np.zeros(bands.shape[1])
    # Steady noise is weaker than its mean by about half in its quietest frames.
    return 2 * quietest + _DIGITAL_SILENCE


def _steady(bands: Floats) -> Floats:
    """Under each frame, the sound that goes on for seconds, such as a fan that was turned on."""
    starts = np.arange(0, len(bands), _STEADY_STEP)
    floor = np.minimum.reduceat(bands, starts)
    for extreme in (np.min, np.max):
        padded = np.pad(floor, ((_STEADY_REACH, _STEADY_REACH), (0, 0)), "reflect")
        floor = extreme(sliding_window_view(padded, 2 * _STEADY_REACH + 1, axis=0), axis=2)
    return np.repeat(floor, _STEADY_STEP, axis=0)[: len(bands)]


def _lasting(flags: Flags, frames: int, bridge: int = 0) -> Flags:
    lasting = np.zeros_like(flags)
    for start, stop in runs_of(flags, bridge):
        lasting[start:stop] = stop - start >= frames
    return lasting


def _widened(flags: Flags, frames: int) -> Flags:
    return np.asarray(sliding_window_view(np.pad(flags, frames), 2 * frames + 1).any(axis=1))


def clipped_samples(audio: Audio) -> Flags:
    """Those at a ceiling where samples pile up, at whatever level a later gain has left it.

    In clean speech, higher levels hold ever fewer samples. A lossy codec spreads the pile out.
    """
    sizes = np.abs(audio.samples - _resting_level(audio))
    top = max(float(np.percentile(sizes, 99.9)), 1e-9)
    counts, edges = np.histogram(sizes, _LEVEL_BINS, (0, top * 1.001))
    excess = counts - _PILE * np.minimum.accumulate(counts)
    excess[: _LEVEL_BINS // 2] = 0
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
