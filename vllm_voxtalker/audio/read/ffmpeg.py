"""Reading a clip's file through a locked-down FFmpeg."""

import io
import re
from collections.abc import Generator, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.threads import stop_if_abandoned

_DECODERS = (
    "aac alac amrnb amrwb flac libopus libvorbis mp2 mp3 mp3float opus vorbis pcm_alaw pcm_mulaw "
    "pcm_s8 pcm_u8 pcm_s16be pcm_s16le pcm_s24be pcm_s24le pcm_s32be pcm_s32le pcm_f32be pcm_f32le "
    "pcm_f64be pcm_f64le adpcm_ima_wav adpcm_ms gsm_ms"
)
_LOCKDOWN = {
    # No playlist or concat demuxer: they name other files and URLs.
    "format_whitelist": "aac,aiff,amr,caf,flac,matroska,mp3,ogg,wav",
    # No protocol has this name, so no demuxer can open anything, mov's data references included.
    "protocol_whitelist": "none",
    # Probing would otherwise decode video and cover art, of any size.
    "codec_whitelist": ",".join(_DECODERS.split()),
    # Searching a packet for another codec in disguise costs far more than reading it.
    "max_probe_packets": "1",
}
# A wav's packets are large, as each is a trip through Python.
_WAV_LOCKDOWN = _LOCKDOWN | {"max_size": "32768"}
# The mov demuxer gets only files whose index was checked, and edit lists may not multiply it.
_MP4_LOCKDOWN = _LOCKDOWN | {"format_whitelist": "mov", "advanced_editlist": "0"}
# An extensible wav's format chunk, up to its samples' width and how many of those bits are valid.
_EXTENSIBLE = re.compile(rb"fmt .\0\0\0\xfe\xff.{12}(..)..(..)", re.DOTALL)
_HEADER_BYTES = 1 << 16
_MAX_CHANNELS = 8
# Tags need not be UTF-8. PyAV 18, the last for Python 3.11, must be told so, and 19 can't be.
_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# A recording that was cut, or has a tag at its end, has a bad packet or two. Players skip them.
_MAX_BAD_PACKETS = 3
_NOT_AUDIO = "The clip is not audio that can be read: send wav, flac, mp3, ogg, m4a or webm."

# Bounds on an mp4's index.
_MAX_PACKETS = 500_000  # about three hours of AAC
_MAX_CHUNKED_SAMPLES = 100 * _MAX_PACKETS
_MAX_BOXES = 10_000
# FFmpeg honours these boxes at any depth, so they are found by name and not by their place.
_TABLE = re.compile(b"stsz|stz2|trun|stco|co64|stsc|cmov")


def read_blocks(data: bytes) -> Generator[tuple[Samples, int], None, None]:
    """Yield a file's first audio track as short blocks of [samples, channels], with their rate."""
    if data.startswith(b"RIFX"):  # FFmpeg would swap its bytes, and give noise
        raise InvalidRequestError("The clip is a big-endian wav (RIFX): save it as a plain wav.")
    options = _LOCKDOWN
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"free", b"wide"):
        _check_mp4_index(data)
        options = _MP4_LOCKDOWN
    elif data[8:12] == b"WAVE":
        data, options = _with_all_bits_valid(data), _WAV_LOCKDOWN
    try:
        with av.open(io.BytesIO(data), "r", container_options=dict(options), **_TAGS) as container:
            yield from _to_floats(_decode_frames(container))
    except (av.FFmpegError, OverflowError) as error:
        raise InvalidRequestError(_NOT_AUDIO) from error


def _with_all_bits_valid(wav: bytes) -> bytes:
    """FFmpeg takes the valid bits for the width, and so misreads 24 bits that are padded to 32."""
    header = _EXTENSIBLE.search(wav, 0, _HEADER_BYTES)
    if header is None or header[1] == header[2]:
        return wav
    return wav[: header.start(2)] + header[1] + wav[header.end(2) :]


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    if not container.streams.audio:
        raise InvalidRequestError("The clip is not audio: the file has no audio track.")
    stream = container.streams.audio[0]
    if stream.codec_context is None or stream.codec_context.name not in _DECODERS.split():
        raise InvalidRequestError(_NOT_AUDIO)
    bad_packets = 0
    for packet in container.demux(stream):
        stop_if_abandoned()
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > _MAX_BAD_PACKETS:
                raise


def _to_floats(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[Samples, int]]:
    # FFmpeg only converts to interleaved floats: its own downmix is not the plain average.
    # A converter is bound to the first kind of frame that it sees, and joined files mix kinds.
    converters: dict[tuple[str, str, int], av.AudioResampler] = {}
    for frame in frames:
        channels = frame.layout.nb_channels
        if channels > _MAX_CHANNELS:
            raise InvalidRequestError(
                f"The clip has {channels} channels; the maximum is {_MAX_CHANNELS}."
            )
        kind = (frame.format.name, frame.layout.name, frame.sample_rate)
        if kind not in converters:
            converters[kind] = av.AudioResampler(format="flt")
        for floats in converters[kind].resample(frame):
            samples = floats.to_ndarray().astype(np.float32, copy=False)
            yield samples.reshape(-1, channels), frame.sample_rate


def _check_mp4_index(data: bytes) -> None:
    """FFmpeg builds an entry for every packet that the header declares before it decodes any. A few
    bytes can declare enough to take gigabytes, and no FFmpeg option limits that."""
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
