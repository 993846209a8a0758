"""The header of a wav file."""

import struct

from vllm_voxtalker.audio.formats import SAMPLE_BYTES, Format

_UNKNOWN_SIZE = 0xFFFFFFFF
_TAGS = {"pcm": 1, "f32": 3, "alaw": 6, "mulaw": 7}


def wav_header(rate: int, length: int | None = None, samples: Format = "pcm") -> bytes:
    """The 44 bytes before `length` mono samples.

    Both sizes are 0xFFFFFFFF, which readers take as "to the end", if the length is unknown or
    does not fit in 32 bits.
    """
    width = SAMPLE_BYTES[samples]
    riff_size = data_size = _UNKNOWN_SIZE
    if length is not None and 36 + width * length < _UNKNOWN_SIZE:
        riff_size, data_size = 36 + width * length, width * length
    layout = _TAGS[samples], 1, rate, width * rate, width, 8 * width
    return (
        struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE")
        + struct.pack("<4sIHHIIHH", b"fmt ", 16, *layout)
        + struct.pack("<4sI", b"data", data_size)
    )
