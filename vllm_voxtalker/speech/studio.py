"""From what a client asks for to a narration. HTTP, batches and the WebSocket all start here."""

import asyncio
from dataclasses import dataclass

from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.speech.clip_loader import ClipLoader
from vllm_voxtalker.speech.metrics import Meter
from vllm_voxtalker.speech.narration import Narration
from vllm_voxtalker.speech.voice_library import VoiceLibrary
from vllm_voxtalker.speech.voicing import Voicing, read_input
from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.voices.file import DEFAULT_VOICE, fold_name


@dataclass(frozen=True, kw_only=True)
class Direction:
    """How a client wants text said. The names are the API's."""

    model: str | None = None
    voice: str | None = None
    instructions: str | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    clone_mode: CloneMode | None = None
    seed: int | None = None
    args: SpeechArgs


class Studio:
    def __init__(self, engine: SpeechEngine) -> None:
        self.engine = engine
        self.settings = engine.settings
        self.clips = ClipLoader(engine)
        self.voices = VoiceLibrary(engine)
        # The items of all batches together leave half of the engine to live calls.
        self.batch_slots = asyncio.Semaphore(max(1, engine.slots // 2))

    async def prepare(
        self, text: str, direction: Direction, *, retake: bool, is_counted: bool = True
    ) -> tuple[Narration, str]:
        """A narration, and the clean text for it to say."""
        engine = self.engine.speaking_as(direction.model)
        meter = Meter(is_streamed=not retake) if is_counted else None
        self.check_length(len(text), "input")
        description, text = read_input(text)
        voicing = (await self.cast(direction)).described(description)
        args, seed = direction.args, direction.seed
        return Narration(engine, voicing, args, seed, retake=retake, meter=meter), text

    async def cast(self, direction: Direction) -> Voicing:
        """An inline clip wins over a named voice, which OpenAI's clients must always send."""
        mode = direction.clone_mode
        transcript = direction.ref_text if has_speech(direction.ref_text or "") else None
        voicing = Voicing((), transcript, mode)
        if direction.ref_audio:
            voicing = Voicing((await self.clips.load(direction.ref_audio),), transcript, mode)
        elif direction.voice and fold_name(direction.voice) not in ("", DEFAULT_VOICE):
            speaker = await self.voices.find(direction.voice)
            # A built-in voice speaks every language, so it doesn't continue its English clip.
            if speaker.is_builtin and mode is None:
                mode = "reference"
            voicing = Voicing((speaker.clip,), transcript or speaker.transcript, mode)
        return voicing.described(direction.instructions)

    def check_length(self, characters: int, param: str) -> None:
        if characters > (most := self.settings.max_text_characters):
            raise InvalidRequestError(
                f"The text is too long: {characters} characters, and the maximum is {most}.", param
            )
