"""Who speaks and in which clone mode, and from that each prompt. Every way in shares this."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_model_clip, read_cloning, write_prompt
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.text.cleaning import BRACKET, clean_text, has_speech, unbracket
from vllm_voxtalker.voices.file import Voice, digest_of

_SPACED = regex.compile(
    r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]", regex.V1
)


class LoadedVoice(NamedTuple):
    """A request's own clips, or a stored voice's. With none, the model picks the speaker."""

    clips: tuple[Audio, ...] = ()
    transcript: str | None = None
    is_builtin: bool = False
    is_transcript_sure: bool = True
    adapter: str | None = None
    digest: str | None = None  # of a stored voice

    @classmethod
    def of(cls, voice: Voice, clip_rate: int, is_builtin: bool = False) -> "LoadedVoice":
        clips, info = (as_model_clip(voice.audio, clip_rate),), voice.info
        is_sure = info.is_transcript_sure
        return cls(clips, info.ref_text, is_builtin, is_sure, info.model, digest_of(voice))


@dataclass(frozen=True)
class SpeakerPrompt:
    clips: tuple[Audio, ...] = ()
    transcript: str | None = None
    mode: CloneMode | None = None
    description: str | None = None
    adapter: str | None = None  # the voice's own LoRA, which goes before the request's

    def described(self, description: str | None) -> "SpeakerPrompt":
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
        mode = self.mode or ("reference" if self.clips else None)
        return replace(self, clips=self.clips[:1], mode=mode, description=joined)

    def for_text(self, piece: str) -> dict[str, Any]:
        text = unbracket(piece)
        if self.description:
            text = f"({self.description}){text}"
        return write_prompt(text, self.clips, lead_in(self.transcript, text), self.mode)


def speaker_prompt_for(
    voice: LoadedVoice, ref_text: str | None, clone_mode: CloneMode | None, description: str | None
) -> SpeakerPrompt:
    """The request's own. A mistake in it is reported here, before any text is said."""
    transcript, is_sure = _if_worded(ref_text), True
    if transcript is None:
        transcript, is_sure = _if_worded(voice.transcript), voice.is_transcript_sure
    # After a transcript that is wrong, the model drops words of the text. And a built-in voice
    # speaks every language, so it doesn't continue its English clip.
    if clone_mode is None and (voice.is_builtin or not is_sure):
        clone_mode = "reference"
    speaker_prompt = SpeakerPrompt(voice.clips, transcript, clone_mode, adapter=voice.adapter)
    speaker_prompt = speaker_prompt.described(description)
    read_cloning(speaker_prompt.for_text(""))
    return speaker_prompt


def lead_in(transcript: str | None, text: str) -> str | None:
    """A transcript, cleaned, as it goes before `text`. The model reads the two as one string."""
    if not isinstance(transcript, str):
        return transcript
    clean = clean_text(transcript)
    would_fuse = _SPACED.match(clean[-1:]) and _SPACED.match(text)
    return f"{clean} " if would_fuse or transcript[-1:].isspace() else clean


def _if_worded(transcript: str | None) -> str | None:
    """A value of the wrong type passes, for `read_cloning` to name."""
    return None if isinstance(transcript, str) and not has_speech(transcript) else transcript
