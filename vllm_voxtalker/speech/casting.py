"""Who speaks and how, and from that each piece's prompt and seed. Every way in shares this."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import regex

from vllm_voxtalker.audio.read.clip import check_clip
from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import ModelClip, write_prompt
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.text.cleaning import (
    BRACKET,
    check_has_speech,
    clean_text,
    has_speech,
    split_description,
    unbracket,
)

TAKES = 3  # as in the reference
# The model loses its last words when clip and speech together pass about 30 s.
ANCHOR_SECONDS = 10

_SPACED = regex.compile(
    r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]", regex.V1
)


@dataclass(frozen=True)
class Casting:
    clips: tuple[Audio, ...] = ()
    transcript: str | None = None
    mode: CloneMode | None = None
    description: str | None = None

    def described(self, description: str | None) -> "Casting":
        """With one more description. The model would read it aloud if it continued a clip."""
        if description is None or not has_speech(description):
            return self
        if self.mode in ("continuation", "both"):
            raise InvalidRequestError(
                f"With clone_mode {self.mode!r} the model would read the description aloud. "
                "Use 'reference', or give no instructions or (description).",
                "clone_mode",
            )
        description = " ".join(BRACKET.sub(" ", clean_text(description)).split())
        joined = ", ".join(filter(None, (self.description, description)))
        mode = "reference" if self.clips else self.mode
        return replace(self, clips=self.clips[:1], mode=mode, description=joined)

    def anchored(self, opening: Sequence[Audio], clip_rate: int) -> "Casting":
        """With the start of an opening piece as its clip; as it was if that holds no voice."""
        rate = opening[0].sample_rate
        samples = np.concatenate([part.samples for part in opening])[: ANCHOR_SECONDS * rate]
        try:
            clip = as_model_clip(Audio(samples, rate), clip_rate)
        except InvalidRequestError:
            return self
        return replace(self, clips=(clip,))

    def prompt(self, piece: str) -> dict[str, Any]:
        text = unbracket(piece)
        if self.description:
            text = f"({self.description}){text}"
        return write_prompt(text, self.clips, lead_in(self.transcript, text), self.mode)


def read_input(text: str) -> tuple[str | None, str]:
    """A user's text, cleaned: its leading description, and what to say."""
    text = clean_text(text)
    check_has_speech(text)
    return split_description(text)


def lead_in(transcript: str | None, text: str) -> str | None:
    """A transcript, cleaned, as it goes before `text`. The model reads the two as one string."""
    if not isinstance(transcript, str):
        return transcript
    clean = clean_text(transcript)
    would_fuse = _SPACED.match(clean[-1:]) and _SPACED.match(text)
    return f"{clean} " if would_fuse or transcript[-1:].isspace() else clean


def as_model_clip(audio: Audio, clip_rate: int) -> Audio:
    """A clip at the encoder's rate, checked as the engine will check it."""
    # Resampling rounds up, which could take a clip of the greatest length past it.
    samples = resample(audio, clip_rate).samples[: int(MAX_CLIP_SECONDS * clip_rate)]
    clip = ModelClip(samples, clip_rate)
    check_clip(clip, min_seconds=MIN_CLIP_SECONDS, max_seconds=MAX_CLIP_SECONDS)
    return clip


def choose_seed(seed: int | None) -> int:
    # 53 bits survive JavaScript's JSON numbers.
    return secrets.randbits(53) if seed is None else seed


def seed_of(seed: int, piece: int, take: int) -> int:
    """The opening piece's first take has the request's own noise."""
    return (seed + (piece << 32) + take) % 2**63
