"""What a recording must be, whether a request sends it, or a server or a command stores it."""

from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import TooLargeError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS


def decode_recording(data: bytes, max_bytes: int, max_seconds: float = MAX_CLIP_SECONDS) -> Audio:
    if len(data) > max_bytes:
        raise TooLargeError(f"The clip is too large: the maximum is {max_bytes} bytes.")
    return decode_clip(data, min_seconds=MIN_CLIP_SECONDS, max_seconds=max_seconds)
