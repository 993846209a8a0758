"""The decisions about a text: its pieces, their anchor and seeds, and which are said again.

Nothing here waits or imports vLLM. `Narration` carries a plan out in a server, and `narrate` does
so offline.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import PATCHES_PER_TOKEN, patch_cap
from vllm_voxtalker.speech.casting import Casting
from vllm_voxtalker.text.splitting import split_text

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Engine

TAKES = 3  # as in the reference
# The model loses its last words when clip and speech together pass about 30 s.
ANCHOR_SECONDS = 10
_ANCHOR_WORDS = 25  # about as many as are said in that time


class Take(NamedTuple):
    """One attempt at a piece. The opening piece's first take has the request's own noise."""

    text: str
    prompt: dict[str, Any]
    seed: int
    piece: int
    number: int = 0


class Plan:
    """While `casting` has no clip, pieces go one at a time, and each is offered to `anchor`."""

    def __init__(self, engine: "Engine", casting: Casting, seed: int | None) -> None:
        self._engine = engine
        self._pieces = count()
        self.casting = casting
        # 53 bits survive JavaScript's JSON numbers.
        self.seed = engine.seeds.getrandbits(53) if seed is None else seed

    def cut(self, text: str) -> Iterator[str]:
        return split_text(text, self._engine.settings.piece_words)

    def begin(self, text: str) -> Take:
        """The first take of the next piece."""
        piece = next(self._pieces)
        return Take(text, self.casting.prompt(text), seed_of(self.seed, piece, 0), piece)

    def retake(self, take: Take, patches: int) -> Take | None:
        """The next take, if this one ran away by the reference's test and was not the last."""
        number = take.number + 1
        if number == TAKES or patches < PATCHES_PER_TOKEN * self._engine.text_tokens(take.prompt):
            return None
        return take._replace(seed=seed_of(self.seed, take.piece, number), number=number)

    def plausible_patches(self, take: Take) -> int:
        """The length past which a take may be running away: the cap of a text half as long."""
        return patch_cap((self._engine.text_tokens(take.prompt) + 1) // 2)

    def anchor(self, speech: Sequence[Audio]) -> None:
        """Later pieces clone this speech, unless there is a clip already or it holds no voice."""
        if speech and not self.casting.clips:
            with suppress(InvalidRequestError):
                clip = as_model_clip(anchor_from(speech), self._engine.clip_rate)
                self.casting = replace(self.casting, clips=(clip,))


def anchor_from(speech: Sequence[Audio]) -> Audio:
    """The start of some speech, as a clip. Raises `InvalidRequestError` if it holds no voice."""
    rate = speech[0].sample_rate
    samples = np.concatenate([part.samples for part in speech])
    return as_clip(Audio(samples[: ANCHOR_SECONDS * rate], rate))


def anchor_text(passages: Iterable[str]) -> str:
    """What an anchor says if it is made apart. A title alone would be too little to clone from."""
    return next(split_text(" ".join(islice(passages, _ANCHOR_WORDS)), _ANCHOR_WORDS))


def seed_of(seed: int, piece: int, take: int) -> int:
    return (seed + (piece << 32) + take) % 2**63
