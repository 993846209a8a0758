"""What a recording must be, whether a request sends it, or a server or a command stores it."""

from dataclasses import replace

from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_model_clip
from vllm_voxtalker.errors import InvalidRequestError, TooLargeError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS
from vllm_voxtalker.voices.file import Voice, VoiceInfo


def decode_recording(data: bytes, max_bytes: int, clip_rate: int) -> tuple[Audio, Audio]:
    """At its own rate, and as the engine takes it."""
    if len(data) > max_bytes:
        raise TooLargeError(f"The clip is too large: the maximum is {max_bytes} bytes.")
    audio = decode_clip(data, min_seconds=MIN_CLIP_SECONDS, max_seconds=MAX_CLIP_SECONDS)
    return audio, as_model_clip(audio, clip_rate)


def recorded_voice(
    info: VoiceInfo, data: bytes, mime_type: str | None, max_bytes: int, clip_rate: int
) -> Voice:
    if not info.consent.strip():
        raise InvalidRequestError("A recorded voice needs its speaker's consent.", "consent")
    try:
        audio, _ = decode_recording(data, max_bytes, clip_rate)
    except InvalidRequestError as error:
        error.param = "audio_sample"
        raise
    mime_type = (mime_type or "application/octet-stream")[:255]
    return Voice(replace(info, file_size=len(data), mime_type=mime_type), audio)
