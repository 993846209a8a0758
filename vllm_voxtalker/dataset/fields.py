"""From a row's columns and the defaults to its speech request."""

import hashlib
import json
import math
import re
from collections.abc import Container, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from vllm_voxtalker.dataset import FileFormat
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import check_has_speech

Request = dict[str, Any]

# What R, pandas, spreadsheets and databases write for a missing value.
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", r"\N"}
_ID_LENGTH = 16
_SEED_BITS = 53  # what a JSON reader's double holds

Number = Annotated[
    float, BeforeValidator(lambda x: x.replace(",", ".") if isinstance(x, str) else x)
]
Entries = Annotated[
    dict[str, str | None], BeforeValidator(lambda x: json.loads(x) if isinstance(x, str) else x)
]


class RowFields(BaseModel):
    """Only their types, as a table's cells are text. The speech API checks the values."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    voice: str | None = None
    ref_audio: Path | None = None
    ref_text: str | None = None
    clone_mode: str | None = None
    instructions: str | None = None
    seed: int | None = None
    speed: Number | None = None
    volume_multiplier: Number | None = None
    response_format: FileFormat | None = None
    sample_rate: int | None = None
    max_new_tokens: int | None = None
    cfg_value: Number | None = None
    inference_timesteps: int | None = None
    solver: str | None = None
    markup: bool | None = None
    lexicon: Entries | None = None
    normalize: bool | None = None
    word_timestamps: bool | None = None
    verify: bool | None = None


FIELDS = frozenset(RowFields.model_fields)
COLUMNS = FIELDS | {"id", "text"}


@lru_cache(1024)
def column_name(heading: str) -> str:
    """One of ours however it is typed, as in `Ref Audio`. Any other stays as it is."""
    name = re.sub(r"[\s_-]+", "_", heading.strip().casefold())
    return name if name in COLUMNS else heading


def by_column(cells: Mapping[str, Any]) -> dict[str, Any]:
    """pandas and Arrow fill in nulls for the keys that only other rows have."""
    columns: dict[str, Any] = {}
    for heading, value in cells.items():
        if columns.get(name := column_name(heading)) is None:
            columns[name] = value
        elif value is not None:
            raise InvalidRequestError(f"The column {name} is given twice.")
    return columns


def as_text(value: Any) -> str:
    """pandas turns whole numbers into floats as soon as one is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        raise InvalidRequestError("An id or a text must be one value, not a list or an object.")
    try:
        text = value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        raise InvalidRequestError("An id or a text has bytes that are not UTF-8.") from None
    return str(int(text) if isinstance(text, float) and text.is_integer() else text).strip()


def digest(*inputs: object) -> str:
    return hashlib.blake2b(json.dumps(inputs, sort_keys=True).encode(), digest_size=16).hexdigest()


def id_for(columns: Mapping[str, Any]) -> str:
    """Of a row that has none. Its own fields count, as one text is often said in many voices."""
    own = [
        (name, as_text(value))
        for name in sorted(FIELDS.intersection(columns))
        if not (_is_missing(value := columns[name]) or isinstance(value, list | dict))
    ]
    return digest(as_text(columns.get("text")), *own)[:_ID_LENGTH]


def read_fields(given: Mapping[str, Any], folder: Path) -> Request:
    """The fields that have a value. A clip's path is taken from `folder`."""
    present = {
        name: value.strip() if isinstance(value, str) else value
        for name, value in given.items()
        if not _is_missing(value)
    }
    if not present:
        return {}
    try:
        fields = RowFields.model_validate(present).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        name = problem["loc"][0]
        reason = "There is no such field" if name not in FIELDS else problem["msg"]
        raise InvalidRequestError(f"{name} is {problem['input']!r:.80}. {reason}.") from None
    if clip := fields.get("ref_audio"):
        fields["ref_audio"] = _find_clip(folder, clip)
    if entries := fields.get("lexicon"):  # Arrow gives each row the keys of all the others
        fields["lexicon"] = {phrase: to for phrase, to in entries.items() if to is not None}
    return fields


def request_of(id_: str, columns: Mapping[str, Any], defaults: Request, folder: Path) -> Request:
    """`defaults` are from `read_fields`. Their seed is mixed with the id; a row's own is not."""
    if "text" not in columns:
        raise InvalidRequestError("There is no text column.")
    check_has_speech(text := as_text(columns["text"]), "text")
    if "\x1b" in text:  # cleaning would drop it, and leave its "[1m" to be spoken
        raise InvalidRequestError("text has the control character ESC. Remove its colour codes.")
    own = read_fields({name: columns[name] for name in columns if name in FIELDS}, folder)
    request = {"response_format": "wav", **defaults}
    if "voice" in own or "ref_audio" in own:
        # As in a batch: the default clip would win, and its transcript is not of this speaker.
        of_clip = "clone_mode" if "ref_audio" in defaults else ""
        for name in ("voice", "ref_audio", "ref_text", of_clip):
            request.pop(name, None)
    request["seed"] = int(digest(defaults.get("seed"), id_), 16) % 2**_SEED_BITS
    if "lexicon" in own:
        own["lexicon"] = defaults.get("lexicon", {}) | own["lexicon"]
    return request | own | {"input": text}


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in _MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


@lru_cache(4096)
def _find_clip(folder: Path, clip: Path) -> str:
    """Windows writes backslashes. Reading a pipe or a device would never end."""
    for written in (str(clip), str(clip).replace("\\", "/")):
        try:
            if (path := folder / Path(written).expanduser()).is_file():
                return str(path.resolve())
        except (OSError, RuntimeError) as error:
            raise InvalidRequestError(f"ref_audio can't be read: {error!s:.300}.") from None
    raise InvalidRequestError(f"ref_audio: There is no file {folder / clip!s:.300}.")


def renamed(name: str, columns: Container[str]) -> str:
    """For an input column whose name the output needs. An earlier output has such names too."""
    while name in columns:
        name += "_input"
    return name
