"""Every running request's patches, by slot and position: its clips', and those it has made.

Decoding, chunked prefill, recomputing after preemption and the next turn of a session all read
their inputs from here in the same way.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from vllm_voxtalker.engine.runner.graphs import Ints

Index = TypeVar("Index", int, Ints)

SILENT_ROW = 0  # stays zero: the "previous patch" after text
SPARE_ROW = 1  # takes what padding rows write


class PatchTable:
    def __init__(
        self, slots: int, positions: int, values: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._stride = positions + 1  # the last position's patch is made, though never read
        self.rows = torch.zeros(2 + slots * self._stride, values, dtype=dtype, device=device)
        # On the host. A row whose flag is false holds another request's leftovers.
        self.is_audio = np.zeros(len(self.rows), bool)

    def row(self, slot: Index, position: Index) -> Index:
        return 2 + slot * self._stride + position

    def span(self, slot: int, start: int = 0, stop: int | None = None) -> slice:
        return slice(self.row(slot, start), self.row(slot, self._stride if stop is None else stop))

    def write(self, slot: int, start: int, patches: Tensor) -> None:
        self.rows[self.span(slot, start, start + len(patches))] = patches
