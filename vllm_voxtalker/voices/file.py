"""A stored voice, and the bytes of its file. docs/voice-format.md specifies the format."""

import hashlib
import json
import time
import unicodedata
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from vllm_voxtalker.audio.waveform import Audio, Samples

FORMAT_VERSION = 1
DEFAULT_VOICE = "default"
_FORMAT_NAME = "voxtalker-voice"


class VoiceFileError(RuntimeError):
    """A voice's file is damaged, or was written by a later release."""


@dataclass(frozen=True, kw_only=True)
class VoiceInfo:
    """Everything about a voice but its audio. `file_size` and `mime_type` describe the upload."""

    name: str
    consent: str = ""
    created_at: int = field(default_factory=lambda: int(time.time()))
    file_size: int = 0
    mime_type: str = "audio/wav"
    ref_text: str | None = None
    speaker_description: str | None = None


@dataclass(frozen=True, eq=False)
class Voice:
    info: VoiceInfo
    audio: Audio


def fold_name(name: str) -> str:
    """The form in which names are compared: Unicode's canonical caseless match, after trimming."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip()).casefold())


def names_a_voice(name: str) -> bool:
    return fold_name(name) not in ("", DEFAULT_VOICE)


def serialize_voice(voice: Voice) -> bytes:
    samples = np.ascontiguousarray(voice.audio.samples, "<f4")
    metadata = {
        "format": _FORMAT_NAME,
        "version": str(FORMAT_VERSION),
        "sample_rate": str(voice.audio.sample_rate),
        "audio_sha256": hashlib.sha256(samples.data).hexdigest(),
        "info": json.dumps(vars(voice.info)),
    }
    return safetensors.numpy.save({"audio": samples}, metadata)


def read_voice_info(path: Path) -> VoiceInfo:
    """Read a voice's header only."""
    metadata, _ = read_safetensors(path, with_audio=False)
    return _parse_info(path, metadata)


def read_voice(path: Path) -> Voice:
    metadata, samples = read_safetensors(path, with_audio=True)
    info = _parse_info(path, metadata)
    if samples is None or hashlib.sha256(samples.data).hexdigest() != metadata.get("audio_sha256"):
        raise damaged(path, "its audio does not match its checksum")
    return Voice(info, Audio(samples, parse_sample_rate(path, metadata)))


def read_safetensors(path: Path, *, with_audio: bool) -> tuple[dict[str, str], Samples | None]:
    """The metadata, and the float32 tensor `audio` if it is wanted and there.

    Both come from one open of the file, so they agree even if it is replaced meanwhile.
    """
    # safetensors reports every failure to open as "not found", which would hide a voice that is
    # merely unreadable.
    path.open("rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            wanted = with_audio and "audio" in names
            if wanted and file.get_slice("audio").get_dtype() == "F32":
                return file.metadata() or {}, np.array(file.get_tensor("audio"))
            return file.metadata() or {}, None
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error


def parse_sample_rate(path: Path, metadata: dict[str, str]) -> int:
    rate = metadata.get("sample_rate", "")
    if not (rate.isdecimal() and len(rate) < 10 and int(rate) > 0):
        raise damaged(path, "it has no valid sample rate")
    return int(rate)


def damaged(path: Path, reason: str) -> VoiceFileError:
    return VoiceFileError(f"The voice file {path.name} is damaged: {reason}.")


def _parse_info(path: Path, metadata: dict[str, str]) -> VoiceInfo:
    if metadata.get("format") != _FORMAT_NAME:
        raise VoiceFileError(f"{path.name} is not a vllm-voxtalker voice file.")
    version = metadata.get("version")
    if version != str(FORMAT_VERSION):
        raise VoiceFileError(
            f"The voice file {path.name} has format version {version}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade vllm-voxtalker to use it."
        )
    try:
        stored = json.loads(metadata["info"])
        # Keys that a later release added are ignored.
        values: dict[str, Any] = {entry.name: stored[entry.name] for entry in fields(VoiceInfo)}
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "its metadata is incomplete") from error
    for name, kind in VoiceInfo.__annotations__.items():
        if not isinstance(values[name], kind):
            raise damaged(path, f"its {name} has the wrong type")
    return VoiceInfo(**values)
