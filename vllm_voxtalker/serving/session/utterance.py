"""Text that is still being written, and how long any of it waits for more."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import regex

from vllm_voxtalker.serving.narration import FindVoice, Narration
from vllm_voxtalker.serving.plan import Cue
from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.reading import Granularity, Haste, Reader, ReadingOptions
from vllm_voxtalker.text.splitting import ends_in_stop

# For a sentence that is too short to say well, or whose stop has nothing after it yet.
SENTENCE_WAIT_SECONDS = 0.2
MAX_DELAY_MS = 5000

_STOP = regex.compile(r"\p{Sentence_Terminal}")
_WORDS = r"[\p{L}\p{M}\p{N} '’]--[\p{Thai}\p{Lao}]"
# Text in which no cut can fall, but for its length.
_PLAIN = {
    "sentence": regex.compile(rf"[[{_WORDS}],]*", regex.V1),
    "clause": regex.compile(rf"[{_WORDS}]*", regex.V1),
    "none": regex.compile(rf"[[{_WORDS}],]*", regex.V1),
}
# Reading costs by the step more than by the character, so plain text gathers up to this length.
_MOST_UNREAD = 48


@dataclass(frozen=True)
class Buffering:
    """With no `max_delay_ms`, an unfinished sentence waits for its end."""

    granularity: Granularity = "sentence"
    max_delay_ms: int | None = None


class Utterance:
    """One task feeds it fragments, which costs nothing, and another reads them as it speaks.

    Attributes:
        flushes: How many were asked for.
        characters: How many it was fed.
        fed_at: When it last had any text.
    """

    def __init__(self, reading: ReadingOptions, buffering: Buffering) -> None:
        self.reader = Reader(reading, buffering.granularity)
        self.flushes = 0
        self.is_ended = self._is_dropped = False
        self._changed = asyncio.Event()
        self._is_plain = _PLAIN[buffering.granularity].fullmatch
        self._has_waits = buffering.granularity != "none"
        delay = buffering.max_delay_ms
        self._longest_wait = math.inf if delay is None else delay / 1000
        self._short_wait = min(SENTENCE_WAIT_SECONDS, self._longest_wait)
        self.fed_at = time.monotonic()
        # When the waiting text began to wait, and when its latest stop came.
        self._waits_since = self._stop_at = math.inf
        self._needed_at = -math.inf
        self._was_fed_plain = self._is_mid_sentence = False
        self._is_spent = False  # what is left is in an open mark, which only more text can close
        self._unread = self.characters = 0

    @property
    def held(self) -> int:
        """How many characters wait to be said."""
        return 0 if self._is_dropped else self.reader.pending

    def feed(self, fragment: str) -> None:
        if self._is_dropped or not fragment:
            return
        self.characters += len(fragment)
        self.reader.feed(fragment)
        self.fed_at, self._is_spent = time.monotonic(), False
        self._unread += len(fragment)
        self._was_fed_plain = len(fragment) < _MOST_UNREAD and bool(self._is_plain(fragment))
        if not self._was_fed_plain:
            if _STOP.search(fragment):
                self._stop_at = self.fed_at
            # Those who allow no wait send whole sentences, and some with no space between them.
            if not self._longest_wait and ends_in_stop(fragment[-8:]):
                self.reader.separate()
        if not (self._is_mid_sentence and self._was_fed_plain and self._unread < _MOST_UNREAD):
            self._changed.set()

    def flush(self) -> None:
        """Say the text so far, without waiting for more."""
        self.flushes += 1
        if not self._is_dropped:
            self.reader.cut()
        self._changed.set()

    def end(self) -> None:
        self.reader.flush()
        self.is_ended = True
        self._changed.set()

    def needed_at(self, moment: float) -> None:
        """No wait ends before the player needs more speech, as longer pieces are said better."""
        self._needed_at = moment
        if min(self._waits_since + self._longest_wait, self._stop_at) < math.inf:
            self._changed.set()

    async def cues(self, narration: Narration, find: FindVoice) -> AsyncIterator[Cue | None]:
        """All the text at hand is checked before each cue. None stands for a flush."""
        plan, reader = narration.plan, self.reader
        while not plan.has_ended(reader):
            self._changed.clear()
            self._unread = 0
            await narration.prepare(reader, find, is_whole=self.is_ended)
            if cue := plan.next_cue(reader):
                self._waits_since = self._needed_at = math.inf
                yield cue
            elif reader.is_at_cut:
                reader.is_at_cut = False
                yield None
            elif not (plan.has_ended(reader) or self._changed.is_set()):
                await self._wait()

    async def drop_the_rest(self) -> AsyncIterator[None]:
        """What a cap or an error left unsaid is not read. Yields when there may be new flushes."""
        self._is_dropped = True
        while True:
            self._changed.clear()
            is_last = self.is_ended
            yield
            if is_last:
                return
            await self._changed.wait()

    async def _wait(self) -> None:
        """For more text, or else until what there is can wait no longer."""
        unsaid = self.reader.unsaid
        is_waiting = self._has_waits and not self._is_spent and has_speech(unsaid)
        self._waits_since = min(self._waits_since, self.fed_at) if is_waiting else math.inf
        if not (is_waiting and _STOP.search(unsaid)):
            self._stop_at = math.inf
        due = min(self._stop_at + self._short_wait, self._waits_since + self._longest_wait)
        left = max(due, self._needed_at) - time.monotonic()
        if left <= 0:
            self._hurry()
            return
        timer = None
        if left < math.inf:
            timer = asyncio.get_running_loop().call_later(left, self._changed.set)
        self._is_mid_sentence = is_waiting and self._was_fed_plain and bool(self._is_plain(unsaid))
        try:
            await self._changed.wait()
        finally:
            self._is_mid_sentence = False
            if timer:
                timer.cancel()

    def _hurry(self) -> None:
        now = time.monotonic()
        if now < self._waits_since + self._longest_wait:
            self.reader.hurry(Haste.SENTENCES)
        elif now < self.fed_at + self._short_wait:  # its last word may be incomplete
            self.reader.hurry(Haste.WORDS)
            self._waits_since = self.fed_at + self._short_wait - self._longest_wait
        else:
            self.reader.hurry(Haste.ALL)
            self._is_spent = True
        self._stop_at = math.inf
