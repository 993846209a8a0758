"""From the bytes of a voice clip to checked mono samples."""

from contextlib import closing

import numpy as np

from vllm_voxtalker.audio.read.ffmpeg import read_blocks
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.errors import InvalidRequestError

MIN_CLIP_RATE = 4_000
MAX_CLIP_RATE = 192_000
_SILENT_PEAK = 1e-3  # -60 dBFS
# Lossy codecs overshoot full scale, but unscaled integer samples are far beyond this.
_MAX_PEAK = 8.0
_MOST_OFFSET = 0.1  # of the samples' standard deviation
_OPPOSITE = -0.5  # a correlation, at which averaging loses three quarters of the power

_Signs = dict[int, Samples]  # by the count of channels, which changes where files were joined


def decode_clip(data: bytes, *, min_seconds: float, max_seconds: float) -> Audio:
    """Decode a clip at its own rate, as the average of its channels and with no DC offset.

    The content decides the format. Decoding stops as soon as it passes `max_seconds`, whatever
    length the header claims. A clip that can't be used raises `InvalidRequestError`.
    """
    if not data:
        raise InvalidRequestError("The clip is not audio: it is empty.")
    # Samples that are not finite are reported once the clip is whole.
    with np.errstate(invalid="ignore", over="ignore"):
        audio, inverted = _mix(data, max_seconds, {})
        if inverted:  # To keep every channel until this is known could take gigabytes.
            audio, _ = _mix(data, max_seconds, inverted)
    check_clip(audio, min_seconds=min_seconds, max_seconds=max_seconds)
    return without_offset(audio)


def without_offset(audio: Audio) -> Audio:
    """Gives back the very audio it got, unless that rests clearly away from zero."""
    offset = audio.samples.mean()
    if abs(offset) <= _MOST_OFFSET * audio.samples.std():
        return audio
    return Audio(audio.samples - offset, audio.sample_rate)


class _Channels:
    """How a clip's channels vary together."""

    def __init__(self, count: int) -> None:
        self._length, self._sums, self._products = 0, np.zeros(count), np.zeros((count, count))

    def add(self, block: Samples) -> None:
        wide = block.astype(np.float64)
        self._length += len(wide)
        self._sums += np.ones(len(wide)) @ wide
        self._products += wide.T @ wide

    def signs(self) -> Samples:
        """Factors that bring the channels into phase with the first loud one."""
        covariance = self._products - np.outer(self._sums, self._sums) / max(self._length, 1)
        sizes = np.sqrt(covariance.diagonal().clip(0))
        first = np.argmax(sizes > sizes.max() / 4)
        is_opposite = covariance[first] < _OPPOSITE * sizes[first] * sizes
        return np.where(is_opposite, -1, 1).astype(np.float32)


def _mix(data: bytes, max_seconds: float, signs: _Signs) -> tuple[Audio, _Signs]:
    """The average of the channels times their `signs`, and the signs of any that would cancel."""
    blocks: list[Samples] = []
    layouts: dict[int, _Channels] = {}
    length = rate = 0
    with closing(read_blocks(data)) as reader:
        for block, block_rate in reader:
            if rate and block_rate != rate:
                raise InvalidRequestError("The clip changes its sample rate part-way through.")
            rate, count = block_rate, block.shape[1]
            length += len(block)
            _check_rate(rate)
            _check_not_too_long(length / rate, max_seconds)
            if count > 1:
                layouts.setdefault(count, _Channels(count)).add(block)
            blocks.append((block * signs[count] if count in signs else block).mean(axis=1))
    if not blocks:
        raise InvalidRequestError("The clip is too short: it holds no audio samples.")
    found = {count: channels.signs() for count, channels in layouts.items()}
    inverted = {count: each for count, each in found.items() if each.min() < 0}
    return Audio(np.concatenate(blocks), rate), inverted


def check_clip(audio: Audio, *, min_seconds: float, max_seconds: float) -> None:
    """Raise `InvalidRequestError` unless a voice can be cloned from these samples."""
    samples = audio.samples
    if samples.ndim != 1:
        raise InvalidRequestError(f"The clip must be mono, but its shape is {samples.shape}.")
    _check_rate(audio.sample_rate)
    _check_not_too_long(audio.seconds, max_seconds)
    if audio.seconds < min_seconds or not len(samples):
        raise InvalidRequestError(
            f"The clip is too short: {audio.seconds:.3g} s, and the minimum is {min_seconds:g} s."
        )
    if not np.isfinite(samples).all():
        raise InvalidRequestError("The clip holds samples that are not finite (NaN or infinity).")
    low, high = float(samples.min()), float(samples.max())
    if max(-low, high) > _MAX_PEAK:
        raise InvalidRequestError(
            f"The clip's samples must lie from -1 to 1, but they span {low:g} to {high:g}."
        )
    # The span ignores a constant offset, which makes no sound.
    if high - low < 2 * _SILENT_PEAK:
        raise InvalidRequestError("The clip is silent.")


def _check_rate(rate: int) -> None:
    if not MIN_CLIP_RATE <= rate <= MAX_CLIP_RATE:
        raise InvalidRequestError(
            f"The clip's sample rate is {rate} Hz; "
            f"it must be from {MIN_CLIP_RATE} to {MAX_CLIP_RATE} Hz."
        )


def _check_not_too_long(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise InvalidRequestError(f"The clip is too long: the maximum is {max_seconds:g} s.")
