"""From the voice options to the fields of a speech request."""

import base64
from argparse import Namespace
from pathlib import Path
from typing import Any

from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS

_SAME_NAME = (
    *("voice", "instructions", "ref_text", "clone_mode"),
    *("seed", "cfg_value", "inference_timesteps", "solver", "max_new_tokens"),
)


def speech_fields(args: Namespace) -> dict[str, Any]:
    fields = {name: value for name in _SAME_NAME if (value := vars(args)[name]) is not None}
    if args.ref_audio:
        fields["ref_audio"] = data_url(read_clip(args.ref_audio)[0])
    return fields


def read_clip(file: Path, max_seconds: float = MAX_CLIP_SECONDS) -> tuple[bytes, Audio]:
    """Decoded here, so that a bad clip is refused by name and before an engine is started."""
    data = file.read_bytes()
    try:
        return data, decode_clip(data, min_seconds=MIN_CLIP_SECONDS, max_seconds=max_seconds)
    except InvalidRequestError as error:
        raise CommandError(f"{file}: {error}") from error


def data_url(clip: bytes) -> str:
    return f"data:;base64,{base64.b64encode(clip).decode()}"
