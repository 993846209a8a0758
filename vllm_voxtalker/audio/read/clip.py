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


def decode_clip(data: bytes, *, min_seconds: float, max_seconds: float) -> Audio:
    """Decode a clip at its own rate, averaging its channels.

    The content decides the format. Decoding stops as soon as it passes `max_seconds`, whatever
    length the header claims. A clip that can't be used raises `InvalidRequestError`.
    """
    if not data:
        raise InvalidRequestError("The clip is not audio: it is empty.")
    blocks: list[Samples] = []
    length = rate = 0
    with closing(read_blocks(data)) as reader:
        for block in reader:
            if rate and block.sample_rate != rate:
                raise InvalidRequestError("The clip changes its sample rate part-way through.")
            rate = block.sample_rate
            length += len(block.samples)
            _check_rate(rate)
            _check_not_too_long(length / rate, max_seconds)
            blocks.append(block.samples)
    if not blocks:
        raise InvalidRequestError("The clip is too short: it holds no audio samples.")
    audio = Audio(np.concatenate(blocks), rate)
    check_clip(audio, min_seconds=min_seconds, max_seconds=max_seconds)
    return audio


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
