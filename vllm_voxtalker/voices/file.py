"""A stored voice, and the bytes of its file. docs/voice-format.md specifies the format."""

import hashlib
import json
import math
import time
import unicodedata
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from vllm_voxtalker.audio.waveform import Audio, Samples

# A voice is written in the earliest version that holds it. Version 2 adds its `model`.
_VERSIONS = "1", "2"
DEFAULT_VOICE = "default"
_FORMAT_NAME = "voxtalker-voice"


class VoiceFileError(RuntimeError):
    """A voice's file is damaged, or was written by a later release."""


@dataclass(frozen=True)
class ClipWarning:
    """Something that may spoil a clone. docs/voices.md lists the codes."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class VoiceInfo:
    """Everything about a voice but its audio. `file_size` and `mime_type` describe the upload."""

    name: str
    consent: str = ""
    created_at: int = field(default_factory=lambda: int(time.time()))
    file_size: int = 0
    mime_type: str = "audio/wav"
    ref_text: str | None = None
    ref_text_guessed: bool = False  # by the listener
    model: str | None = None  # the LoRA that it speaks with
    speaker_description: str | None = None
    warnings: tuple[ClipWarning, ...] = ()
    duration: float = 0  # of the stored audio, which sets it

    @property
    def is_transcript_sure(self) -> bool:
        """Whether a person gave it, and the listener did not hear something else."""
        codes = {warning.code for warning in self.warnings}
        return not (self.ref_text_guessed or codes & {"transcript_mismatch", "no_speech"})


# The keys that every file's `info` has.
_KEYS = "name", "consent", "created_at", "file_size", "mime_type", "ref_text", "speaker_description"

# Before guesses had a key of their own, only this ending of a warning marked one.
_GUESS_STORED = "That was stored in its place."


class Contents(NamedTuple):
    metadata: dict[str, str]
    length: int
    samples: Samples | None


@dataclass(frozen=True, eq=False)
class Voice:
    info: VoiceInfo
    audio: Audio


def fold_name(name: str) -> str:
    """The form in which names are compared: Unicode's canonical caseless match, after trimming."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip()).casefold())


def names_a_voice(name: str) -> bool:
    return fold_name(name) not in ("", DEFAULT_VOICE)


def duration_of(length: int, rate: int) -> float:
    return round(length / rate, 3)


def serialize_voice(voice: Voice) -> bytes:
    info = asdict(voice.info)
    del info["duration"]
    if info.pop("ref_text_guessed"):  # where an earlier release won't speak on from it
        info["ref_text"], info["guessed_text"] = None, info["ref_text"]
    samples = np.ascontiguousarray(voice.audio.samples, "<f4")
    metadata = {
        "format": _FORMAT_NAME,
        "version": "1" if voice.info.model is None else "2",
        "sample_rate": str(voice.audio.sample_rate),
        "audio_sha256": hashlib.sha256(samples.data).hexdigest(),
        "info": json.dumps(info),
    }
    return safetensors.numpy.save({"audio": samples}, metadata)


def digest_of(voice: Voice) -> str:
    """Of all in a voice that can change its speech."""
    info, samples = voice.info, np.ascontiguousarray(voice.audio.samples, "<f4")
    notes = voice.audio.sample_rate, info.ref_text, info.is_transcript_sure, info.model
    return hashlib.sha256(json.dumps(notes).encode() + samples.tobytes()).hexdigest()


def read_voice_info(path: Path) -> VoiceInfo:
    """Read a voice's header only."""
    metadata, length, _ = read_safetensors(path, with_audio=False)
    return _parse_info(path, metadata, length)


def read_voice(path: Path) -> Voice:
    metadata, length, samples = read_safetensors(path, with_audio=True)
    info = _parse_info(path, metadata, length)
    if samples is None or hashlib.sha256(samples.data).hexdigest() != metadata.get("audio_sha256"):
        raise damaged(path, "its audio does not match its checksum")
    return Voice(info, Audio(samples, parse_sample_rate(path, metadata)))


def read_safetensors(path: Path, *, with_audio: bool) -> Contents:
    """The metadata, and the float32 tensor `audio` if it is wanted and there.

    All come from one open of the file, so they agree even if it is replaced meanwhile.
    """
    # safetensors reports every failure to open as "not found", which would hide a voice that is
    # merely unreadable.
    path.open("rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            metadata = file.metadata() or {}
            if "audio" not in names or (audio := file.get_slice("audio")).get_dtype() != "F32":
                return Contents(metadata, 0, None)
            samples = np.array(file.get_tensor("audio")) if with_audio else None
            return Contents(metadata, math.prod(audio.get_shape()), samples)
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error


def parse_sample_rate(path: Path, metadata: dict[str, str]) -> int:
    rate = metadata.get("sample_rate", "")
    if not (rate.isdecimal() and len(rate) < 10 and int(rate) > 0):
        raise damaged(path, "it has no valid sample rate")
    return int(rate)


def damaged(path: Path, reason: str) -> VoiceFileError:
    return VoiceFileError(f"The voice file {path.name} is damaged: {reason}.")


def _parse_info(path: Path, metadata: dict[str, str], length: int) -> VoiceInfo:
    if metadata.get("format") != _FORMAT_NAME:
        raise VoiceFileError(f"{path.name} is not a vllm-voxtalker voice file.")
    version = metadata.get("version")
    if version not in _VERSIONS:
        raise VoiceFileError(
            f"The voice file {path.name} has format version {version}, and this release reads up "
            f"to {_VERSIONS[-1]}. Upgrade vllm-voxtalker to use it."
        )
    try:
        stored = json.loads(metadata["info"])
        # Keys that a later release added are ignored.
        values: dict[str, Any] = {key: stored[key] for key in _KEYS}
        values["model"] = stored.get("model")
        warnings = tuple(
            ClipWarning(str(warning["code"]), str(warning["message"]))
            for warning in stored.get("warnings", ())
        )
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "its metadata is incomplete") from error
    values["ref_text_guessed"] = any(each.message.endswith(_GUESS_STORED) for each in warnings)
    if values["ref_text"] is None and (guess := stored.get("guessed_text")) is not None:
        values |= {"ref_text": guess, "ref_text_guessed": True}
    for key, value in values.items():
        if not isinstance(value, VoiceInfo.__annotations__[key]):
            raise damaged(path, f"its {key} has the wrong type")
    duration = duration_of(length, parse_sample_rate(path, metadata))
    return VoiceInfo(**values, warnings=warnings, duration=duration)
