"""What the caller is told of checked speech."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vllm_voxtalker.workers.listener.heard import Fault

if TYPE_CHECKING:
    from vllm_voxtalker.serving.retakes import PieceTakes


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

    def add(self, takes: "PieceTakes", start: float, end: float) -> None:
        assert takes.wording is not None and takes.hearing is not None
        wording, found = takes.wording, takes.hearing.doubts
        doubts = list(dict.fromkeys(Doubt(fault, wording.written_at(at)) for fault, at in found))
        self.pieces += 1
        self.retaken += takes.count > 1
        self.in_doubt += bool(doubts)
        if doubts or takes.count > 1:
            place = round(start, 3), round(end, 3)
            self.passages.append(CheckedPassage(wording.text, *place, takes.count, doubts))
