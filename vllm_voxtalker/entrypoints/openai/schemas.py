"""What clients send. A null is the same as a missing field."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from vllm_voxtalker.audio.formats import (
    MAX_RATE,
    MAX_SPEED,
    MAX_VOLUME,
    MIN_RATE,
    MIN_SPEED,
    TELEPHONE_RATES,
    Format,
    check_format,
)
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.fields import Delay, Name, Note, Seed, Strict
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.serving.request import Caller, SayOptions, Sending
from vllm_voxtalker.settings import MOST_BATCH_ITEMS, Dialect
from vllm_voxtalker.text.pronunciation.normalising import has_normaliser
from vllm_voxtalker.text.reading import Granularity
from vllm_voxtalker.voices.file import names_a_voice

# The format of a request that names none, and the rate of `pcm`.
_DEFAULTS: dict[Dialect, tuple[Format, int]] = {
    "openai": ("mp3", 24_000),
    "vllm-omni": ("wav", 48_000),
}
# Their headers hold the length, so they are sent whole unless a stream is asked for.
_WHOLE_FORMATS = ("wav", "flac")

Guidance = Annotated[float, Field(ge=0, le=limits.MAX_GUIDANCE)]
FlowSteps = Annotated[int, Field(ge=limits.MIN_FLOW_STEPS, le=limits.MAX_FLOW_STEPS)]
Hint = Field(None, description="A hint for other servers' models. It has no effect.")


class VoiceId(Strict):
    id: Name


class Reference(Strict):
    audio_path: str
    text: Note | None = None


class ExtraParams(Strict):
    cfg_value: Guidance | None = None
    inference_timesteps: FlowSteps | None = None
    solver: limits.SolverName | None = None


class NormalizationOptions(Strict):
    """Its other switches are hints, for another server's grammars."""

    model_config = ConfigDict(extra="ignore")

    normalize: bool | None = None


class SpeechOptions(Strict):
    model: Name | None = Field(None, description="A served name, a LoRA's, or one of OpenAI's.")
    voice: Name | VoiceId | None = Field(None, description="A name from GET /v1/audio/voices.")
    instructions: Note | None = Field(None, description="Describes the voice or the delivery.")
    response_format: Format | None = None
    sample_rate: int | None = Field(None, ge=MIN_RATE, le=MAX_RATE)
    speed: float | None = Field(None, ge=MIN_SPEED, le=MAX_SPEED)
    volume_multiplier: float | None = Field(None, ge=0, le=MAX_VOLUME)
    ref_audio: str | None = Field(None, description="A clip to clone: a data, http or file URL.")
    ref_text: Note | None = Field(None, description="What the clip says.")
    clone_mode: CloneMode | None = None
    seed: Seed | None = None
    max_new_tokens: int | None = Field(None, ge=1, lt=2**31, description="In patches of 160 ms.")
    cfg_value: Guidance | None = None
    inference_timesteps: FlowSteps | None = None
    solver: limits.SolverName | None = None
    markup: bool | None = Field(None, description="False reads marks and tags as plain text.")
    lexicon: dict[str, str] | None = Field(None, description="How to spell words for the model.")
    normalize: bool | None = Field(None, description="Spells out numbers, dates, money and units.")
    word_timestamps: bool | None = Field(None, description="Gives the time of each word.")
    verify: bool | None = Field(None, description="Says again a piece whose words come out wrong.")

    # Other servers' spellings of the fields above. Validation moves their values there.
    speaker: Name | VoiceId | None = None
    references: list[Reference] | None = Field(None, max_length=1)
    extra_params: ExtraParams | None = None
    normalization_options: NormalizationOptions | None = None

    x_vector_only_mode: bool | None = Field(None, description="True means clone_mode reference.")

    language: Name | None = Hint
    task_type: Name | None = Hint
    initial_codec_chunk_frames: int | None = Hint
    non_streaming_mode: bool | None = Hint
    backend: Any = Hint
    user: Any = Hint
    lang_code: Any = Hint
    download_format: Any = Hint
    exaggeration: Any = Hint
    cfg_weight: Any = Hint
    temperature: Any = Hint

    return_download_link: bool | None = Field(None, description="True is refused.")
    speaker_embedding: Any = Field(None, description="Refused: VoxCPM2 clones from audio.")

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if self.speaker_embedding is not None:
            raise InvalidRequestError(
                "speaker_embedding can't be used: VoxCPM2 clones from ref_audio.",
                "speaker_embedding",
            )
        if self.return_download_link:
            raise InvalidRequestError(
                "return_download_link can't be used: the audio is only in the reply.",
                "return_download_link",
            )
        if isinstance(self.voice, VoiceId):
            self.voice = self.voice.id
        if (speaker := self.speaker) is not None:
            self._move("speaker", voice=speaker.id if isinstance(speaker, VoiceId) else speaker)
        for reference in self.references or ():
            self._move("references", ref_audio=reference.audio_path, ref_text=reference.text)
        if self.extra_params is not None:
            self._move("extra_params", **dict(self.extra_params))
        if self.normalization_options is not None and has_normaliser():
            self._move("normalization_options", **dict(self.normalization_options))
        return self

    def _move(self, alias: str, **values: Any) -> None:
        for name, value in values.items():
            if value is None:
                continue
            if getattr(self, name) not in (None, value):
                raise InvalidRequestError(f"{name} and {alias} disagree: give one of them.", alias)
            setattr(self, name, value)

    def say_options(self, context: Context, caller: Caller) -> SayOptions:
        guidance = limits.DEFAULT_GUIDANCE if self.cfg_value is None else self.cfg_value
        voice = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        if self.x_vector_only_mode and (self.ref_audio or names_a_voice(voice or "")):
            self._move("x_vector_only_mode", clone_mode="reference")
        return SayOptions(
            model=context.check_model(caller, self.model),
            voice=voice,
            instructions=self.instructions,
            ref_audio=self.ref_audio,
            ref_text=self.ref_text,
            clone_mode=self.clone_mode,
            seed=self.seed,
            markup=self.markup is not False,
            lexicon=self.lexicon,
            normalize=bool(self.normalize),
            word_timestamps=bool(self.word_timestamps),
            verify=bool(self.verify),
            args=SpeechArgs(guidance, self.inference_timesteps, self.max_new_tokens, self.solver),
        )

    def output(self, context: Context, defaults: tuple[Format, int] | None = None) -> Output:
        source_rate = context.pipeline.engine.rate
        default_format, pcm_rate = defaults or _DEFAULTS[context.pipeline.settings.dialect]
        format = self.response_format or default_format
        rates = {"pcm": pcm_rate, "f32": pcm_rate, **TELEPHONE_RATES}
        rate = self.sample_rate or rates.get(format, source_rate)
        check_format(format, rate)
        volume = 1 if self.volume_multiplier is None else self.volume_multiplier
        return Output(format, source_rate, rate, self.speed or 1, volume)


class SpeechRequest(SpeechOptions):
    input: str = Field(description="What to say. `(description)text` designs a voice.")
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = Field(None, description="Alone, true means events; false, a whole file.")

    @property
    def has_events(self) -> bool:
        return self.stream_format == "sse" or (self.stream_format is None and bool(self.stream))

    def sending(self, output: Output) -> Sending:
        is_whole = self.stream is False or self.verify or output.format in _WHOLE_FORMATS
        if is_whole and not (self.stream_format or self.stream):
            return Sending.WHOLE
        return Sending.PIECES if self.stream is False else Sending.STREAM


class BatchItem(SpeechOptions):
    input: str
    stream: Literal[False] | None = None


class BatchRequest(SpeechOptions):
    items: list[BatchItem] = Field(min_length=1, max_length=MOST_BATCH_ITEMS, fail_fast=True)
    stream: Literal[False] | None = None

    def with_defaults(self, item: BatchItem) -> BatchItem:
        defaults = {name: getattr(self, name) for name in SpeechOptions.model_fields}
        if (item.voice is not None or item.ref_audio) and (self.ref_audio or self.ref_text):
            # The default clip would win over the item's voice; the transcript is another clip's.
            defaults |= dict.fromkeys(("ref_audio", "ref_text", "clone_mode"))
        return item.model_copy(
            update={name: value for name, value in defaults.items() if getattr(item, name) is None}
        )


class SessionConfig(SpeechOptions):
    type: Literal["session.config"]
    stream_audio: bool = False
    split_granularity: Granularity = "sentence"
    max_buffer_delay_ms: Delay | None = None

    @model_validator(mode="after")
    def _check_delay(self) -> Self:
        if self.max_buffer_delay_ms is not None and self.split_granularity == "none":
            raise InvalidRequestError(
                "max_buffer_delay_ms can't be used with split_granularity 'none', which waits for "
                "input.flush or input.done.",
                "max_buffer_delay_ms",
            )
        return self


class InputText(Strict):
    type: Literal["input.text"]
    text: str
    context_id: Name | None = None


class Command(Strict):
    type: Literal["input.flush", "input.done", "input.cancel"]
    context_id: Name | None = None


class Close(Strict):
    type: Literal["session.close"]


ClientMessage = Annotated[SessionConfig | InputText | Command | Close, Field(discriminator="type")]
