"""The streaming VAE decoder, with its state in slots.

Nothing in the next step depends on it, so on a GPU it runs on a stream of its own, beside the
next step's LMs.
"""

from contextlib import nullcontext

import numpy as np
import torch

from vllm_voxtalker.engine.runner.graphs import BucketedStep, Ints, bucket_sizes, upload
from vllm_voxtalker.engine.runner.table import PatchTable
from vllm_voxtalker.engine.shared.channel import AudioRows, RecordBuffer
from vllm_voxtalker.model.networks import Networks


class Vocoder:
    def __init__(self, networks: Networks, table: PatchTable, slots: int) -> None:
        self._decoder, self._table = networks.vae_decoder, table
        self.reach = self._decoder.reach
        self._state = self._decoder.new_state(slots + 1)
        self._padding = np.array([slots, 0])
        self._ages = np.zeros(slots, np.int64)
        self._buffer = RecordBuffer(networks.config, slots, networks.device)
        self._jobs = torch.empty(slots, 2, dtype=torch.int64, device=networks.device)  # slot, age
        on_gpu = networks.device.type == "cuda"
        self._stream = torch.cuda.Stream(priority=-1) if on_gpu else None
        self.steps = [BucketedStep(self._decode, bucket_sizes(slots))]
        self.clear()

    def clear(self) -> None:
        upload(np.tile(self._padding, (len(self._jobs), 1)), self._jobs)

    def restart(self, slots: Ints, next_rows: Ints, lead_ins: Ints) -> None:
        """Start streams afresh, and have each hear the `lead_ins` patches before its next row.

        That serves a continued clip, and also rebuilds the state after a preemption. Saving the
        state instead would be wrong: vLLM can drop a step in flight, which the state has heard.
        """
        self._ages[slots] = 0
        for back in range(lead_ins.max(), 0, -1):
            hearing = lead_ins >= back
            self(slots[hearing], next_rows[hearing] - back)

    def __call__(self, slots: Ints, rows: Ints) -> AudioRows:
        """Decode the table's `rows` as the next patch of each slot's stream."""
        (decode,) = self.steps
        count = len(slots)
        jobs = np.tile(self._padding, (decode.padded(count), 1))
        jobs[:count, 0], jobs[:count, 1] = slots, self._ages[slots]
        self._ages[slots] += 1
        # Read on the main stream, where the next step may already give the slot to a new request.
        patches = self._table.rows[upload(rows, self._jobs.new_empty(count))]
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())
            patches.record_stream(self._stream)
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            upload(jobs, self._jobs)
            self._buffer.latents[:count] = patches
            decode(count)
            records = self._buffer.records[:count].clone()
            return AudioRows(records, None if self._stream is None else self._stream.record_event())

    def _decode(self, n: int) -> None:
        slots, ages = self._jobs[:n].T.contiguous()
        patches = self._buffer.latents[:n].contiguous()
        self._buffer.write_samples(self._decoder(patches, self._state, slots, ages))
