"""What a recording must be, and what is done to one that a server or a command stores."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from vllm_voxtalker.audio.prepare.activity import clipped_samples, decibels_above_noise, find_speech
from vllm_voxtalker.audio.prepare.editing import bring_to_level, cut_to, trim_silence
from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_model_clip
from vllm_voxtalker.errors import InvalidRequestError, TooLargeError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, MIN_CLIP_SECONDS
from vllm_voxtalker.serving.clips.transcript import settle_transcript
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.file import ClipWarning, Voice, VoiceInfo
from vllm_voxtalker.voices.store import check_info
from vllm_voxtalker.workers.listener.listener import Listener
from vllm_voxtalker.workers.listener.spelling import is_legible

# The model drops words once clip and speech together pass 30 s.
_GOOD_SECONDS, _STRETCH_SECONDS = 20, 15
# With no listener, a cut costs the transcript. Up to this length, that is the greater loss.
_BEARABLE_SECONDS = 25
_CLEAN_DECIBELS = 22
_SHORTEST_WITH_A_LULL = 1.5  # seconds. In less, a weak sound could pass for the noise.
_ONLY_NOISE = ClipWarning("noise", "No speech stands out from the noise in this clip.")
_PREPARERS = Threads("preparing uploads", 1)


@dataclass(frozen=True)
class Upload:
    data: bytes
    mime_type: str | None = None
    prepare: bool = True


class _Clip(NamedTuple):
    audio: Audio
    is_excerpt: bool
    warnings: list[ClipWarning]


async def recorded_voice(
    info: VoiceInfo, upload: Upload, listener: Listener | None, max_bytes: int, clip_rate: int
) -> Voice:
    info = check_info(info)
    if not info.consent.strip():
        raise InvalidRequestError("A recorded voice needs its speaker's consent.", "consent")
    if not is_legible(info.ref_text or ""):
        listener = None  # It would find a mismatch in any clip.
    longest = _BEARABLE_SECONDS if info.ref_text and listener is None else _GOOD_SECONDS
    try:
        audio, is_excerpt, warnings = await _PREPARERS.run(
            _clip_of, upload, longest, max_bytes, clip_rate, size=len(upload.data)
        )
    except InvalidRequestError as error:
        error.param = "audio_sample"
        raise
    if _ONLY_NOISE in warnings and not info.ref_text:
        listener = None  # It would invent words.
    transcript = await settle_transcript(info.ref_text, audio, is_excerpt, listener)
    info = replace(
        info,
        file_size=len(upload.data),
        mime_type=(upload.mime_type or "application/octet-stream")[:255],
        ref_text=transcript.text,
        ref_text_guessed=transcript.is_guess,
        warnings=(*warnings, *transcript.warnings),
    )
    return Voice(info, audio)


def longest_upload(prepare: bool) -> float:
    return MAX_RECORDING_SECONDS if prepare else MAX_CLIP_SECONDS


def _clip_of(upload: Upload, longest: float, max_bytes: int, clip_rate: int) -> _Clip:
    whole = decode_recording(upload.data, max_bytes, longest_upload(upload.prepare))
    if upload.prepare:
        whole = trim_silence(whole)
    is_excerpt = upload.prepare and whole.seconds > longest
    audio = cut_to(whole, _STRETCH_SECONDS) if is_excerpt else whole
    warnings = _flaws_of(audio)  # before levelling, whose limiter could pass for clipping
    if whole.seconds > _GOOD_SECONDS:
        advice = (
            f"Only its best {audio.seconds:.1f} s were kept."
            if is_excerpt
            else "The model may drop words after so long a clip."
        )
        message = f"The recording is too long: {whole.seconds:.0f} s, and 5 to 15 s is best."
        warnings.append(ClipWarning("too_long", f"{message} {advice}"))
    if upload.prepare:
        audio = bring_to_level(audio)
    as_model_clip(audio, clip_rate)  # for its checks
    return _Clip(audio, is_excerpt, warnings)


def _flaws_of(audio: Audio) -> list[ClipWarning]:
    activity = find_speech(audio)
    if not activity.is_speech.any():
        return [_ONLY_NOISE]
    warnings = []
    if share := clipped_samples(audio).mean():
        message = f"Clipping distorts {share:.1%} of the samples. Record at a lower level."
        warnings.append(ClipWarning("clipping", message))
    decibels = decibels_above_noise(activity)
    if decibels < _CLEAN_DECIBELS and audio.seconds >= _SHORTEST_WITH_A_LULL:
        message = f"The speech is only {decibels:.0f} dB above the noise, which a clone may copy."
        warnings.append(ClipWarning("noise", message))
    return warnings


def decode_recording(data: bytes, max_bytes: int, max_seconds: float = MAX_CLIP_SECONDS) -> Audio:
    if len(data) > max_bytes:
        raise TooLargeError(f"The clip is too large: the maximum is {max_bytes} bytes.")
    return decode_clip(data, min_seconds=MIN_CLIP_SECONDS, max_seconds=max_seconds)
