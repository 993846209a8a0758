"""What every protocol's JSON has in common: its bounds, and that a null is a missing field."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.session.utterance import MAX_DELAY_MS
from vllm_voxtalker.voices.store import MAX_NOTE_LENGTH

MIN_SEED, MAX_SEED = -(2**63), 2**63 - 1
MAX_FIELDS = 100  # validating happens on the event loop, and takes time for each

Name = Annotated[str, Field(max_length=1024)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Delay = Annotated[int, Field(ge=0, le=MAX_DELAY_MS)]
Seed = Annotated[int, Field(ge=MIN_SEED, le=MAX_SEED)]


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
