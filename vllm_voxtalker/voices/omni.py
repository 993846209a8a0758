"""Bringing in the voices of a vllm-omni server."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError
from vllm_voxtalker.voices.access import make_folder
from vllm_voxtalker.voices.file import (
    Voice,
    VoiceFileError,
    VoiceInfo,
    damaged,
    parse_sample_rate,
    read_safetensors,
)
from vllm_voxtalker.voices.store import VoiceStore

_MAX_CHANNELS = 8


def import_omni_voices(
    folder: Path, store: VoiceStore, check_audio: Callable[[Audio], object]
) -> tuple[list[str], list[str]]:
    """Copy the voices that `store` has never had. Returns their names, and the problems."""
    if not folder.is_dir():
        raise InvalidRequestError(f"{folder} is not a folder.")
    imported, problems = [], []
    for path in sorted(folder.glob("*.safetensors")):
        try:
            # Or a voice that was deleted would be back after the next start.
            source = hashlib.sha256(path.read_bytes()).hexdigest()
            if (seen := store.folder / "imported" / source).exists():
                continue
            voice = read_omni_voice(path)
            if store.stamp(voice.info.name) is None:  # other workers may be serving by now
                check_audio(voice.audio)
                imported.append(store.save(voice).info.name)
            make_folder(seen.parent)
            seen.touch(0o660)
        except (VoiceFileError, InvalidRequestError, OSError) as error:
            problems.append(f"{path.name}: {error}")
        except OverloadedError as error:  # each of the rest would wait for the lock as long
            problems.append(f"{path.name} and those after it: {error}")
            break
    return imported, problems


def read_omni_voice(path: Path) -> Voice:
    metadata, _, samples = read_safetensors(path, with_audio=True)
    if samples is None:
        raise VoiceFileError("It holds no float32 audio; a speaker embedding can't be used.")
    if samples.ndim == 2 and 1 <= min(samples.shape) <= _MAX_CHANNELS:
        samples = samples.mean(axis=samples.shape.index(min(samples.shape)))
    if samples.ndim != 1:
        raise damaged(path, f"its audio has the shape {samples.shape}")
    info = VoiceInfo(
        name=metadata.get("name", path.stem),
        consent=metadata.get("consent", ""),
        file_size=path.stat().st_size,
        mime_type=metadata.get("mime_type", "audio/wav"),
        ref_text=metadata.get("ref_text"),
        speaker_description=metadata.get("speaker_description"),
    )
    if "created_at" in metadata:
        try:
            info = replace(info, created_at=int(float(metadata["created_at"])))
        except (ValueError, OverflowError) as error:
            raise damaged(path, "its created_at is not a time") from error
    return Voice(info, Audio(samples, parse_sample_rate(path, metadata)))
