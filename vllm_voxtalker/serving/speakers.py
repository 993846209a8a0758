"""One voice's part in a text: how much of it a take can hold, and the clips that it clones.

A voice with no clip gets one, its anchor, from its first speech.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip, read_cloning
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import PATCHES_PER_TOKEN
from vllm_voxtalker.model.prompt import lay_out
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.text.script import Piece
from vllm_voxtalker.text.splitting import split_text

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Engine

# The model loses its last words when clip and speech together pass this.
_MOST_SECONDS = 30
_WORD_SECONDS = 0.4
# Beside a clip that leaves room for fewer, pieces stay this long: shorter ones are said badly.
_FEWEST_WORDS = 8
_FEWEST_TOKENS = 6
# Enough for any piece of the default size.
_AMPLE_POSITIONS = 2048
# A reference's two marks; and what a transcript, a description and a text can gain by being joined.
_MARKS = _JOINS = 2

ANCHOR_SECONDS = 10
_ANCHOR_WORDS = 25  # about as many as are said in that time
# A title alone is too little to clone from, so an anchor shorter than this takes in the next piece.
_ENOUGH_SECONDS = 1.5


@dataclass(frozen=True)
class TextBudget:
    """A piece fits if the positions hold it and any speech short of a runaway's.

    Attributes:
        words: The most in a piece.
        positions: Of --max-model-len, those that are left for a piece and its speech.
        cap: The request's own limit on patches.
    """

    engine: "Engine"
    words: int
    positions: int
    cap: float

    @classmethod
    def beside(
        cls, speaker_prompt: SpeakerPrompt, engine: "Engine", cap: int | None
    ) -> "TextBudget":
        """Raises `InvalidRequestError` if hardly any text would fit."""
        prompt = speaker_prompt.for_text("")
        cloning = read_cloning(prompt)
        clips = cloning.reference, cloning.continued
        reference, continued = (None if clip is None else len(clip.samples) for clip in clips)
        layout = lay_out([], reference, continued, engine.config.clip_samples_per_patch)
        positions = engine.positions - len(layout.ids)
        if unsaid := cloning.transcript + prompt["prompt"]:
            tokens = _most_tokens(unsaid)
            if positions - tokens < _AMPLE_POSITIONS:
                tokens = engine.count_tokens(unsaid)
            positions -= tokens + _JOINS
        words = engine.settings.piece_words
        if speaker_prompt.clips:
            words = _words_beside(sum(clip.seconds for clip in clips if clip), words)
        budget = cls(engine, words, positions, cap or math.inf)
        if not budget._holds(_FEWEST_TOKENS):
            raise budget._refusal("The clip, its transcript and the description leave too little")
        return budget

    def beside_anchor(self, seconds: float) -> "TextBudget":
        patches = math.ceil(seconds / self.engine.config.patch_seconds)
        words = _words_beside(seconds, self.words)
        return replace(self, words=words, positions=self.positions - patches - _MARKS)

    @property
    def is_tight(self) -> bool:
        return self.positions < _AMPLE_POSITIONS

    def fit(self, piece: Piece, words: int | None = None) -> list[Piece]:
        """The piece, or else its parts. It is tokenised only if its length leaves a doubt."""
        if self._holds(_most_tokens(piece.text)):
            return [piece]
        if self._holds(self.engine.count_tokens(piece.text)):
            return [piece]
        words = (words or self.words) * 3 // 4
        if not words:
            raise self._refusal(f"To say {piece.text[:50]!r}, there is too little")
        return [part for each in piece.split(words) for part in self.fit(each, words)]

    def _holds(self, tokens: int) -> bool:
        return tokens + min(PATCHES_PER_TOKEN * tokens, self.cap) <= self.positions

    def _refusal(self, opening: str) -> InvalidRequestError:
        return InvalidRequestError(
            f"{opening} room for speech in the model's {self.engine.positions} positions. "
            "Use a shorter clip or description, or a greater --max-model-len.",
            "input",
        )


def _words_beside(clip_seconds: float, most: int) -> int:
    words = math.ceil((_MOST_SECONDS - clip_seconds) / _WORD_SECONDS) - 1
    return min(most, max(_FEWEST_WORDS, words))


def _most_tokens(text: str) -> int:
    """A token holds a byte at least, except the one that opens a word."""
    return len(text.encode()) + 1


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
