"""What clients send. A null is the same as a missing field."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from vllm_voxtalker.audio.formats import (
    MAX_RATE,
    MAX_SPEED,
    MIN_RATE,
    MIN_SPEED,
    TELEPHONE_RATES,
    Format,
    check_format,
)
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.settings import MOST_BATCH_ITEMS
from vllm_voxtalker.speech.options import SayOptions
from vllm_voxtalker.text.live_splitting import Granularity
from vllm_voxtalker.voices.store import MAX_NOTE_LENGTH

MIN_SEED, MAX_SEED = -(2**63), 2**63 - 1
# Parsing and validating happen on the event loop, and take time for each value.
MAX_JSON_MARKS = 500_000
MAX_FIELDS = 100

Name = Annotated[str, Field(max_length=1024)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Guidance = Annotated[float, Field(ge=0, le=limits.MAX_GUIDANCE)]
FlowSteps = Annotated[int, Field(ge=limits.MIN_FLOW_STEPS, le=limits.MAX_FLOW_STEPS)]
Ignored = Field(None, description="Accepted for vllm-omni's clients. It has no effect.")


def check_json_size(text: str | bytes) -> None:
    """Before parsing: a bound on how many values there are."""
    if len(text) > 2 * MAX_JSON_MARKS:  # any shorter text is quick to parse
        data = text.encode() if isinstance(text, str) else text
        if sum(map(data.count, b",[{")) > MAX_JSON_MARKS:
            raise InvalidRequestError(
                f"The JSON has too many values: over {MAX_JSON_MARKS} commas and brackets."
            )


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if isinstance(given, dict):
            if len(given) > MAX_FIELDS:
                raise InvalidRequestError(f"An object has too many fields: {len(given)}.")
            return {name: value for name, value in given.items() if value is not None}
        return given


class VoiceId(Strict):
    id: Name


class Reference(Strict):
    audio_path: str
    text: Note | None = None


class ExtraParams(Strict):
    cfg_value: Guidance | None = None
    inference_timesteps: FlowSteps | None = None


class SpeechOptions(Strict):
    model: Name | None = Field(None, description="A served name, a LoRA's, or one of OpenAI's.")
    voice: Name | VoiceId | None = Field(None, description="A name from GET /v1/audio/voices.")
    instructions: Note | None = Field(None, description="Describes the voice or the delivery.")
    response_format: Format | None = None
    sample_rate: int | None = Field(None, ge=MIN_RATE, le=MAX_RATE)
    speed: float | None = Field(None, ge=MIN_SPEED, le=MAX_SPEED)
    ref_audio: str | None = Field(None, description="A clip to clone: a data, http or file URL.")
    ref_text: Note | None = Field(None, description="What the clip says.")
    clone_mode: CloneMode | None = None
    seed: int | None = Field(None, ge=MIN_SEED, le=MAX_SEED)
    max_new_tokens: int | None = Field(None, ge=1, lt=2**31, description="In patches of 160 ms.")
    cfg_value: Guidance | None = None
    inference_timesteps: FlowSteps | None = None

    # vllm-omni's spellings of the fields above. Validation moves their values there.
    speaker: Name | VoiceId | None = None
    references: list[Reference] | None = Field(None, max_length=1)
    extra_params: ExtraParams | None = None

    language: Name | None = Ignored
    task_type: Name | None = Ignored
    x_vector_only_mode: bool | None = Ignored
    initial_codec_chunk_frames: int | None = Ignored
    non_streaming_mode: bool | None = Ignored
    speaker_embedding: Any = Field(None, description="Refused: VoxCPM2 clones from audio.")
    word_timestamps: bool | None = Field(None, description="Refused if true.")

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if self.speaker_embedding is not None:
            raise InvalidRequestError(
                "speaker_embedding can't be used: VoxCPM2 clones from ref_audio.",
                "speaker_embedding",
            )
        if self.word_timestamps:
            raise InvalidRequestError(
                "word_timestamps can't be given: VoxCPM2 has no alignment.", "word_timestamps"
            )
        if isinstance(self.voice, VoiceId):
            self.voice = self.voice.id
        if (speaker := self.speaker) is not None:
            self._move("speaker", voice=speaker.id if isinstance(speaker, VoiceId) else speaker)
        for reference in self.references or ():
            self._move("references", ref_audio=reference.audio_path, ref_text=reference.text)
        if self.extra_params is not None:
            self._move("extra_params", **dict(self.extra_params))
        return self

    def _move(self, alias: str, **values: Any) -> None:
        for name, value in values.items():
            if value is None:
                continue
            if getattr(self, name) not in (None, value):
                raise InvalidRequestError(f"{name} and {alias} disagree: give one of them.", alias)
            setattr(self, name, value)

    def say_options(self) -> SayOptions:
        guidance = limits.DEFAULT_GUIDANCE if self.cfg_value is None else self.cfg_value
        steps = self.inference_timesteps or limits.DEFAULT_FLOW_STEPS
        return SayOptions(
            model=self.model,
            voice=self.voice.id if isinstance(self.voice, VoiceId) else self.voice,
            instructions=self.instructions,
            ref_audio=self.ref_audio,
            ref_text=self.ref_text,
            clone_mode=self.clone_mode,
            seed=self.seed,
            speed=self.speed or 1,
            args=SpeechArgs(guidance, steps, self.max_new_tokens),
        )

    def output(self, source_rate: int, default_format: Format, pcm_rate: int) -> Output:
        format = self.response_format or default_format
        rates = {"pcm": pcm_rate, **TELEPHONE_RATES}
        rate = self.sample_rate or rates.get(format, source_rate)
        check_format(format, rate)
        return Output(format, source_rate, rate, self.speed or 1)


class SpeechRequest(SpeechOptions):
    input: str = Field(description="What to say. `(description)text` designs a voice.")
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = Field(None, description="Alone, true means events; false, a whole file.")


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


class InputText(Strict):
    type: Literal["input.text"]
    text: str


class Command(Strict):
    type: Literal["input.done", "input.cancel", "session.close"]


ClientMessage = Annotated[SessionConfig | InputText | Command, Field(discriminator="type")]
