"""After the LMs: the flow solver and the stop head, for all rows of a step that make a patch."""

from functools import partial
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_voxtalker.engine.runner.graphs import BucketedStep, Ints, Mirror, bucket_sizes, upload
from vllm_voxtalker.engine.runner.table import SILENT_ROW, SPARE_ROW, PatchTable
from vllm_voxtalker.engine.shared.tokens import BROKEN_PATCH
from vllm_voxtalker.kernels.solves import Jobs, begin_solves, end_solves
from vllm_voxtalker.model.flow import dit_calls
from vllm_voxtalker.model.networks import Networks
from vllm_voxtalker.settings import Settings

# What the rows of a solve take: no adapter, all the same one, or each its own.
Adapting = Literal["none", "merged", "mixed"]
# For so few rows a step waits for the host, so the usual solve is one graph.
MOST_WHOLE_ROWS = 4


class Solver:
    """A solve is `begin`, one `advance` for each call of the DiT, and `end`.

    Rows are sorted by how many calls they need, so each call runs on a prefix of them, and a
    request with many flow steps doesn't make the others take more.
    """

    def __init__(
        self, networks: Networks, table: PatchTable, slots: int, settings: Settings
    ) -> None:
        self._networks, self._table = networks, table
        config = networks.config
        self._padding = np.array([slots, SILENT_ROW, SPARE_ROW, 0, 0, 0, 0, 0, 0])
        self._context = networks.dit.new_context(slots)
        with torch.device(networks.device):
            width = 2 * config.scaffold.hidden
            self._lm_outputs = torch.zeros(slots + 1, width, dtype=networks.dtype)
            self._job_inputs = torch.zeros_like(self._lm_outputs)
            self._tokens = torch.zeros(slots + 1, dtype=torch.int64)
            self._jobs = torch.empty(slots, len(Jobs._fields), dtype=torch.int64)
            self._guidance = Mirror(torch.zeros(slots, dtype=torch.float32))
            self._step = torch.zeros(slots, dtype=torch.int64)
            self._x = torch.zeros(slots, config.patch_size, config.feat_dim, dtype=torch.float32)
            self._velocity = torch.zeros_like(self._x)
        sizes = bucket_sizes(slots, per_octave=16)
        ways: list[Adapting] = ["none"]
        if networks.bank.slots:
            ways += ["mixed", "merged"] if networks.bank.can_merge else ["mixed"]
        self._advances = {
            (way, branches): BucketedStep(partial(self._advance, way, branches), sizes)
            for way in ways
            for branches in ((2, 1) if settings.cfg_cutoff_ratio < 1 else (2,))
        }
        self._begins = {
            adapts: BucketedStep(partial(self._begin, adapts), sizes)
            for adapts in networks.bank.cases
        }
        self._ending = BucketedStep(self._end, sizes)
        self._usual_calls = dit_calls(settings.inference_timesteps)
        self._whole = BucketedStep(self._solve, bucket_sizes(min(slots, MOST_WHOLE_ROWS)))
        self.steps = [*self._begins.values(), *self._advances.values(), self._ending, self._whole]
        self.clear()

    def clear(self) -> None:
        upload(np.tile(self._padding, (len(self._jobs), 1)), self._jobs)

    def __call__(
        self,
        lm_outputs: Tensor,
        jobs: Jobs[Ints],
        guidance: NDArray[np.float32],
        calls: Ints,
        guided_calls: Ints,
    ) -> Tensor:
        """Write the jobs' patches to the table. Returns a token for each row of `lm_outputs`,
        which means something only in the rows that had a job."""
        adapts = bool(jobs.adapter.any())
        count, order = len(calls), np.argsort(-calls, kind="stable")
        padded = np.tile(self._padding, (self._ending.padded(count), 1))
        padded[:count] = np.stack(jobs, 1)[order]
        upload(padded, self._jobs)
        self._guidance.write(guidance[order])
        self._lm_outputs[: len(lm_outputs)] = lm_outputs
        is_usual = guided_calls.min() == calls.max() == self._usual_calls
        if is_usual and count <= self._whole.largest and not adapts:
            self._whole(count)
        else:
            self._begins[adapts](count)
            way = self._way_to_adapt(jobs.adapter) if adapts else "none"
            self._advance_all(way, guidance[order], calls[order], guided_calls[order])
            self._ending(count)
        return self._tokens[: len(lm_outputs)].clone()

    def _advance_all(
        self, way: Adapting, guidance: NDArray[np.float32], calls: Ints, guided_calls: Ints
    ) -> None:
        most_guided = int(guided_calls.max())
        cut_off_at = set(guided_calls[guided_calls < calls].tolist())
        for call in range(calls.max()):
            if call in cut_off_at and call < most_guided:  # a guidance of 1 is none
                self._guidance.write(np.where(guided_calls > call, guidance, np.float32(1)))
            self._advances[way, 2 if call < most_guided else 1](int(np.count_nonzero(calls > call)))

    def _way_to_adapt(self, adapters: Ints) -> Adapting:
        if ("merged", 2) not in self._advances or (adapters != adapters[0]).any():
            return "mixed"
        self._networks.bank.merge(int(adapters[0]))
        return "merged"

    def _first_jobs(self, n: int) -> Jobs[Tensor]:
        return Jobs(*self._jobs[:n].unbind(1))

    def _solve(self, n: int) -> None:
        self._begin(False, n)
        for _ in range(self._usual_calls):
            self._advance("none", 2, n)
        self._end(n)

    def _begin(self, adapts: bool, n: int) -> None:
        jobs, inputs = self._first_jobs(n), self._job_inputs[:n]
        previous = begin_solves(
            self._x[:n], self._step[:n], inputs, jobs, self._lm_outputs, self._table.rows
        )
        self._networks.bank.choose(jobs.adapter if adapts else None)
        self._networks.dit.condition(self._context.first(n), inputs, previous)

    def _advance(self, way: Adapting, branches: int, n: int) -> None:
        if way == "merged":
            self._networks.bank.choose_merged()
        else:
            self._networks.bank.choose(self._first_jobs(n).adapter if way == "mixed" else None)
        context, guidance = self._context.first(n, branches), self._guidance.tensor[:n]
        self._networks.dit.advance(
            context, self._x[:n], guidance, self._step[:n], self._velocity[:n]
        )

    def _end(self, n: int) -> None:
        head, jobs = self._networks.stop_head, self._first_jobs(n)
        stop = head.hidden(self._job_inputs[:n]), head.margin
        end_solves(self._x[:n], *stop, jobs, self._table.rows, self._tokens, BROKEN_PATCH)
