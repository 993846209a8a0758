"""The output formats, the sample rates that each can carry, and the ranges of speed and volume."""

from typing import Literal

from vllm_voxtalker.errors import InvalidRequestError

Format = Literal["wav", "pcm", "mp3", "opus", "aac", "flac", "mulaw", "alaw", "f32"]

MEDIA_TYPES: dict[Format, str] = {
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "mulaw": "audio/PCMU",
    "alaw": "audio/PCMA",
    "f32": "application/octet-stream",
}

MP4_FORMATS = "m4b", "m4a"  # of books alone
# IPTC's term for media that a generative model made. Formats that have tags carry it.
DIGITAL_SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
MIN_SPEED = 0.25
MAX_SPEED = 4.0
MAX_VOLUME = 4.0
MIN_RATE = 8_000
MAX_RATE = 48_000
# The formats that are nothing but samples.
SAMPLE_BYTES: dict[Format, int] = {"pcm": 2, "mulaw": 1, "alaw": 1, "f32": 4}
TELEPHONE_RATES: dict[Format, int] = {"mulaw": 8_000, "alaw": 8_000}
_CODEC_RATES: dict[Format, tuple[int, ...]] = {
    "mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    "aac": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    "opus": (8000, 12000, 16000, 24000, 48000),
}
# In kbit/s, for each lowest sample rate: MPEG-1, MPEG-2, and LAME's MPEG-2.5.
_MP3_BIT_RATES = {
    32_000: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    16_000: (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    0: (8, 16, 24, 32, 40, 48, 56, 64),
}


def mp3_bit_rates(rate: int) -> list[int]:
    """Those that it has at `rate` Hz. For any other, the encoder would silently take a near one."""
    return [1000 * each for each in _MP3_BIT_RATES[max(k for k in _MP3_BIT_RATES if k <= rate)]]


def check_format(format: Format, rate: int) -> None:
    """Raise `InvalidRequestError` unless `format` can carry audio at `rate` Hz."""
    if format not in MEDIA_TYPES:
        raise InvalidRequestError(
            f"Unknown format {format!r}; use one of {', '.join(MEDIA_TYPES)}.", "response_format"
        )
    rates = _CODEC_RATES.get(format)
    if rates is not None and rate not in rates:
        raise InvalidRequestError(
            f"{format} can't carry {rate} Hz; use one of {', '.join(map(str, rates))}.",
            "sample_rate",
        )
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InvalidRequestError(
            f"{format} can't carry {rate} Hz; use {MIN_RATE} to {MAX_RATE}.", "sample_rate"
        )
