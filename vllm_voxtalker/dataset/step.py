"""The step of users' own pipelines: a batch of rows in, the same rows with their speech out."""

import json
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from vllm_voxtalker.dataset.engine import RowEngine, Spoken
from vllm_voxtalker.dataset.fields import (
    COLUMNS,
    Request,
    as_text,
    by_column,
    column_name,
    renamed,
    request_of,
)
from vllm_voxtalker.errors import InvalidRequestError

_WORD = pa.struct({"word": pa.string(), "start": pa.float64(), "end": pa.float64()})
_ADDED = {
    "audio": pa.large_binary(),
    "duration": pa.float64(),
    "seed": pa.int64(),
    "finish_reason": pa.string(),
    "words": pa.list_(_WORD),
    "verification": pa.string(),
    "error": pa.string(),
}


class SpeechStep:
    def __init__(self, args: Namespace, defaults: Request, folder: Path) -> None:
        self._defaults, self._folder = defaults, folder
        self._engine = RowEngine(args)

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._engine.close()

    def __call__(self, batch: pa.Table) -> pa.Table:
        ours = batch.select([name for name in batch.column_names if column_name(name) in COLUMNS])
        if "text" not in map(column_name, ours.column_names):
            raise InvalidRequestError(f"There is no text column, only {batch.column_names}.")
        requests, said = {}, {}
        for index, cells in enumerate(ours.to_pylist(maps_as_pydicts="lossy")):
            try:
                columns = by_column(cells)
                id_ = as_text(columns.get("id")) or as_text(columns["text"])
                requests[index] = request_of(id_, columns, self._defaults, self._folder)
            except InvalidRequestError as error:
                said[index] = Spoken(None, {"error": str(error)})
        said.update(self._engine.say(requests))
        results = [{"audio": said[i].audio, **said[i].facts} for i in range(len(batch))]
        for result in results:
            if "verification" in result:
                result["verification"] = json.dumps(result["verification"])
        names = [renamed(n, batch.column_names) if n in _ADDED else n for n in batch.column_names]
        batch = batch.rename_columns(names)
        for name, kind in _ADDED.items():
            batch = batch.append_column(name, pa.array([each.get(name) for each in results], kind))
        return batch
