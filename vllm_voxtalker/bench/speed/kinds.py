"""The kinds of client. This file is quick to import, for the sake of --help."""

from typing import Any, NamedTuple

from vllm_voxtalker.audio.formats import Format


class ClientKind(NamedTuple):
    asks_for: str
    format: Format
    fields: dict[str, Any]


_EVENTS: dict[str, Any] = {"response_format": "pcm", "stream_format": "sse"}
_WORDS = {"word_timestamps": True}
KINDS = {
    "raw": ClientKind("pcm at 48 kHz", "pcm", {"response_format": "pcm", "sample_rate": 48_000}),
    "pcm": ClientKind("pcm at the server's default rate", "pcm", {"response_format": "pcm"}),
    "speed": ClientKind("the same at speed 1.2", "pcm", {"response_format": "pcm", "speed": 1.2}),
    "mp3": ClientKind("no format, like OpenAI's SDK, which means mp3", "mp3", {"voice": "default"}),
    "sse": ClientKind("mp3 in events", "mp3", {"response_format": "mp3", "stream_format": "sse"}),
    "opus": ClientKind("a stream of opus", "opus", {"response_format": "opus"}),
    "aac": ClientKind("a stream of aac", "aac", {"response_format": "aac"}),
    "flac": ClientKind("a whole flac", "flac", {"response_format": "flac"}),
    "wav": ClientKind("a whole wav", "wav", {"response_format": "wav"}),
    "words": ClientKind(
        "pcm in events, with word times", "pcm", _EVENTS | {"word_timestamps": True}
    ),
    "verify": ClientKind("pcm in events, verified", "pcm", _EVENTS | {"verify": True}),
}
DEFAULT_KIND = "raw"
# A call plays pcm, by default at the rate that Pipecat and LiveKit ask for.
CALL_KINDS = [name for name, kind in KINDS.items() if kind.format == "pcm"]
DEFAULT_CALL_KIND, CALL_RATE = "pcm", 24_000
