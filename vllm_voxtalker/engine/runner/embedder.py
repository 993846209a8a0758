"""Before the LMs: the local encoder, run on just those tokens of a step that are audio."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from vllm_voxtalker.engine.runner.graphs import BucketedStep, Ints, Mirror, bucket_sizes, upload
from vllm_voxtalker.engine.runner.table import SILENT_ROW, PatchTable
from vllm_voxtalker.model.networks import Networks

# Clips are encoded in runs of at least this many patches, however few slots there are.
SHORTEST_RUN = 128


class Embedder:
    def __init__(self, networks: Networks, table: PatchTable, slots: int, tokens: int) -> None:
        self._networks, self._table = networks, table
        self._run = min(max(slots, SHORTEST_RUN), tokens)
        self._padding = np.array([tokens, SILENT_ROW, 0])
        with torch.device(networks.device):
            hidden = networks.config.scaffold.hidden
            self._audio = torch.zeros(tokens + 1, hidden, dtype=networks.dtype)
            self._is_audio = Mirror(torch.zeros(tokens, dtype=torch.bool))
            self._adapters = Mirror(torch.zeros(tokens, dtype=torch.int64))
            self._jobs = torch.empty(self._run, 3, dtype=torch.int64)  # token, table row, adapter
        self._encodes = {
            adapts: BucketedStep(partial(self._encode, adapts), bucket_sizes(self._run))
            for adapts in networks.bank.cases
        }
        self.steps = list(self._encodes.values())
        self.clear()

    def clear(self) -> None:
        upload(np.tile(self._padding, (self._run, 1)), self._jobs)

    def __call__(self, rows: Ints, adapters: Ints) -> None:
        """Fill `model_inputs`, given each token's row of the table and slot of the bank."""
        encode = self._encodes[bool(adapters.any())]
        is_audio = self._table.is_audio[rows]
        self._is_audio.write(is_audio)
        if self._networks.bank.slots:
            self._adapters.write(adapters)
        tokens = np.flatnonzero(is_audio)
        for start in range(0, len(tokens), self._run):
            run = tokens[start : start + self._run]
            jobs = np.tile(self._padding, (encode.padded(len(run)), 1))
            jobs[: len(run)].T[:] = run, rows[run], adapters[run]
            upload(jobs, self._jobs)
            encode(len(run))

    def model_inputs(self, tokens: int, adapts: bool) -> dict[str, Tensor | None]:
        return {
            "audio": self._audio[:tokens],
            "is_audio": self._is_audio.tensor[:tokens],
            "adapters": self._adapters.tensor[:tokens] if adapts else None,
        }

    def _encode(self, adapts: bool, n: int) -> None:
        token, row, adapter = self._jobs[:n].unbind(1)
        self._networks.bank.choose(adapter if adapts else None)
        patches = self._table.rows[row].view(n, self._networks.config.patch_size, -1)
        self._audio[token] = self._networks.local_encoder(patches)
