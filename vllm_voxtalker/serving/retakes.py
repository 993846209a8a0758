"""When a piece is said again, and which of its takes is kept. Servers and `narrate` share this."""

from typing import NamedTuple

from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.model.limits import PATCHES_PER_TOKEN, patch_cap
from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.plan import Take, seed_of
from vllm_voxtalker.workers.listener.heard import Hearing

TAKES = 3  # as in the reference implementation


class _Made(NamedTuple):
    take: Take
    chunks: list[Chunk]
    hearing: Hearing | None


class PieceTakes:
    """Say `take`, have it heard if it `needs_hearing`, and `offer` it, until that returns False.

    Attributes:
        take, chunks, hearing: Those of the take that is kept, once no other is wanted.
        wording: Only a piece that is to be checked has one.
        count: Of the takes that were offered.
    """

    def __init__(self, seed: int, first: Take, wording: Wording | None = None) -> None:
        self._seed, self.wording = seed, wording
        self.take = first
        self.chunks: list[Chunk] = []
        self.hearing: Hearing | None = None
        self.count = 0
        self._heard: list[_Made] = []

    def needs_hearing(self) -> bool:
        """A take that ran away doesn't, unless there will be no other."""
        if self.wording is None:
            return False
        return not has_run_away(self.chunks) or (not self._heard and is_last(self.take))

    def offer(self, hearing: Hearing | None = None) -> bool:
        """Call it when `chunks` are complete. Returns whether `take` is now another one to say."""
        self.count += 1
        if hearing is None:
            is_good = not has_run_away(self.chunks)
        else:
            self._heard.append(_Made(self.take, self.chunks, hearing))
            # The caller's own cap would cut another take as well.
            is_cut = self.chunks[-1].finish_reason == "length"
            is_good = not hearing.doubts or not hearing.is_checked or is_cut
        if is_good or is_last(self.take):
            if self._heard:
                self.take, self.chunks, self.hearing = max(self._heard, key=_merit)
            return False
        number = self.take.number + 1
        seed = seed_of(self._seed, self.take.piece, number)
        self.take, self.chunks = self.take._replace(seed=seed, number=number), []
        return True


def has_run_away(chunks: list[Chunk]) -> bool:
    """The reference implementation's test."""
    return sum(chunk.patches for chunk in chunks) >= PATCHES_PER_TOKEN * chunks[-1].text_tokens


def is_last(take: Take) -> bool:
    return take.number == TAKES - 1


def plausible_patches(text_tokens: int) -> int:
    """The length past which a take may be running away: the cap of a text half as long."""
    return patch_cap((text_tokens + 1) // 2)


def _merit(made: _Made) -> tuple[bool, bool, float]:
    assert made.hearing is not None
    return not has_run_away(made.chunks), not made.hearing.doubts, made.hearing.score
