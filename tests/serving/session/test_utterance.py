"""When live text is let go. Only plans are made here, so no speech is asked for."""

import asyncio
import math
import random
import re
import time

import pytest

from tests.serving.requests import request_for, synthesizer_of
from tests.serving.session.test_conversation import StallingEngine
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.session import utterance as waits
from vllm_voxtalker.serving.session.utterance import Buffering, Utterance
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece


class Clock:
    """Time that passes only when a test says so, for the utterance and for the loop's timers."""

    def __init__(self, monkeypatch):
        self.now = 1000.0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    async def wait(self, seconds=0.0):
        self.now += seconds
        for _ in range(10):
            await asyncio.sleep(0)


@pytest.fixture
def play(monkeypatch):
    """Feeds each string, and waits each number. Returns what was let go at each step."""
    clock = Clock(monkeypatch)

    async def run(steps, buffering, playing):
        utterance, cut, at_each = Utterance(ReadingOptions(), buffering), [], []
        synthesizer = synthesizer_of(StallingEngine())
        narration = Narration(request_for(), SpeakerPrompt().described, synthesizer)

        async def read():
            async for cue in utterance.cues(narration, None):
                cut.append(cue.piece.text)
                utterance.needed_at(clock.now + playing)

        reading = asyncio.create_task(read())
        for step in steps:
            if isinstance(step, str):
                utterance.feed(step)
            await clock.wait(0 if isinstance(step, str) else step)
            at_each.append("|".join(cut))
            cut.clear()
        assert not reading.done()
        return at_each

    return lambda *steps, playing=0, **buffering: asyncio.run(
        run(steps, Buffering(**buffering), playing)
    )


def test_a_short_opening_waits_200_ms_however_much_follows(play):
    steps = "Sure", ".", 0.1, " Let", 0.09, " me", 0.02, " see", 9
    assert play(*steps) == ["", "", "", "", "", "", "Sure.", "", ""]


def test_a_short_opening_joins_a_sentence_that_comes_in_time(play):
    assert play("Sure.", 0.1, " Let me look. It")[-1] == "Sure. Let me look."


def test_a_later_short_sentence_waits_until_the_listener_needs_it(play):
    steps = "I will look it up. ", "Okay. ", 1.9, 0.2
    assert play(*steps, playing=2) == ["I will look it up.", "", "", "Okay."]


def test_unfinished_text_waits_for_its_delay(play):
    assert play("Let me", 0.3, " see", 0.6, 0.2, max_delay_ms=1000)[-2:] == ["", "Let me see"]


def test_a_delay_cuts_no_word_that_is_still_arriving(play):
    steps = "Let me", 0.9, " che", 0.11, "ck", 0.8, 0.2
    assert play(*steps, max_delay_ms=1000) == ["", "", "", "Let me", "", "", "check"]


def test_with_no_delay_each_text_goes_at_once_and_none_fuse(play):
    steps = "Yes", "Okay.", "It is here."
    assert play(*steps, max_delay_ms=0, playing=5) == ["Yes", "", "Okay. It is here."]


def test_an_open_mark_is_waited_for(play):
    steps = "Red <break", 1, 1, ' time="1s"/> blue'
    assert play(*steps, max_delay_ms=0) == ["Red", "", "", "blue"]


def test_no_wait_ends_with_a_granularity_of_none(play):
    assert not any(play("Sure. ", 9, granularity="none"))


@pytest.mark.parametrize("granularity", ["sentence", "clause"])
@pytest.mark.parametrize("seed", range(10))
def test_letting_plain_words_gather_delays_no_cut(play, monkeypatch, seed, granularity):
    monkeypatch.setattr(waits, "SENTENCE_WAIT_SECONDS", math.inf)
    rng = random.Random(seed)
    joints = [" "] * 4 + [", ", ". ", "? ", ".\n\n", "\n- ", "\n", " **so** ", "。", "... "]
    words = ["red", "Blue", "The", "42", "Dr", "好的", "it's"]
    text = "".join(
        "".join(f"{rng.choice(words)}{rng.choice(joints)}" for _ in range(6)) + "the end! The "
        for _ in range(12)
    )
    fragments = re.findall(r"(?s) ?\w{1,3}|.", text)
    reader, expected = Reader(ReadingOptions(), granularity), []
    for fragment in fragments:
        reader.feed(fragment)
        parts = reader.read(lambda voice: 30)
        expected.append("|".join(part.text for part in parts if isinstance(part, Piece)))
    assert play(*fragments, granularity=granularity) == expected
