"""What Cartesia's clients send."""

from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import ConfigDict, Field, field_validator, model_validator

from vllm_voxtalker.audio.formats import (
    MAX_RATE,
    MAX_SPEED,
    MAX_VOLUME,
    MIN_RATE,
    MIN_SPEED,
    Format,
    check_format,
    mp3_bit_rates,
)
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.fields import Delay, Name, Seed, Strict
from vllm_voxtalker.errors import InvalidRequestError, NotFoundError
from vllm_voxtalker.serving.request import Caller, SayOptions
from vllm_voxtalker.text.pronunciation.normalising import has_normaliser
from vllm_voxtalker.voices.file import fold_name

Encoding = Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"]
Pace = Literal["slowest", "slow", "normal", "fast", "fastest"]

_FORMATS: dict[Encoding, Format] = {
    "pcm_s16le": "pcm",
    "pcm_f32le": "f32",
    "pcm_mulaw": "mulaw",
    "pcm_alaw": "alaw",
}
_SPEEDS: dict[Pace, float] = dict(zip(get_args(Pace), (0.7, 0.85, 1, 1.2, 1.4), strict=True))
_DEFAULT_DELAY_MS = 3000
_REFUSED = {
    "pronunciation_dict_id": "this server stores no dictionaries. Use its lexicon setting",
    "add_phoneme_timestamps": "only words are timed. Use add_timestamps",
    "save": "the audio is only in the reply",
}


class Lenient(Strict):
    """Clients gain hints with each version, and one that we don't know must not mute an agent."""

    model_config = ConfigDict(extra="ignore")


class RawFormat(Lenient):
    container: Literal["raw"] = "raw"
    encoding: Encoding = "pcm_s16le"
    sample_rate: int = Field(ge=MIN_RATE, le=MAX_RATE)
    bit_rate: int | None = Field(None, description="Of an mp3.")

    @property
    def format(self) -> Format:
        return _FORMATS[self.encoding]

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_format(self.format, self.sample_rate)
        rates, param = mp3_bit_rates(self.sample_rate), "output_format.bit_rate"
        if self.bit_rate is not None and self.format != "mp3":
            raise InvalidRequestError("bit_rate is only for the container mp3.", param)
        if self.bit_rate not in (None, *rates):
            raise InvalidRequestError(
                f"mp3 at {self.sample_rate} Hz has no bit_rate of {self.bit_rate}; "
                f"use one of {', '.join(map(str, rates))}.",
                param,
            )
        return self


class FileFormat(RawFormat):
    container: Literal["raw", "wav", "mp3"] = "raw"  # type: ignore[assignment]

    @property
    def format(self) -> Format:
        """Of a wav, that of its samples."""
        return "mp3" if self.container == "mp3" else super().format


class GenerationConfig(Lenient):
    speed: Annotated[float, Field(ge=MIN_SPEED, le=MAX_SPEED)] | None = None
    volume: float = Field(default=1, ge=0, le=MAX_VOLUME)


class Controls(Lenient):
    """Older clients send these inside the voice."""

    speed: Pace | Annotated[float, Field(ge=-1, le=1)] | None = None


class VoiceReference(Lenient):
    id: Name
    mode: Literal["id"] = "id"
    controls: Controls = Field(Controls(), alias="__experimental_controls")


class Manner(Lenient):
    """All but the text. A context keeps that of its first message, but for speed and volume."""

    model_id: Name | None = Field(None, description="A LoRA's, a served name, or any `sonic`.")
    voice: VoiceReference = Field(description='A voice\'s name, alone or as {"id": name}.')
    output_format: RawFormat
    speed: Pace = "normal"
    generation_config: GenerationConfig = GenerationConfig()
    normalization: Name = Field("off", description="`auto` spells out numbers. A locale is a hint.")
    add_timestamps: bool = False
    use_normalized_timestamps: bool = False
    max_buffer_delay_ms: Delay = _DEFAULT_DELAY_MS
    seed: Seed | None = Field(None, description="Not one of Cartesia's.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_we_lack(cls, given: Any) -> Any:
        for name, reason in _REFUSED.items():
            if isinstance(given, dict) and given.get(name):
                raise InvalidRequestError(f"{name} can't be used: {reason}.", name)
        return given

    @field_validator("voice", mode="before", json_schema_input_type=Name | VoiceReference)
    @classmethod
    def _as_object(cls, voice: Any) -> Any:
        if isinstance(voice, str):
            return {"id": voice}
        if isinstance(voice, dict) and voice.get("id") is None:
            raise InvalidRequestError("voice needs an id, which is a voice's name.", "voice")
        return voice

    @model_validator(mode="after")
    def _check_timestamps(self) -> Self:
        if self.use_normalized_timestamps and self.add_timestamps and self._normalizes:
            raise InvalidRequestError(
                "use_normalized_timestamps can't be used with normalization: times are of the "
                "words that were sent.",
                "use_normalized_timestamps",
            )
        return self

    def say_options(self, context: Context, caller: Caller) -> SayOptions:
        return SayOptions(
            model=self._adapter(context, caller),
            voice=self.voice.id,
            seed=self.seed,
            normalize=self._normalizes,
            word_timestamps=self.add_timestamps,
            args=SpeechArgs(),
        )

    def output(self, engine: SpeechEngine) -> Output:
        wanted, volume = self.output_format, self.generation_config.volume
        rates = engine.rate, wanted.sample_rate
        return Output(wanted.format, *rates, self._speed, volume, wanted.bit_rate)

    def check_same_speaker(self, opening: "Manner", context: Context, caller: Caller) -> None:
        """The SDK fills in a `sonic` model and a format wherever its caller gives none."""
        if fold_name(self.voice.id) != fold_name(opening.voice.id):
            raise InvalidRequestError("voice can't change within a context.", "voice")
        if self._adapter(context, caller) not in (None, opening._adapter(context, caller)):
            raise InvalidRequestError("model_id can't change within a context.", "model_id")

    def _adapter(self, context: Context, caller: Caller) -> str | None:
        try:
            return context.check_model(caller, self.model_id)
        except NotFoundError as error:
            if self.model_id and self.model_id.startswith("sonic"):
                return None
            raise NotFoundError(str(error), "model_id") from None

    @property
    def _normalizes(self) -> bool:
        return self.normalization == "auto" and has_normaliser()

    @property
    def _speed(self) -> float:
        if speed := self.generation_config.speed:
            return speed
        pace = self.speed if self.voice.controls.speed is None else self.voice.controls.speed
        if isinstance(pace, str):
            return _SPEEDS[pace]
        return float(np.interp(pace, (-1, -0.5, 0, 0.5, 1), list(_SPEEDS.values())))


class EventsRequest(Manner):
    transcript: str
    context_id: Name | None = None


class BytesRequest(EventsRequest):
    output_format: FileFormat

    @model_validator(mode="after")
    def _refuse_timestamps(self) -> Self:
        if self.add_timestamps:
            raise InvalidRequestError(
                "Word times come as events: use /tts/sse or the socket.", "add_timestamps"
            )
        return self


class Envelope(Strict):
    """A socket's message, in which the rest is still unchecked, so that a fault has a context."""

    model_config = ConfigDict(extra="allow")

    context_id: Name | None = None


class Input(Strict):
    """The rest of its fields are those of a `Manner`."""

    model_config = ConfigDict(extra="allow")

    transcript: str = ""
    continues: bool = Field(False, alias="continue")
    flush: bool = False
    cancel: bool = False
