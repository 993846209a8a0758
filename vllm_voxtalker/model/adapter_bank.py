"""Fixed room for several LoRA adapters, of which each row of a batch takes one or none.

Every row is multiplied with every adapter, and all but its own are masked out. So the work is the
same whatever the mix, and one CUDA graph serves them all.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_voxtalker.model.checkpoint import Dense
from vllm_voxtalker.model.lora import IN_EVERY_LAYER, PROJECTIONS, Adapter, AdapterError

TARGETS = (*IN_EVERY_LAYER, *PROJECTIONS)

# An adapter as the bank stores it, on the host: `LowRank.lay_out`'s tensors for each matrix.
LaidOut = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Fusion:
    """How some of the checkpoint's linear layers, which share an input, become one matrix."""

    outputs: dict[str, int]  # by layer
    inputs: int
    fold_columns: Callable[[Tensor], Tensor] = lambda weight: weight
    join_rows: Callable[[list[Tensor]], Tensor] = torch.cat


class LowRank:
    """The bank's updates to one matrix."""

    def __init__(self, bank: "AdapterBank", fusion: Fusion, outputs: int, inputs: int) -> None:
        self._bank, self.fusion = bank, fusion
        self._width = len(fusion.outputs) * bank.rank
        self._down, self._up = (
            torch.zeros(bank.slots, self._width, size, dtype=bank.dtype, device=bank.others.device)
            for size in (inputs, outputs)
        )

    def add(self, y: Tensor, x: Tensor) -> Tensor:
        """Add each row's update for `x` [rows, inputs] to `y` [rows, outputs], in place."""
        others = self._bank.others[:, None, :, None]
        low = x @ self._down.flatten(0, 1).T
        low.view(len(others), -1, self._bank.slots, self._width).masked_fill_(others, 0)
        return y.addmm_(low, self._up.flatten(0, 1))

    def lay_out(self, adapter: Adapter) -> tuple[Tensor, Tensor]:
        """Each layer has `rank` rows of its own in both halves; those it doesn't use are zero."""
        fusion, rank, device = self.fusion, self._bank.rank, self._down.device
        down = torch.zeros(self._width, fusion.inputs, dtype=torch.float32, device=device)
        ups = [down.new_zeros(outputs, self._width) for outputs in fusion.outputs.values()]
        for part, layer in enumerate(fusion.outputs):
            if update := adapter.get(layer):
                rows = slice(part * rank, part * rank + len(update.down))
                down[rows], ups[part][:, rows] = update.down, update.up
        halves = fusion.fold_columns(down), fusion.join_rows(ups).T
        down, up = (half.to(self._down.dtype).contiguous().cpu() for half in halves)
        if not (down.isfinite().all() and up.isfinite().all()):  # it would reach every row
            raise AdapterError(f"The LoRA for {' or '.join(fusion.outputs)} overflows.")
        return down, up

    def write(self, slot: int, down: Tensor, up: Tensor) -> None:
        self._down[slot - 1].copy_(down, non_blocking=True)
        self._up[slot - 1].copy_(up, non_blocking=True)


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
        self.slots, self.rank, self.dtype = slots, rank, dtype
        self._targets = targets if slots else ()
        self._matrices: list[LowRank] = []
        self._masks = ~torch.eye(slots + 1, dtype=torch.bool, device=device)[:, 1:]
        self.others = self._masks  # [runs, slots]: the adapters that are not each run's own

    def choose(self, slots: Tensor) -> None:
        """For the products that follow: their rows fall into equal runs, one for each of these."""
        if self.slots:
            self.others = self._masks[slots]

    def room_for(self, fusion: Fusion, weight: Tensor) -> LowRank | None:
        """None if no adapter may change this matrix."""
        if not any(layer.rpartition(".")[2] in self._targets for layer in fusion.outputs):
            return None
        self._matrices.append(LowRank(self, fusion, *weight.shape))
        return self._matrices[-1]

    def adapt(self, dense: Dense, gain: Tensor | float = 1) -> Callable[[Tensor], Tensor]:
        """A projection, into whose columns `gain` has been folded, with room for adapters."""
        outputs, inputs = dense.weight.shape
        fusion = Fusion({dense.name: outputs}, inputs, lambda weight: weight * gain)
        if (low_rank := self.room_for(fusion, dense.weight)) is None:
            return dense
        return lambda x: low_rank.add(dense(x), x)

    def lay_out(self, adapter: Adapter) -> LaidOut:
        shapes = {
            layer: (outputs, matrix.fusion.inputs)
            for matrix in self._matrices
            for layer, outputs in matrix.fusion.outputs.items()
        }
        for layer, update in adapter.items():
            if layer not in shapes:
                raise AdapterError(self._why_no_room(layer))
            update.check_fits(layer, *shapes[layer])
            if len(update.down) > self.rank:
                raise AdapterError(
                    f"The LoRA has the rank {len(update.down)}: raise --max-lora-rank from "
                    f"{self.rank}."
                )
        return [matrix.lay_out(adapter) for matrix in self._matrices]

    def write(self, slot: int, adapter: LaidOut) -> None:
        for matrix, halves in zip(self._matrices, adapter, strict=True):
            matrix.write(slot, *halves)

    def _why_no_room(self, layer: str) -> str:
        target = layer.rpartition(".")[2]
        if target in self._targets:
            return f"The LoRA targets {layer}, and the model has no such layer."
        if target in TARGETS:
            return f"The LoRA targets {layer}: add {target} to --lora-target-modules."
        return f"The LoRA targets {layer}, which only the merge_lora setting can change."


NO_ADAPTERS = AdapterBank()
