"""Rotary position embedding, computed in fp32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap


def rotate_torch(qkv: Tensor, positions: Tensor, table: Tensor, heads: int) -> Tensor:
    """Rotate the first `heads` heads of each row of `qkv` [tokens, width] in place.

    `table` [positions, head size] holds cosines, then sines.
    """
    x = qkv.view(len(qkv), -1, table.shape[1])[:, :heads]
    low, high = x.float().chunk(2, -1)
    cos, sin = table[positions, None].chunk(2, -1)
    x.copy_(torch.cat((low * cos - high * sin, high * cos + low * sin), -1))
    return qkv


@triton.jit
def load_rotated(
    heads: tl.tensor, angles: tl.tensor, mask: tl.tensor, HALF: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The two rotated halves [n, HALF] of the heads that the pointers `heads` [n, 1] start."""
    channel = tl.arange(0, HALF)[None, :]
    low = tl.load(heads + channel, mask, 0.0)
    high = tl.load(heads + HALF + channel, mask, 0.0)
    cos, sin = tl.load(angles + channel), tl.load(angles + HALF + channel)
    return (low * cos - high * sin).to(low.dtype), (high * cos + low * sin).to(low.dtype)


@triton.jit
def _rotate_kernel(
    qkv_ptr: tl.tensor,
    positions_ptr: tl.tensor,
    table_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    head = tl.arange(0, BLOCK)[:, None]
    heads = qkv_ptr + tl.program_id(0) * WIDTH + head * 2 * HALF
    await_inputs(OVERLAP)
    angles = table_ptr + tl.load(positions_ptr + tl.program_id(0)) * 2 * HALF
    low, high = load_rotated(heads, angles, head < HEADS, HALF)
    channel = tl.arange(0, HALF)[None, :]
    tl.store(heads + channel, low, head < HEADS)
    tl.store(heads + HALF + channel, high, head < HEADS)


def rotate_triton(qkv: Tensor, positions: Tensor, table: Tensor, heads: int) -> Tensor:
    tokens, width = qkv.shape
    half, block = table.shape[1] // 2, triton.next_power_of_2(heads)
    _rotate_kernel[(tokens,)](
        qkv, positions, table, width, heads, half, block, num_warps=8, **overlap(qkv.device)
    )
    return qkv


rotate = by_device(rotate_torch, rotate_triton)
