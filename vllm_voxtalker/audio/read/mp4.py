"""Bounding the index that an mp4 or m4a file asks for.

FFmpeg builds an entry for every packet that the header declares before it decodes any. A few bytes
can declare enough to take gigabytes, and no FFmpeg option limits that.
"""

import re
from collections.abc import Iterator

import numpy as np

from vllm_voxtalker.errors import InvalidRequestError

_MAX_PACKETS = 500_000  # About three hours of AAC.
_MAX_CHUNKED_SAMPLES = 100 * _MAX_PACKETS
_MAX_BOXES = 10_000
# FFmpeg honours these boxes at any depth, so they are found by name and not by their place.
_TABLE = re.compile(b"stsz|stz2|trun|stco|co64|stsc|cmov")


def is_mp4(data: bytes) -> bool:
    return data[4:8] in (b"ftyp", b"moov", b"mdat", b"free", b"wide")


def check_mp4_index(data: bytes) -> None:
    packets = chunks = largest_chunk = 0
    for count, (name, body) in enumerate(_find_tables(data)):
        if name == b"cmov" or count > _MAX_BOXES:
            raise _unreadable()
        # Each body starts with four bytes of version and flags.
        entries = int.from_bytes(body[4:8])
        if name in (b"stsz", b"stz2"):
            packets += int.from_bytes(body[8:12])
        elif name == b"trun":
            packets += entries
        elif name == b"stsc":
            rows = min(entries, len(body[8:]) // 12)
            packets += rows
            table = np.frombuffer(body[8 : 8 + 12 * rows], ">u4")
            largest_chunk = max(largest_chunk, int(table[1::3].max(initial=0)))
        else:
            chunks += entries
        if packets + chunks > _MAX_PACKETS or chunks * largest_chunk > _MAX_CHUNKED_SAMPLES:
            raise InvalidRequestError("The clip is too long: its header declares hours of media.")


def _find_tables(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each table outside the media data, which could spell a name by chance, and what follows."""
    start = 0
    for _ in range(_MAX_BOXES):
        if start + 8 > len(data):
            return
        size = int.from_bytes(data[start : start + 4])
        if size == 1:
            size = int.from_bytes(data[start + 8 : start + 16])
        end = min(start + size, len(data)) if size >= 8 else len(data)
        if data[start + 4 : start + 8] != b"mdat":
            for table in _TABLE.finditer(data, start, end):
                yield table[0], memoryview(data)[table.end() :]
        start = end
    raise _unreadable()


def _unreadable() -> InvalidRequestError:
    return InvalidRequestError(
        "The clip is not audio that can be read: its mp4 header is compressed or too large."
    )
