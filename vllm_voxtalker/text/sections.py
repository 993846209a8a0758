"""From prose to pieces and pauses. A section is the text between two pauses or changes of voice."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.cuts.boundaries import Break
from vllm_voxtalker.text.cuts.weighing import WORD, surely_fits, weigh_stretch
from vllm_voxtalker.text.prose import GLUE, Hold, Joint
from vllm_voxtalker.text.script import NOTHING_TO_SAY, Pause, Piece
from vllm_voxtalker.text.splitting import (
    Granularity,
    PieceSize,
    choose_cut,
    choose_hasty_cut,
    choose_live_cut,
    ends_sentence,
    is_tiny,
    may_hold_pause,
)
from vllm_voxtalker.text.tracing import Traced

# The most words in a piece, given the name of its voice.
WordLimit = Callable[[str | None], int]

# What a direction has parted from the words before it.
_STRANDED = re.compile(r"(?:[,.;:!?]+ |[，。、；：！？] ?)*")
_PARTING = (Hold.FIRM, Hold.CUT)


@dataclass(slots=True)
class _Section:
    voice: str | None = None
    pause: Pause | None = None  # before it
    may_join_back: bool = False
    may_start_stranded: bool = False
    text: Traced = field(default_factory=Traced)
    taken: int = 0
    # With no more untaken characters than this, it can't fill a piece.
    short_length: int = 0
    has_speech: bool = False
    is_tiny: bool = True
    is_closed: bool = False

    def extend(self, text: Traced) -> None:
        if self.taken > len(self.text) // 2 and not self.is_tiny:
            self.text, self.taken = self.text[self.taken :], 0
        self.text.extend(text)
        self.has_speech = self.has_speech or has_speech(text.text)
        self.is_tiny = self.is_tiny and (not self.has_speech or is_tiny(self.text.text))

    def separate(self) -> None:
        if self.text and not self.text.text.endswith((" ", GLUE)):
            self.text.extend(Traced.standing_for(" ", self.text.ends[-1], self.text.ends[-1]))


class Sections:
    """Which pauses there are depends on the text alone, and not on when pieces are taken.

    Attributes:
        pending: How many characters have yet to be taken.
        haste: Until the next piece, a break this good is a cut, even if it leaves a tiny piece.
    """

    def __init__(self, granularity: Granularity, has_chapters: bool = False) -> None:
        self._granularity, self._has_chapters = granularity, has_chapters
        self._sections = deque([_Section()])
        self._has_speech = False
        self.pending = 0
        self.haste: Break | None = None

    @property
    def is_finished(self) -> bool:
        return not self._sections

    @property
    def unsaid(self) -> str:
        return "".join(section.text.text[section.taken :] for section in self._sections)

    def add(self, text: Traced) -> None:
        self._sections[-1].extend(text)
        self.pending += len(text)

    def join(self, joint: Joint) -> None:
        last, hold = self._sections[-1], joint.hold
        if hold is Hold.BEFORE_HEADING:
            is_parted = self._has_chapters or last.may_join_back or not last.is_tiny
            hold = Hold.FIRM if is_parted else Hold.LOOSE
        if not last.has_speech:
            self.pending -= len(last.text)
            last.text = Traced()
        elif last.is_tiny and hold is Hold.LOOSE:
            self._separate(last)
            return
        else:
            has_company = hold is Hold.FIRM or (hold is Hold.CUT and len(self._sections) > 1)
            self._close(last, last.is_tiny and last.may_join_back and has_company)
            last = _Section(may_join_back=True, may_start_stranded=hold in _PARTING)
            self._sections.append(last)
        last.voice = joint.voice
        last.may_join_back &= hold is Hold.LOOSE
        if joint.pause and (joint.pause.is_exact or self._has_speech):
            last.pause = _combine(last.pause, joint.pause)

    def end(self, is_blank: bool) -> None:
        self.join(Joint(Hold.FIRM))
        last = self._sections[-1]
        last.is_closed = True
        if not (last.pause and last.pause.is_exact):
            last.pause = None if self._has_speech or is_blank else NOTHING_TO_SAY
        self._drop_finished()

    def take(self, max_words: WordLimit, coming: str, keeping: int = 0) -> Piece | Pause | None:
        """The next part, if `keeping` characters follow it. `coming` has yet to be added."""
        part: Piece | Pause | None = None
        while self._sections and part is None:
            section = self._sections[0]
            is_hurried = self.haste is not None and section.has_speech
            if section.is_tiny and not section.is_closed and not is_hurried:
                break
            if section.pause:
                part, section.pause = section.pause, None
            elif section.taken < len(section.text):
                length = self._choose_length(section, max_words, coming)
                if length is None or self.pending - length < keeping:
                    break
                if section.taken + length == len(section.text) and self._may_be_joined(coming):
                    break
                part = self._take_piece(section, length)
            elif not section.is_closed:
                break
            self._drop_finished()
        return part

    def _may_be_joined(self, coming: str) -> bool:
        """Whether all that follows the first section is a tiny sentence, which may be the last."""
        last = self._sections[-1]
        if len(self._sections) != 2 or self.haste is not None or last.is_closed:
            return False
        return last.is_tiny and last.may_join_back and ends_sentence(last.text.text + coming)

    def _separate(self, section: _Section) -> None:
        self.pending -= len(section.text)
        section.separate()
        self.pending += len(section.text)

    def _close(self, last: _Section, joins_back: bool) -> None:
        self._has_speech = last.is_closed = True
        if joins_back:
            last.pause = None
            if len(self._sections) > 1:
                self._sections.pop()
                self._separate(self._sections[-1])
                self._sections[-1].extend(last.text)

    def _drop_finished(self) -> None:
        while self._sections:
            first = self._sections[0]
            if not first.is_closed or first.pause or first.taken < len(first.text):
                return
            self._sections.popleft()

    def _choose_length(self, section: _Section, max_words: WordLimit, coming: str) -> int | None:
        text, start, granularity = section.text.text, section.taken, self._granularity
        if text.startswith(" ", start):
            return 1
        is_short = not section.is_closed and len(text) - start <= section.short_length
        if is_short and self.haste is None and not may_hold_pause(text[start:], granularity):
            return None
        size = PieceSize(max_words(section.voice))
        if granularity == "none" and section.is_closed and surely_fits(text, start, size.most):
            return len(text) - start
        stretch = weigh_stretch(text, start, size.horizon)
        room = size.horizon - stretch.size[-1]
        section.short_length = len(stretch.text) + room // WORD
        if granularity == "none":
            return choose_cut(stretch, size) if section.is_closed or room < 0 else None
        cut = choose_live_cut(stretch, size, granularity, None if section.is_closed else coming)
        if cut is None and self.haste is not None:
            return choose_hasty_cut(weigh_stretch(text, start, size.most), self.haste)
        return cut

    def _take_piece(self, section: _Section, length: int) -> Piece | None:
        start, text = section.taken, section.text.text
        section.taken, section.short_length = start + length, 0
        self.pending -= length
        self.haste = None
        if section.may_start_stranded:
            section.may_start_stranded = False
            start = _STRANDED.match(text, start).end()  # type: ignore[union-attr]
        spaced = text[start : section.taken].replace(GLUE, " ")
        start += len(spaced) - len(spaced.lstrip())
        if text.startswith(" ", section.taken):
            section.taken += 1
            self.pending -= 1
        if not has_speech(piece := spaced.strip()):
            return None
        return Piece(piece, section.voice, section.text[start : start + len(piece)])


def _combine(first: Pause | None, second: Pause) -> Pause:
    if first and first.is_exact and second.is_exact:
        return Pause(first.seconds + second.seconds, is_exact=True)
    return max(first or second, second, key=lambda pause: (pause.is_exact, pause.seconds))
