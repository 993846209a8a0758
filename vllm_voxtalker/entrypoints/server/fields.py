"""What every protocol's JSON has in common: its bounds, and that a null is a missing field."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.session.utterance import MAX_DELAY_MS
from vllm_voxtalker.voices.store import MAX_NOTE_LENGTH

MIN_SEED, MAX_SEED = -(2**63), 2**63 - 1
# Parsing and validating happen on the event loop, and take time for each value.
MAX_JSON_VALUES = 150_000  # more than the largest batch has
MAX_JSON_MARKS = 500_000  # with those in strings
MAX_FIELDS = 100

Name = Annotated[str, Field(max_length=1024)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Delay = Annotated[int, Field(ge=0, le=MAX_DELAY_MS)]
Seed = Annotated[int, Field(ge=MIN_SEED, le=MAX_SEED)]


def check_json_size(text: str | bytes) -> None:
    """Before parsing: a bound on how many values there are."""
    if len(text) <= 2 * MAX_JSON_VALUES:  # any shorter text is quick to parse
        return
    data = text.encode() if isinstance(text, str) else text
    marks = sum(map(data.count, b",[{"))
    if marks > MAX_JSON_MARKS and len(text) > 2 * MAX_JSON_MARKS:
        raise _too_many(MAX_JSON_MARKS)
    if marks > MAX_JSON_VALUES and _has_too_many_values(data):
        raise _too_many(MAX_JSON_VALUES)


def _has_too_many_values(data: bytes) -> bool:
    """A mark is outside any string if an even number of quotes comes before it."""
    if b'\\"' in data:
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(data, np.uint8)
    if np.count_nonzero(is_quote := codes == ord('"')) > 4 * MAX_JSON_VALUES:  # four in a field
        return True
    marks = np.flatnonzero((codes == ord(",")) | (codes == ord("[")) | (codes == ord("{")))
    quotes_before = np.searchsorted(np.flatnonzero(is_quote), marks)
    return int(np.count_nonzero(quotes_before % 2 == 0)) > MAX_JSON_VALUES


def _too_many(most: int) -> InvalidRequestError:
    return InvalidRequestError(f"The JSON has too many values: over {most} commas and brackets.")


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
