"""The VAE's activation, `x + sin(alpha * x)^2 / alpha`."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda.libdevice import fast_sinf

from vllm_voxtalker.kernels.launch import INTERPRETED


def snake_torch(x: Tensor, alpha: Tensor, inverse: Tensor) -> Tensor:
    return x + inverse * torch.sin(alpha * x).square()


@triton.jit
def snake(x: tl.tensor, alpha: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    # The hardware's sine is good to about 1e-6.
    sine = tl.sin(alpha * x) if INTERPRETED else fast_sinf(alpha * x)
    return x + inverse * sine * sine


@triton.jit
def load_row(
    table_ptr: tl.tensor, index: tl.constexpr, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """From a table that has a value for each channel in each row."""
    return tl.load(table_ptr + index * channels + channel, channel < channels, 0.0)


def activate_torch(x: Tensor, table: Tensor | None) -> Tensor:
    """`snake(x * scale + shift)`, by a table [4, channels] of alpha, 1 / alpha, scale and shift."""
    if table is None:
        return x
    alpha, inverse, scale, shift = table
    return snake_torch(x * scale + shift, alpha, inverse)


@triton.jit
def activate(
    x: tl.tensor, table_ptr: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    if table_ptr is not None:
        x *= load_row(table_ptr, 2, channel, channels)
        x += load_row(table_ptr, 3, channel, channels)
        alpha = load_row(table_ptr, 0, channel, channels)
        x = snake(x, alpha, load_row(table_ptr, 1, channel, channels))
    return x
