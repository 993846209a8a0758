"""The weights of a matrix product, and what is fused around them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from vllm_voxtalker.kernels.rowwise import quantize_torch


class LowRank(NamedTuple):
    """Several adapters' updates side by side, of which each row takes one or none."""

    down: Tensor  # [adapters * width, inputs]
    up: Tensor  # [outputs, adapters * width]
    others: Tensor  # [runs, adapters]: for equal runs of rows, the adapters that are not their own

    def add(self, y: Tensor, x: Tensor) -> Tensor:
        """Add each row's update for `x` [rows, inputs] to `y` [rows, outputs], in place."""
        runs, adapters = self.others.shape
        low = x @ self.down.T
        by_adapter = low.view(runs, -1, adapters, len(self.down) // adapters)
        by_adapter.masked_fill_(self.others[:, None, :, None], 0)
        return y.addmm_(low, self.up.T)


@dataclass(frozen=True)
class Matrix:
    """Weights [outputs, inputs].

    With `eps`, inputs are RMS-normalised first; the norm's gain is already in the weights.
    If `gated`, gate and value rows alternate, and the result is their SwiGLU.
    With `scale` [outputs], the weights are FP8, and inputs are rounded to FP8 too.
    `low_rank` goes in after the norm and before the gate.
    """

    weight: Tensor
    eps: float | None = None
    gated: bool = False
    scale: Tensor | None = None
    low_rank: LowRank | None = None

    def quantized(self) -> "Matrix":
        weight, scale = quantize_torch(self.weight)
        return replace(self, weight=weight, scale=scale)
