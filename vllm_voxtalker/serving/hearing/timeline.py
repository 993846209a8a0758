"""From times within a piece to times in the audio as it is delivered. Nothing here waits."""

from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.serving.hearing.wording import TimedWord, Wording
from vllm_voxtalker.workers.listener.estimate import LETTERS_A_SECOND, estimate_times, weigh
from vllm_voxtalker.workers.listener.heard import Hearing, Span


@dataclass(frozen=True)
class Timestamps:
    """One piece's words.

    Attributes:
        run: The place of its run of chunks among the narration's, pauses alone included.
    """

    words: list[TimedWord]
    estimated: bool
    run: int


class Said(NamedTuple):
    """A piece that has been delivered.

    Attributes:
        audio: Before any change of speed.
        is_cut: Its last words may never have been said.
        start: When its speech starts.
        after: Where the piece before it ends in the caller's text.
    """

    wording: Wording
    audio: Audio
    is_cut: bool
    start: float
    speed: float = 1
    after: int = 0
    run: int = 0

    @property
    def end(self) -> float:
        return self.start + self.audio.seconds / self.speed

    def timestamps(self, hearing: Hearing | None) -> Timestamps:
        """With no hearing, they are estimated."""
        times = self._estimated() if hearing is None else self._heard(hearing)
        words = self.wording.timed(times, self.after)
        placed = [_placed(word, self.start, self.speed) for word in words]
        return Timestamps(placed, hearing is None, self.run)

    def _estimated(self) -> list[Span]:
        words = self.wording.spoken
        if self.is_cut:
            room = self.audio.seconds * LETTERS_A_SECOND
            words = words[: 1 + sum(letters < room for letters in accumulate(map(weigh, words)))]
        return estimate_times(self.audio, words)

    def _heard(self, hearing: Hearing) -> list[Span]:
        if not self.is_cut:
            return hearing.times
        # A checked take may have been cut after it was heard.
        seconds = self.audio.seconds
        said = min((at for fault, at in hearing.doubts if fault == "missing"), default=None)
        times = takewhile(lambda span: span.start < seconds, hearing.times[:said])
        return [Span(start, min(end, seconds)) for start, end in times]


def _placed(word: TimedWord, start: float, speed: float) -> TimedWord:
    return TimedWord(word.word, *(round(start + at / speed, 3) for at in (word.start, word.end)))
