"""What a conversation keeps of its utterances."""

import asyncio
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.audio.clips import tone
from tests.serving.requests import PCM, request_for, synthesizer_of
from vllm_voxtalker import Audio
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.admission import Admission
from vllm_voxtalker.serving.request import Sending
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.turn import Setup, Turn
from vllm_voxtalker.serving.session.utterance import Buffering
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.text.reading import ReadingOptions


class StallingEngine:
    """Makes the start of a take, and no more."""

    config = SimpleNamespace(patch_seconds=0.16, clip_samples_per_patch=2560)
    settings = Settings()
    clip_rate = 16_000
    positions = 8192

    def __init__(self):
        self.has_stalled = asyncio.Event()

    async def speak(self, *take, **rest):
        yield Chunk(Audio(tone(0.48), 48_000), 3, None, text_tokens=10)
        self.has_stalled.set()
        await asyncio.Future()


class FinishingEngine(StallingEngine):
    async def speak(self, *take, **rest):
        yield Chunk(Audio(tone(0.48), 48_000), 3, "stop", text_tokens=10, elapsed=0.1)


class PatchByPatchEngine(StallingEngine):
    async def speak(self, *take, **rest):
        for ending in [None] * 5 + ["stop"]:
            yield Chunk(Audio(tone(0.16), 48_000), 1, ending, text_tokens=10, elapsed=0.1)


async def narrate(conversation, sending=Sending.STREAM):
    utterance = conversation.utterance(Buffering())
    utterance.feed("Red blue.")
    utterance.end()
    return await conversation.narrate(
        request_for(sending=sending), utterance, lambda cue: asyncio.sleep(0)
    )


async def listen(chunks):
    async for _ in chunks:
        pass


def conversation_with(engine):
    pipeline = SimpleNamespace(synthesizer=synthesizer_of(engine))
    return Conversation(pipeline, None, None, ReadingOptions(), SpeakerPrompt())


def test_an_ended_utterance_is_freed_with_no_collection(no_collector):
    async def converse():
        conversation = conversation_with(FinishingEngine())
        narration, chunks = await narrate(conversation)
        await listen(chunks)
        first = weakref.ref(narration)
        narration, chunks = await narrate(conversation)
        return first()

    assert asyncio.run(converse()) is None


def test_a_conversation_that_ends_in_a_barge_in_is_freed_with_no_collection(no_collector):
    async def converse():
        engine = StallingEngine()
        conversation = conversation_with(engine)
        narration, chunks = await narrate(conversation)
        await anext(chunks)
        await engine.has_stalled.wait()
        await chunks.aclose()
        return weakref.ref(conversation), weakref.ref(narration.request)

    assert [each() for each in asyncio.run(converse())] == [None, None]


@pytest.mark.parametrize(("is_unsteady", "patches"), [(False, [1] * 6), (True, [4, 1, 1])])
def test_on_an_unsteady_loop_a_stream_starts_with_half_a_second(monkeypatch, is_unsteady, patches):
    async def converse():
        _, chunks = await narrate(conversation_with(PatchByPatchEngine()))
        return [chunk.patches async for chunk in chunks]

    monkeypatch.setattr(Admission, "is_loop_unsteady", is_unsteady)
    assert asyncio.run(converse()) == patches


@pytest.mark.parametrize(("sending", "clips"), [(Sending.STREAM, 1), (Sending.PIECES, 0)])
def test_a_cancelled_opening_sets_the_voice_only_if_it_was_heard(sending, clips):
    async def converse():
        engine = StallingEngine()
        conversation = conversation_with(engine)
        _, chunks = await narrate(conversation, sending)
        client = asyncio.create_task(listen(chunks))
        await engine.has_stalled.wait()
        client.cancel()
        await asyncio.wait([client])
        narration, _ = await narrate(conversation)
        return narration.plan.speakers[None].speaker_prompt

    assert len(asyncio.run(converse()).clips) == clips


def test_a_turn_that_the_gate_sheds_is_not_read():
    conversation = mock.Mock()
    conversation.pipeline.admission.before_utterance = mock.AsyncMock(
        side_effect=OverloadedError("Full.", "event_loop")
    )
    with pytest.raises(OverloadedError):
        asyncio.run(Turn(None, 0, Setup(conversation, PCM, Buffering()), None, None).say())
    conversation.narrate.assert_not_called()
