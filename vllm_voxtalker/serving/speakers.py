"""One voice's part in a text. A voice with no clip gets one, its anchor, from its first speech."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.budget import TextBudget
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.text.splitting import split_text

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Engine

ANCHOR_SECONDS = 10
_ANCHOR_WORDS = 25  # about as many as are said in that time
# A title alone is too little to clone from, so an anchor shorter than this takes in the next piece.
_ENOUGH_SECONDS = 1.5


@dataclass(frozen=True)
class Speaker:
    """Until it is settled, its pieces go one at a time, and each is offered to `anchored`.

    Attributes:
        opening_budget: For its first piece.
        budget: For the others. It allows for the longest anchor, so no cut depends on any speech.
    """

    speaker_prompt: SpeakerPrompt
    opening_budget: TextBudget
    budget: TextBudget
    is_settled: bool = True
    anchor_seconds: float = 0
    heard: tuple[Audio, ...] = ()

    @classmethod
    def of(cls, speaker_prompt: SpeakerPrompt, engine: "Engine", cap: int | None) -> "Speaker":
        budget = TextBudget.beside(speaker_prompt, engine, cap)
        if speaker_prompt.clips:
            return cls(speaker_prompt, budget, budget)
        seconds = min(ANCHOR_SECONDS, budget.positions // 3 * engine.config.patch_seconds)
        return cls(speaker_prompt, budget, budget.beside_anchor(seconds), False, seconds)

    def anchored(self, speech: Sequence[Audio]) -> "Speaker":
        """A speaker that clones this speech, unless it is settled or the speech has no voice."""
        if self.is_settled or not speech:
            return self
        heard = (*self.heard, *speech)
        try:
            anchor = anchor_from(heard, self.anchor_seconds)
            clip = as_model_clip(anchor, self.budget.engine.clip_rate)
        except InvalidRequestError:
            return self
        is_enough = sum(part.seconds for part in heard) >= _ENOUGH_SECONDS
        speaker_prompt, kept = (
            replace(self.speaker_prompt, clips=(clip,)),
            () if is_enough else heard,
        )
        return replace(self, speaker_prompt=speaker_prompt, is_settled=is_enough, heard=kept)


def anchor_from(speech: Sequence[Audio], seconds: float = ANCHOR_SECONDS) -> Audio:
    """The start of some speech, as a clip. Raises `InvalidRequestError` if it holds no voice."""
    rate = speech[0].sample_rate
    samples = np.concatenate([part.samples for part in speech])
    return as_clip(Audio(samples[: round(seconds * rate)], rate))


def anchor_text(passages: Iterable[str]) -> str:
    """What an anchor says if it is made apart. A title alone would be too little to clone from."""
    return next(split_text(" ".join(islice(passages, _ANCHOR_WORDS)), _ANCHOR_WORDS))
