"""Which speech sets a conversation's voice when its first utterance is cancelled."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.audio.clips import tone
from vllm_voxtalker import Audio
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.speech.casting import Casting
from vllm_voxtalker.speech.conversation import Conversation
from vllm_voxtalker.speech.options import SayOptions, Sending


class StallingEngine:
    """Makes the start of a take, and no more."""

    config = SimpleNamespace(patch_seconds=0.16)
    settings = Settings()
    clip_rate = 16_000

    def __init__(self):
        self.has_stalled = asyncio.Event()

    def speaking_as(self, model):
        return self

    def text_tokens(self, prompt):
        return 10

    async def speak(self, *take):
        yield Chunk(Audio(tone(0.48), 48_000), 3, None)
        self.has_stalled.set()
        await asyncio.Future()


@pytest.mark.parametrize(("sending", "clips"), [(Sending.STREAM, 1), (Sending.PIECES, 0)])
def test_a_cancelled_opening_sets_the_voice_only_if_it_was_heard(sending, clips):
    async def pieces():
        yield "Red blue."

    async def listen(narration):
        async for _ in narration.read(pieces()):
            pass

    async def converse():
        engine, options = StallingEngine(), SayOptions(seed=0, args=SpeechArgs())
        conversation = Conversation(engine, options, Casting(), sending)
        listener = asyncio.create_task(listen(await conversation.narrate(None)))
        await engine.has_stalled.wait()
        listener.cancel()
        await asyncio.wait([listener])
        return await (await conversation.narrate(None)).anchor()

    assert len(asyncio.run(converse()).clips) == clips
