"""Checked speech: when a piece is said again, which take is kept, and what the caller is told."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.plan import Take, has_run_away, next_take
from vllm_voxtalker.workers.listener.heard import Fault, Hearing

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Chunk
    from vllm_voxtalker.serving.plan import Plan


@dataclass(frozen=True)
class Doubt:
    """Invented speech lies next to `word`. With "unchecked", it is the piece's first."""

    fault: Fault
    word: str


@dataclass(frozen=True)
class CheckedPassage:
    """A piece of the caller's text, with its place in the audio and the kept take's doubts."""

    text: str
    start: float
    end: float
    takes: int
    doubts: list[Doubt]


@dataclass
class Verification:
    """Counts of pieces, and the passages that were retaken or are still in doubt."""

    pieces: int = 0
    retaken: int = 0
    in_doubt: int = 0
    passages: list[CheckedPassage] = field(default_factory=list)

    def add(self, check: "PieceCheck", start: float, end: float) -> None:
        wording, found = check.wording, check.best.hearing.doubts
        doubts = list(dict.fromkeys(Doubt(fault, wording.written_at(at)) for fault, at in found))
        self.pieces += 1
        self.retaken += check.takes > 1
        self.in_doubt += bool(doubts)
        if doubts or check.takes > 1:
            place = round(start, 3), round(end, 3)
            self.passages.append(CheckedPassage(wording.text, *place, check.takes, doubts))


class HeardTake(NamedTuple):
    take: Take
    chunk: "Chunk"
    hearing: Hearing

    @property
    def merit(self) -> tuple[bool, bool, float]:
        is_whole = not has_run_away(self.chunk.patches, self.chunk.text_tokens)
        return is_whole, not self.hearing.doubts, self.hearing.score


class PieceCheck:
    """One piece's takes. Offer each whole take, with a hearing if it `is_worth_hearing`."""

    def __init__(self, plan: "Plan", wording: Wording) -> None:
        self._plan, self.wording = plan, wording
        self._heard: list[HeardTake] = []
        self.takes = 0

    @property
    def best(self) -> HeardTake:
        return max(self._heard, key=lambda heard: heard.merit)

    def is_worth_hearing(self, take: Take, chunk: "Chunk") -> bool:
        """One that ran away is not, unless there will be no other."""
        if not has_run_away(chunk.patches, chunk.text_tokens):
            return True
        return not self._heard and next_take(self._plan.seed, take) is None

    def offer(self, take: Take, chunk: "Chunk", hearing: Hearing | None) -> Take | None:
        """The next take, if there should be one."""
        self.takes += 1
        if hearing is not None:
            self._heard.append(HeardTake(take, chunk, hearing))
            # The caller's own cap would cut another take as well.
            if not hearing.doubts or not hearing.is_checked or chunk.finish_reason == "length":
                return None
        return next_take(self._plan.seed, take)
