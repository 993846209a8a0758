"""Retakes and urgency, on a real engine whose every take runs away.

No test races the client: the margin is set so that one always, or never, has time to wait.
"""

import asyncio
import math

import numpy as np
import pytest
from vllm import AsyncEngineArgs, envs
from vllm.v1.engine.async_llm import AsyncLLM

from tests.audio.clips import tone
from tests.serving.requests import request_for, synthesizer_of
from tests.support.tiny import PATCH, never_stopping
from vllm_voxtalker import Audio
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.prompts import as_model_clip
from vllm_voxtalker.engine.shared.scheduling import Urgency
from vllm_voxtalker.serving import narration as module
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.plan import seed_of
from vllm_voxtalker.serving.request import Sending
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.text.reading import Reader, ReadingOptions

CAP, PLAUSIBLE = 22, 16  # patches, for a piece of two tokens
ONE, TWO = "red red", "red red[pause:0s]two two"
CONTINUING, OPENING, WHOLE_OPENING, BACKGROUND = Urgency


class Watched(SpeechEngine):
    """Notes each take as it begins: its urgency, and how many chunks were made before it."""

    async def speak(self, take_id, prompt, args, seed, urgency, **rest):
        self.asked[seed] = urgency, sum(map(len, self.made.values()))
        async for chunk in super().speak(take_id, prompt, args, seed, urgency, **rest):
            self.made.setdefault(seed, []).append(chunk.audio.samples)
            yield chunk

    def urgencies(self):
        return [urgency for urgency, _ in self.asked.values()]

    def take(self, piece, number):
        return np.concatenate(self.made[seed_of(0, piece, number)])


@pytest.fixture(scope="module")
def loop():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def engine(loop, tmp_path_factory):
    options = AsyncEngineArgs(
        str(never_stopping(tmp_path_factory.mktemp("narration") / "model")),
        dtype="float32",
        max_num_seqs=8,
        kv_cache_memory_bytes=2**28,
        gpu_memory_utilization=0.05,
        additional_config={"voxtalker": {"piece_words": 4}},
    )

    async def start():
        client = AsyncLLM.from_engine_args(options)
        return client, Watched(client)

    envs.disable_envs_cache()
    client, engine = loop.run(start())
    yield engine
    client.shutdown()


@pytest.fixture
def say(loop, engine, monkeypatch):
    def say(text, sending=Sending.STREAM, *, can_wait=True, clips=(), margin=None):
        monkeypatch.setattr(module, "MARGIN_SECONDS", margin or (-1e6 if can_wait else math.inf))
        engine.asked, engine.made = {}, {}
        request = request_for(sending=sending, steps=2)
        narration = Narration(request, SpeakerPrompt(clips).described, synthesizer_of(engine))

        async def listen():
            reader = Reader.of(text, ReadingOptions())
            await narration.prepare(reader, None)
            return [chunk async for chunk in narration.say(reader)]

        chunks = loop.run(listen())
        samples = np.concatenate([chunk.audio.samples for chunk in chunks])
        assert request.finish_reason == chunks[-1].finish_reason == "length"
        speech = sum(len(chunk.audio.samples) for chunk in chunks if chunk.patches)
        assert request.usage.patches * PATCH == speech
        return samples

    return say


def test_a_streamed_opening_is_said_once_and_loses_its_implausible_tail(say, engine):
    samples = say(ONE)
    assert engine.urgencies() == [OPENING]
    assert len(engine.take(0, 0)) == CAP * PATCH
    np.testing.assert_array_equal(samples, engine.take(0, 0)[: PLAUSIBLE * PATCH])


def test_a_later_piece_is_retaken_while_its_client_has_audio(say, engine):
    samples = say(TWO)
    assert engine.urgencies() == [OPENING, *[CONTINUING] * 3]
    np.testing.assert_array_equal(samples[PLAUSIBLE * PATCH :], engine.take(1, 2))


def test_nothing_is_held_from_a_client_whose_buffer_would_empty(say, engine):
    samples = say(TWO, can_wait=False)
    assert engine.urgencies() == [OPENING, CONTINUING]
    before_the_last = [chunk for take in engine.made.values() for chunk in take[:-1]]
    assert len(samples) > sum(map(len, before_the_last))


def test_a_pause_gives_the_client_time_for_retakes(say, engine):
    """The opening's 3.5 s are far short of the margin, so only the pause can leave time."""
    samples = say(f"red red{'[pause:10s]' * 30}two two", margin=100)
    assert engine.urgencies() == [OPENING, *[CONTINUING] * 3]
    np.testing.assert_array_equal(samples[-CAP * PATCH :], engine.take(1, 2))
    assert not samples[-CAP * PATCH - 300 * 48_000 : -CAP * PATCH].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sending", "first", "others"),
    [
        (Sending.PIECES, OPENING, CONTINUING),
        (Sending.WHOLE, WHOLE_OPENING, BACKGROUND),
        (Sending.BATCH, BACKGROUND, BACKGROUND),
    ],
)
def test_the_other_ways_send_each_pieces_last_take(say, engine, sending, first, others):
    samples = say(TWO, sending, can_wait=False)
    assert engine.urgencies() == [first, *[others] * 5]
    np.testing.assert_array_equal(samples, np.concatenate([engine.take(0, 2), engine.take(1, 2)]))


def test_no_later_piece_starts_until_the_opening_has_been_admitted(say, engine):
    say(TWO, can_wait=False, clips=(as_model_clip(Audio(tone(1), 48_000), engine.clip_rate),))
    _, made_before = engine.asked[seed_of(0, 1, 0)]
    assert made_before > 0
