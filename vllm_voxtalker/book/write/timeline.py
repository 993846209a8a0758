"""Where each passage lies in one audio file, and the segments in which that file is made."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vllm_voxtalker.client.manuscript import Gap, Passage, Text

# A segment ends in the first pause after this long, so that its joins are silent. With no such
# pause, it ends between two passages at twice this. A long silence is cut too, but no speech.
SEGMENT_SECONDS = 30


class SpeechSpan(NamedTuple):
    """A passage's speech, and its place in samples."""

    file: Path
    start: int
    end: int


class Segment(NamedTuple):
    """It runs from `start` to `end`, and its encoder hears from `first` to `last`."""

    clips: list[SpeechSpan]
    first: int
    start: int
    end: int
    last: int
    is_final: bool


class Placed(NamedTuple):
    text: Text
    passage: Passage
    start: float  # in seconds
    end: float
    due: float | None  # a cue's own start
    file: Path  # of its speech


@dataclass(frozen=True)
class Pace:
    rate: int
    speed: float
    pause: float  # between paragraphs, at speed 1
    frame: int  # segments are whole frames
    overlap: int

    def samples(self, gap: Gap) -> int:
        """A stated pause keeps its length at any speed."""
        return round(gap.length(self.pause / self.speed) * self.rate)


class Timeline:
    def __init__(self, pace: Pace) -> None:
        self.placed: list[Placed] = []
        self.length = 0
        self._pace = pace
        self._clips: deque[SpeechSpan] = deque()
        self._cut = 0
        self._text_start = 0
        self._stated = 0  # silence that the texts so far have asked for after the last passage

    def begin_text(self) -> None:
        self._text_start = self.length + self._stated

    def end_text(self, text: Text) -> None:
        self._stated += round(text.closing_seconds * self._pace.rate)

    def place(self, text: Text, passage: Passage, file: Path, seconds: float) -> Iterator[Segment]:
        """Add speech that lasts `seconds` at speed 1. A cue waits for the one before it to end."""
        pace, silent_from, due = self._pace, self.length, None
        if passage.cue:
            due = self._text_start / pace.rate + passage.cue.start
            start = max(silent_from, round(due * pace.rate))
        elif passage.gap.seconds is None and (self._stated or not self.placed):
            start = silent_from + self._stated
        else:
            start = silent_from + self._stated + pace.samples(passage.gap)
        self.length = start + round(seconds / pace.speed * pace.rate)
        self._stated = self._text_start + round(passage.cue.end * pace.rate) if passage.cue else 0
        self._stated = max(0, self._stated - self.length)
        self._clips.append(SpeechSpan(file, start, self.length))
        times = start / pace.rate, self.length / pace.rate
        self.placed.append(Placed(text, passage, *times, due, file))

        yield from self._cut_silence(silent_from, start)
        is_pause = start - silent_from >= 2 * (pace.overlap + pace.frame)
        middle = (silent_from + start) // 2
        is_due = middle - self._cut >= (1 if is_pause else 2) * SEGMENT_SECONDS * pace.rate
        if is_due and middle + pace.overlap < self.length:
            yield self._segment(middle - middle % pace.frame)

    def finish(self) -> Iterator[Segment]:
        silent_from, self.length = self.length, self.length + self._stated
        yield from self._cut_silence(silent_from, self.length)
        yield self._segment(self.length, is_final=True)

    def _cut_silence(self, start: int, end: int) -> Iterator[Segment]:
        step = SEGMENT_SECONDS * self._pace.rate
        for at in range(start + step, end - step, step):
            yield self._segment(at - at % self._pace.frame)

    def _segment(self, end: int, is_final: bool = False) -> Segment:
        start, self._cut = self._cut, end
        first, last = max(0, start - self._pace.overlap), min(self.length, end + self._pace.overlap)
        while self._clips and self._clips[0].end <= first:
            self._clips.popleft()
        clips = [clip for clip in self._clips if clip.start < last]
        return Segment(clips, first, start, end, last, is_final)
