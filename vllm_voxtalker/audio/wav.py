"""The wav container, read and written without PyAV."""

import io
import struct
from collections.abc import Generator

import numpy as np
import soundfile

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError

_UNKNOWN_SIZE = 0xFFFFFFFF
_BLOCK_VALUES = 1 << 16
# Real files have a handful of chunks before their samples.
_MAX_HEADER_CHUNKS = 64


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


def is_wav(data: bytes) -> bool:
    return data[:4] in (b"RIFF", b"RIFX", b"RF64") and data[8:12] == b"WAVE"


def read_wav(data: bytes) -> Generator[Audio, None, None]:
    """Yield a wav file as short mono blocks."""
    try:
        with soundfile.SoundFile(io.BytesIO(_mark_unknown_size(data))) as file:
            frames = _BLOCK_VALUES // file.channels
            while len(block := file.read(frames, dtype="float32", always_2d=True)):
                # Samples that are not finite are reported once the clip is whole.
                with np.errstate(invalid="ignore", over="ignore"):
                    mono = block.mean(axis=1)
                yield Audio(mono, file.samplerate)
    except soundfile.LibsndfileError as error:
        raise InvalidRequestError(
            f"The clip is not audio that can be read: it is a damaged wav. {error.error_string}"
        ) from error


def _mark_unknown_size(data: bytes) -> bytes:
    """Some streaming writers leave the data size at 0, which libsndfile takes at its word."""
    offset = 12
    for _ in range(_MAX_HEADER_CHUNKS):
        if offset + 8 > len(data):
            break
        name, size = struct.unpack_from("<4sI", data, offset)
        if name == b"data":
            if size == 0:
                return data[: offset + 4] + struct.pack("<I", _UNKNOWN_SIZE) + data[offset + 8 :]
            break
        offset += 8 + size + size % 2
    return data
