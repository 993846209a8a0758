"""From what a client asks for to a narration. HTTP, batches and the WebSocket all start here."""

from vllm_voxtalker.caller import current_caller
from vllm_voxtalker.engine.front.batches import Batches
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.clips.clip_loader import ClipLoader
from vllm_voxtalker.serving.clips.voice_library import VoiceLibrary
from vllm_voxtalker.serving.fingerprints import Fingerprints
from vllm_voxtalker.serving.lexicons import load_lexicon
from vllm_voxtalker.serving.metrics import Meter
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.options import SayOptions, Sending
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, speaker_prompt_for
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.pronunciation.normalising import load_normaliser
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.file import names_a_voice
from vllm_voxtalker.workers.encoders.pool import EncoderPool
from vllm_voxtalker.workers.listener.access import no_listener
from vllm_voxtalker.workers.sizing import pool_size, usable_cores

_INLINE_ENTRIES = 50  # about a millisecond
_LEXICONS = Threads("reading lexicons", 1)
_NORMALISER = Threads("loading the normaliser", 1)


class SpeechService:
    def __init__(self, engine: SpeechEngine) -> None:
        self.engine = engine
        self.settings = engine.settings
        self._lexicon = load_lexicon(self.settings.lexicon)
        self._fingerprints = Fingerprints(engine, self._lexicon)
        self._can_normalize = False
        self.listener = engine.listener
        self.clips = ClipLoader(engine)
        self.voices = VoiceLibrary(engine)
        size = pool_size(usable_cores(), engine.api_workers, engine.replicas)
        self.encoders = EncoderPool(
            self.settings.encoder_processes or size, self.settings.max_wait_seconds
        )
        # The items of all batches together leave half of the engine to live calls.
        self.batches = Batches(max(1, engine.slots // 2))

    async def prepare(
        self, text: str, options: SayOptions, sending: Sending, *, is_counted: bool = True
    ) -> tuple[Narration, Reader]:
        """A narration, and the text for it to say. All that is wrong with either is raised here."""
        engine, sending = self.engine.speaking_as(options.model), sending.given(options)
        meter = Meter(is_streamed=sending is Sending.STREAM) if is_counted else None
        self.check_length(len(text), "input")
        reader = Reader.of(text, await self._reading(options))
        voice = await self._own_voice(options)
        speaker_prompt = speaker_prompt_for(
            voice, options.ref_text, options.clone_mode, options.instructions
        )
        narration = Narration(engine, speaker_prompt.described, options, sending, meter)
        narration.fingerprint = self._fingerprints.of(options.model, voice)
        await narration.prepare(reader, self._find)
        current_caller().characters += len(text)
        return narration, reader

    async def converse(self, options: SayOptions, sending: Sending) -> Conversation:
        engine, sending = self.engine.speaking_as(options.model), sending.given(options)
        reading, voice = await self._reading(options), await self._own_voice(options)
        speaker_prompt = speaker_prompt_for(
            voice, options.ref_text, options.clone_mode, options.instructions
        )
        return Conversation(engine, options, reading, speaker_prompt, sending, self._find)

    async def fingerprint(self, model: str | None, voice: str) -> str:
        """The one that speech with this model and voice would have now."""
        return self._fingerprints.of(model, await self._find(voice))

    def check_length(self, characters: int, param: str) -> None:
        if characters > (most := self.settings.max_text_characters):
            raise InvalidRequestError(
                f"The text is too long: {characters} characters, and the maximum is {most}.", param
            )

    async def _own_voice(self, options: SayOptions) -> LoadedVoice:
        """An inline clip wins over a named voice, which OpenAI's clients must always send."""
        if options.ref_audio:
            return LoadedVoice((await self.clips.load(options.ref_audio),))
        return await self._find(options.voice or "")

    async def _find(self, name: str) -> LoadedVoice:
        return await self.voices.find(name) if names_a_voice(name) else LoadedVoice()

    async def _reading(self, options: SayOptions) -> ReadingOptions:
        if options.verify and self.listener is None:
            raise no_listener("verify")
        lexicon = self._lexicon
        if entries := options.lexicon:
            if len(entries) > _INLINE_ENTRIES:
                own = await _LEXICONS.run(Lexicon, entries, size=len(entries))
            else:
                own = Lexicon(entries)
            lexicon = own.over(lexicon)
        if options.normalize and not self._can_normalize:
            await _NORMALISER.run(load_normaliser)
            self._can_normalize = True
        is_heard = options.word_timestamps or options.verify
        return ReadingOptions(options.markup, lexicon, options.normalize, keep_source=is_heard)
