"""What Cartesia's clients send. Their fields change with each version, so unknown ones pass."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from vllm_voxtalker.audio.formats import (
    MAX_RATE,
    MAX_SPEED,
    MIN_RATE,
    MIN_SPEED,
    Format,
    check_format,
)
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.server.fields import Delay, Name, Seed, Strict
from vllm_voxtalker.speech.options import SayOptions

Encoding = Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"]
Pace = Literal["slow", "normal", "fast"]

_FORMATS: dict[Encoding, Format] = {
    "pcm_s16le": "pcm",
    "pcm_f32le": "f32",
    "pcm_mulaw": "mulaw",
    "pcm_alaw": "alaw",
}
_SPEEDS: dict[Pace, float] = {"slow": 0.85, "normal": 1, "fast": 1.2}
_DEFAULT_DELAY_MS = 3000


class Lenient(Strict):
    model_config = ConfigDict(extra="ignore")


class RawFormat(Lenient):
    container: Literal["raw"] = "raw"
    encoding: Encoding = "pcm_s16le"
    sample_rate: int = Field(ge=MIN_RATE, le=MAX_RATE)

    @property
    def format(self) -> Format:
        return _FORMATS[self.encoding]


class FileFormat(RawFormat):
    container: Literal["raw", "wav", "mp3"] = "raw"  # type: ignore[assignment]

    @property
    def format(self) -> Format:
        """Of a wav, that of its samples."""
        return "mp3" if self.container == "mp3" else super().format


class GenerationConfig(Lenient):
    speed: Annotated[float, Field(ge=MIN_SPEED, le=MAX_SPEED)] | None = None


class Manner(Lenient):
    """All but the text. A context keeps that of its first message."""

    model_id: Name | None = Field(None, description="A LoRA's name. Any other has no effect.")
    voice: Name = Field(description='A voice\'s name, alone or as {"id": name}.')
    output_format: RawFormat
    speed: Pace = "normal"
    generation_config: GenerationConfig = GenerationConfig()
    add_timestamps: bool = False
    max_buffer_delay_ms: Delay = _DEFAULT_DELAY_MS
    seed: Seed | None = Field(None, description="Not one of Cartesia's.")

    @field_validator("voice", mode="before")
    @classmethod
    def _name_of(cls, voice: Any) -> Any:
        if not isinstance(voice, dict):
            return voice
        if voice.get("id") is None:
            raise InvalidRequestError("voice needs an id, which is a voice's name.", "voice")
        return voice["id"]

    def say_options(self, engine: SpeechEngine) -> SayOptions:
        return SayOptions(
            model=self.model_id if self.model_id in engine.adapters else None,
            voice=self.voice,
            seed=self.seed,
            speed=self._speed,
            word_timestamps=self.add_timestamps,
            args=SpeechArgs(),
        )

    def output(self, engine: SpeechEngine) -> Output:
        format, rate = self.output_format.format, self.output_format.sample_rate
        check_format(format, rate)
        return Output(format, engine.rate, rate, self._speed)

    @property
    def _speed(self) -> float:
        return self.generation_config.speed or _SPEEDS[self.speed]


class EventsRequest(Manner):
    transcript: str
    context_id: Name | None = None


class BytesRequest(Manner):
    transcript: str
    output_format: FileFormat


class Envelope(Strict):
    """A socket's message, in which the rest is still unchecked, so that a fault has a context."""

    model_config = ConfigDict(extra="allow")

    context_id: Name | None = None


class Input(Lenient):
    transcript: str = ""
    continues: bool = Field(False, alias="continue")
    flush: bool = False
    cancel: bool = False
