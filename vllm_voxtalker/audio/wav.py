"""The header of a wav file."""

import struct

_UNKNOWN_SIZE = 0xFFFFFFFF


def wav_header(rate: int, length: int | None = None) -> bytes:
    """The 44 bytes before `length` mono 16-bit samples.

    Both sizes are 0xFFFFFFFF, which readers take as "to the end", if the length is unknown or
    does not fit in 32 bits.
    """
    riff_size = data_size = _UNKNOWN_SIZE
    if length is not None and 36 + 2 * length < _UNKNOWN_SIZE:
        riff_size, data_size = 36 + 2 * length, 2 * length
    return (
        struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE")
        + struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
        + struct.pack("<4sI", b"data", data_size)
    )
