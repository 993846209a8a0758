"""From what a client asks for to a narration. HTTP, batches and the WebSocket all start here."""

import asyncio

from vllm_voxtalker.audio.pool.pool import EncoderPool
from vllm_voxtalker.audio.pool.sizing import pool_size, usable_cores
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.speech.casting import Casting, LoadedVoice, cast, read_input
from vllm_voxtalker.speech.clip_loader import ClipLoader
from vllm_voxtalker.speech.metrics import Meter
from vllm_voxtalker.speech.narration import Narration
from vllm_voxtalker.speech.options import SayOptions, Sending
from vllm_voxtalker.speech.voice_library import VoiceLibrary
from vllm_voxtalker.voices.file import names_a_voice


class SpeechService:
    def __init__(self, engine: SpeechEngine) -> None:
        self.engine = engine
        self.settings = engine.settings
        self.clips = ClipLoader(engine)
        self.voices = VoiceLibrary(engine)
        size = pool_size(usable_cores(), engine.api_workers, engine.replicas)
        self.encoders = EncoderPool(
            self.settings.encoder_processes or size, self.settings.max_wait_seconds
        )
        # The items of all batches together leave half of the engine to live calls.
        self.batch_slots = asyncio.Semaphore(max(1, engine.slots // 2))

    async def prepare(
        self, text: str, options: SayOptions, sending: Sending, *, is_counted: bool = True
    ) -> tuple[Narration, str]:
        """A narration, and the clean text for it to say."""
        engine = self.engine.speaking_as(options.model)
        meter = Meter(is_streamed=sending is Sending.STREAM) if is_counted else None
        self.check_length(len(text), "input")
        description, text = read_input(text)
        casting = (await self.cast(options)).described(description)
        return Narration(engine, casting, options, sending, meter), text

    async def cast(self, options: SayOptions) -> Casting:
        """An inline clip wins over a named voice, which OpenAI's clients must always send."""
        voice = LoadedVoice()
        if options.ref_audio:
            voice = LoadedVoice((await self.clips.load(options.ref_audio),))
        elif options.voice and names_a_voice(options.voice):
            voice = await self.voices.find(options.voice)
        return cast(voice, options.ref_text, options.clone_mode, options.instructions)

    def check_length(self, characters: int, param: str) -> None:
        if characters > (most := self.settings.max_text_characters):
            raise InvalidRequestError(
                f"The text is too long: {characters} characters, and the maximum is {most}.", param
            )
