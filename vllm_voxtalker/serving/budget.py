"""How much text one take can hold beside its clips."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vllm_voxtalker.engine.shared.prompts import read_cloning
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import PATCHES_PER_TOKEN
from vllm_voxtalker.model.prompt import lay_out
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.text.script import Piece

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
