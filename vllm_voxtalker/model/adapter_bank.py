"""Fixed buffers for several LoRA adapters, of which each row of a batch takes one or none.

Every row is multiplied with every adapter, and all but its own are masked out. So the work is the
same whatever the mix, and one CUDA graph serves every mixed batch.

The DiT runs nine times a step, so its matrices also have a copy. One adapter at a time is merged
into those, and a batch whose rows all take that one runs no more kernels than the base model.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vllm_voxtalker.kernels.matrix import LowRank, Matrix
from vllm_voxtalker.model.checkpoint import Dense
from vllm_voxtalker.model.lora import IN_EVERY_LAYER, PROJECTIONS, Adapter, AdapterError

TARGETS = (*IN_EVERY_LAYER, *PROJECTIONS)

# An adapter as the bank stores it, on the host: `MatrixAdapters.lay_out`'s tensors for each matrix.
LaidOut = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Fusion:
    """How some of the checkpoint's linear layers, which share an input, become one matrix."""

    outputs: dict[str, int]  # by layer
    inputs: int
    fold_columns: Callable[[Tensor], Tensor] = lambda weight: weight
    join_rows: Callable[[list[Tensor]], Tensor] = torch.cat


class MatrixAdapters:
    """The bank's updates to one matrix."""

    def __init__(self, bank: "AdapterBank", fusion: Fusion, outputs: int, inputs: int) -> None:
        self._bank, self.fusion = bank, fusion
        self._width = math.ceil(len(fusion.outputs) * bank.rank / 8) * 8  # rows of whole 16 bytes
        self._down, self._up = (
            torch.zeros(shape, dtype=bank.dtype, device=bank.device)
            for shape in ((bank.slots * self._width, inputs), (outputs, bank.slots * self._width))
        )
        self._base_and_copy: tuple[Tensor, Tensor] | None = None

    def keep_copy_of(self, weight: Tensor) -> None:
        self._base_and_copy = weight, weight.clone()

    @property
    def has_copy(self) -> bool:
        return self._base_and_copy is not None

    @property
    def chosen(self) -> LowRank | None:
        others = self._bank.others
        return None if others is None else LowRank(self._down, self._up, others)

    def adapted(self, base: Matrix) -> Matrix:
        """With the adapters that the bank was last told to choose."""
        if self._bank.uses_merged and self._base_and_copy:
            return replace(base, weight=self._base_and_copy[1])
        return replace(base, low_rank=self.chosen)

    def merge(self, slot: int) -> None:
        if self._base_and_copy:
            base, copy = self._base_and_copy
            torch.addmm(base, self._up[:, self._part(slot)], self._down[self._part(slot)], out=copy)

    def lay_out(self, adapter: Adapter) -> tuple[Tensor, Tensor]:
        """Each layer has `rank` rows of its own in both halves; those it doesn't use are zero."""
        fusion, rank, device = self.fusion, self._bank.rank, self._down.device
        down = torch.zeros(self._width, fusion.inputs, dtype=torch.float32, device=device)
        ups = [down.new_zeros(outputs, self._width) for outputs in fusion.outputs.values()]
        for part, layer in enumerate(fusion.outputs):
            if update := adapter.get(layer):
                rows = slice(part * rank, part * rank + len(update.down))
                down[rows], ups[part][:, rows] = update.down, update.up
        halves = fusion.fold_columns(down), fusion.join_rows(ups)
        down, up = (half.to(self._down.dtype).contiguous().cpu() for half in halves)
        if not (down.isfinite().all() and up.isfinite().all()):  # it would reach every row
            raise AdapterError(f"The LoRA for {' or '.join(fusion.outputs)} overflows.")
        return down, up

    def write(self, slot: int, down: Tensor, up: Tensor) -> None:
        self._down[self._part(slot)].copy_(down, non_blocking=True)
        self._up[:, self._part(slot)].copy_(up, non_blocking=True)

    def _part(self, slot: int) -> slice:
        return slice((slot - 1) * self._width, slot * self._width)


class AdapterBank:
    """Slots count from 1, and 0 stands for no adapter. A bank with no slots does no work."""

    def __init__(
        self,
        slots: int = 0,
        rank: int = 0,
        targets: Collection[str] = TARGETS,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        self.slots, self.rank, self.dtype, self.device = slots, rank, dtype, device
        self._targets = targets if slots else ()
        self._matrices: list[MatrixAdapters] = []
        self._masks = ~torch.eye(slots + 1, dtype=torch.bool, device=device)[:, 1:]
        self.others: Tensor | None = None  # see `LowRank`
        self.uses_merged, self._merged_slot = False, 0

    def choose(self, slots: Tensor | None) -> None:
        """For the matmuls that follow: their rows fall into equal runs, one for each of these.
        With None, they are the base model's."""
        if self.slots:
            self.others = None if slots is None else self._masks[slots]
            self.uses_merged = False

    @property
    def cases(self) -> tuple[bool, ...]:
        """Whether a batch may take adapters: the values that need a graph each."""
        return (False, True) if self.slots else (False,)

    @property
    def can_merge(self) -> bool:
        return any(matrix.has_copy for matrix in self._matrices)

    def merge(self, slot: int) -> None:
        if slot != self._merged_slot:
            self._merged_slot = slot
            for matrix in self._matrices:
                matrix.merge(slot)

    def choose_merged(self) -> None:
        """For the DiT's matmuls that follow: all rows take the adapter that was merged last."""
        self.others, self.uses_merged = None, True

    def adapters_for(self, fusion: Fusion, weight: Tensor) -> MatrixAdapters | None:
        """None if no adapter may change this matrix."""
        if not any(layer.rpartition(".")[2] in self._targets for layer in fusion.outputs):
            return None
        self._matrices.append(MatrixAdapters(self, fusion, *weight.shape))
        return self._matrices[-1]

    def adapt(self, dense: Dense, gain: Tensor | float = 1) -> Callable[[Tensor], Tensor]:
        """A projection, into whose columns `gain` has been folded, that adapters may update."""
        outputs, inputs = dense.weight.shape
        fusion = Fusion({dense.name: outputs}, inputs, lambda weight: weight * gain)
        if (adapters := self.adapters_for(fusion, dense.weight)) is None:
            return dense
        return lambda x: chosen.add(dense(x), x) if (chosen := adapters.chosen) else dense(x)

    def lay_out(self, adapter: Adapter) -> LaidOut:
        shapes = {
            layer: (outputs, matrix.fusion.inputs)
            for matrix in self._matrices
            for layer, outputs in matrix.fusion.outputs.items()
        }
        for layer, update in adapter.items():
            if layer not in shapes:
                raise AdapterError(self._why_refused(layer))
            update.check_fits(layer, *shapes[layer])
            if len(update.down) > self.rank:
                raise AdapterError(
                    f"The LoRA has the rank {len(update.down)}: raise --max-lora-rank from "
                    f"{self.rank}."
                )
        return [matrix.lay_out(adapter) for matrix in self._matrices]

    def write(self, slot: int, adapter: LaidOut) -> None:
        if slot == self._merged_slot:
            self._merged_slot = 0
        for matrix, halves in zip(self._matrices, adapter, strict=True):
            matrix.write(slot, *halves)

    def _why_refused(self, layer: str) -> str:
        target = layer.rpartition(".")[2]
        if target in self._targets:
            return f"The LoRA targets {layer}, and the model has no such layer."
        if target in TARGETS:
            return f"The LoRA targets {layer}: add {target} to --lora-target-modules."
        return f"The LoRA targets {layer}, which only the merge_lora setting can change."


NO_ADAPTERS = AdapterBank()
