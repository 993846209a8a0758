"""How much audio a reply has brought so far. It reads the frames' headers, and decodes nothing."""

import json
import struct
from collections.abc import AsyncIterator, Callable

import pybase64

from vllm_voxtalker.bench.findings import CheckError

# (bytes, where a frame starts in them, the rate) -> its size and seconds, if its header is whole
_Header = Callable[[bytes, int, int], tuple[int, float] | None]

_MPEG_1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_OGG_HEADER = struct.Struct("<4s2xq12xB")
_OPUS_RATE = 48_000
_FILE_HEADER_BYTES = 44
_ID3V1_BYTES, _ID3V2_HEADER_BYTES = 128, 10


async def playtimes(parts: AsyncIterator[bytes], format: str, rate: int) -> AsyncIterator[float]:
    """The seconds that each part makes playable. A whole file counts when all of it has come."""
    if format == "pcm":
        async for part in parts:
            yield len(part) / 2 / rate
    elif format in ("wav", "flac"):
        head = b""
        async for part in parts:
            head += part[: _FILE_HEADER_BYTES - len(head)]
        if format == "wav":
            yield int.from_bytes(head[40:44], "little") / 2 / rate
        else:
            yield int.from_bytes(head[18:26]) % (1 << 36) / rate
    else:
        read_header: _Header = {"mp3": _mp3_frame, "aac": _adts_frame, "opus": _ogg_page}[format]
        held, played = b"", 0.0
        async for part in parts:
            held, start, before = held + part, 0, played
            while (frame := read_header(held, start, rate)) and start + frame[0] <= len(held):
                start += frame[0]
                # An Ogg page gives the time at its end, where the others give their own length.
                played = max(played, frame[1]) if format == "opus" else played + frame[1]
            held = held[start:]
            if played > before:
                yield played - before


async def audio_in_events(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held = b""
    async for part in parts:
        *events, held = (held + part).split(b"\n\n")
        for event in events:
            fields = json.loads(event.partition(b"data: ")[2])
            if "error" in fields:
                raise CheckError(f"The stream failed: {fields['error']['message']}")
            if "audio" in fields:
                yield pybase64.b64decode(fields["audio"])


def _mp3_frame(data: bytes, start: int, rate: int) -> tuple[int, float] | None:
    if start + 3 > len(data):
        return None
    if data.startswith(b"TAG", start):
        return _ID3V1_BYTES, 0
    if data.startswith(b"ID3", start):  # its header ends with a size, at 7 bits to the byte
        size = sum(byte << 7 * (3 - at) for at, byte in enumerate(data[start + 6 : start + 10]))
        return _ID3V2_HEADER_BYTES + size, 0
    sync, version, fields = data[start : start + 3]
    if sync != 0xFF or version & 0xFE != 0xFA or not 0 < fields >> 4 < len(_MPEG_1_KBPS):
        raise CheckError("The reply is not MPEG-1 mp3.")
    return 144_000 * _MPEG_1_KBPS[fields >> 4] // rate + (fields >> 1 & 1), 1152 / rate


def _adts_frame(data: bytes, start: int, rate: int) -> tuple[int, float] | None:
    if start + 6 > len(data):
        return None
    size = int.from_bytes(data[start + 3 : start + 6]) >> 5 & 0x1FFF
    if data[start] != 0xFF or not size:
        raise CheckError("The reply is not aac in ADTS frames.")
    return size, 1024 / rate


def _ogg_page(data: bytes, start: int, rate: int) -> tuple[int, float] | None:
    table = start + _OGG_HEADER.size
    if table > len(data):
        return None
    magic, position, segments = _OGG_HEADER.unpack_from(data, start)
    if magic != b"OggS":
        raise CheckError("The reply is not an Ogg stream.")
    size = _OGG_HEADER.size + segments + sum(data[table : table + segments])
    return size, position / _OPUS_RATE
