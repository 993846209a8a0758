"""Encoding a whole file, whose header states its length, in flat memory."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Self

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.pcm import wav_header
from vllm_voxtalker.audio.write.stream import StreamEncoder

_CHUNK_BYTES = 768 << 10  # a multiple of 3, so that chunks can be put in base64 one by one
# In a flac's STREAMINFO block, the length is the low 36 bits of these 8 bytes.
_FLAC_LENGTH_OFFSET = 18


class Spool:
    """Keeps a stream's bytes, and makes a file of them by putting the length in the header.

    Past `MEMORY_BYTES` they go to a temporary file with no name, so any call may wait for the
    disk. Leaving the `with` block frees them.
    """

    MEMORY_BYTES = 2 << 20

    def __init__(self, format: Format, rate: int) -> None:
        self._format = format
        self._rate = rate
        self._file = SpooledTemporaryFile(self.MEMORY_BYTES)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def finish(self, end: bytes, length: int) -> int:
        """Take the last bytes of a stream of `length` samples. Returns the file's size."""
        self._file.write(end)
        size = self._file.tell()
        if self._format == "wav":
            self._file.seek(0)
            self._file.write(wav_header(self._rate, length))
        elif self._format == "flac":
            self._file.seek(_FLAC_LENGTH_OFFSET)
            fields = int.from_bytes(self._file.read(8)) >> 36 << 36
            self._file.seek(_FLAC_LENGTH_OFFSET)
            self._file.write((fields | length).to_bytes(8))
        self._file.flush()  # a full disk is known now, not once the file is being sent
        return size

    def chunks(self) -> Iterator[bytes]:
        """Read the finished file from its start."""
        self._file.seek(0)
        while chunk := self._file.read(_CHUNK_BYTES):
            yield chunk


class FileEncoder:
    """A `StreamEncoder` that writes to a `Spool`, for use in a `with` block."""

    def __init__(self, format: Format, source_rate: int, rate: int, speed: float = 1.0) -> None:
        self._encoder = StreamEncoder(format, source_rate, rate, speed)
        self._spool = Spool(format, rate)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.__exit__()

    def write(self, samples: Samples) -> None:
        self._spool.write(self._encoder.write(samples))

    def finish(self) -> int:
        """End the audio, and return the file's size in bytes."""
        end = self._encoder.close()
        return self._spool.finish(end, self._encoder.length)

    def chunks(self) -> Iterator[bytes]:
        return self._spool.chunks()


def encode_file(
    samples: Samples, format: Format, source_rate: int, rate: int, speed: float = 1.0
) -> bytes:
    """Encode audio that is already whole in memory."""
    with FileEncoder(format, source_rate, rate, speed) as encoder:
        encoder.write(samples)
        encoder.finish()
        return b"".join(encoder.chunks())
