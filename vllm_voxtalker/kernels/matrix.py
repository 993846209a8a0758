"""The weights of a matmul, and what is fused around them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_voxtalker.kernels.rowwise import FP8, INT8_ZERO, SMALLEST_SCALE, quantize_torch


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

    With `eps`, inputs are RMS-normalised first. The norm's gain is in the weights, unless they are
    int8: a column with a small gain would be rounded away, though its input may be huge.
    If `gated`, gate and value rows alternate, and the result is their SwiGLU.
    With `scale` [outputs], the weights are int8 or FP8. For FP8, inputs are rounded to it too.
    A gate in FP8 has a `reach` [inputs]: a normalised row's squares times it bound the result.
    `low_rank` goes in after the norm and before the gate.
    """

    weight: Tensor
    eps: float | None = None
    gated: bool = False
    scale: Tensor | None = None
    reach: Tensor | None = None
    low_rank: LowRank | None = None
    gain: Tensor | None = None

    @property
    def is_fp8(self) -> bool:
        return self.weight.dtype == FP8

    @property
    def is_int8(self) -> bool:
        return self.weight.dtype == torch.uint8

    @property
    def is_all_fp8(self) -> bool:
        """An adapter would need the inputs unrounded, and could pass the `reach`."""
        return self.is_fp8 and self.low_rank is None

    def in_int8(self, gain: Tensor | None = None) -> "Matrix":
        scale = (self.weight.abs().amax(1).float() / 127).clamp_min(SMALLEST_SCALE.value)
        rounded = (self.weight / scale[:, None]).round_().add_(INT8_ZERO.value).to(torch.uint8)
        return replace(self, weight=rounded, scale=scale, gain=gain)

    def in_fp8(self) -> "Matrix":
        rounded, reach = quantize_torch(self.weight.float()), None
        if self.gated:
            columns, sizes = _gate_sizes(rounded.restored())
            reach = columns.square() * sizes.max()
        return replace(self, weight=rounded.values, scale=rounded.scale, reach=reach)


def _gate_sizes(weight: Tensor) -> tuple[Tensor, Tensor]:
    """`columns` and `sizes`, such that a gate's result j is at most |x * columns|^2 * sizes[j].

    By Cauchy and Schwarz that holds for any `columns`. With each input's usual weight, it is not
    loosened by a huge input that the weights all but ignore, nor by huge weights on a small one.
    """
    columns = F.normalize(weight, dim=1).norm(dim=0).clamp_min(1e-12)
    return columns, (weight / columns).norm(dim=1).view(-1, 2).prod(1)


def gate_excess(weight: Tensor) -> Tensor:
    """For each result of a gate, how many times the usual bound its own is, or 1.

    Dividing its value's weights by this, and multiplying those that read it, keeps a few large
    results from setting the scale for all.
    """
    _, sizes = _gate_sizes(weight)
    return (sizes / sizes.mean()).nan_to_num(1).clamp_min(1)
