"""Rotary position embedding, computed in fp32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap


def rotate_torch(qkv: Tensor, positions: Tensor, table: Tensor, heads: int) -> Tensor:
    """Rotate the first `heads` heads of each row of `qkv` [tokens, width] in place.

    `positions` [tokens] are int64. `table` [positions, head size] holds cosines, then sines.
    """
    x = qkv.view(len(qkv), -1, table.shape[1])[:, :heads]
    low, high = x.float().chunk(2, -1)
    cos, sin = table[positions, None].chunk(2, -1)
    x.copy_(torch.cat((low * cos - high * sin, high * cos + low * sin), -1))
    return qkv


@triton.jit
def load_rotated(
    low_ptrs: tl.tensor, mask: tl.tensor, cos: tl.tensor, sin: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The two rotated halves of heads, given pointers [..., half] to their first halves."""
    low = tl.load(low_ptrs, mask, 0.0)
    high = tl.load(low_ptrs + low_ptrs.shape[-1], mask, 0.0)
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
    head, channel = tl.arange(0, BLOCK)[:, None], tl.arange(0, HALF)[None, :]
    heads = qkv_ptr + tl.program_id(0) * WIDTH + head * 2 * HALF + channel
    await_inputs(OVERLAP)
    angles = table_ptr + tl.load(positions_ptr + tl.program_id(0)) * 2 * HALF + channel
    low, high = load_rotated(heads, head < HEADS, tl.load(angles), tl.load(angles + HALF))
    tl.store(heads, low, head < HEADS)
    tl.store(heads + HALF, high, head < HEADS)


def rotate_triton(qkv: Tensor, positions: Tensor, table: Tensor, heads: int) -> Tensor:
    tokens, width = qkv.shape
    half, block = table.shape[1] // 2, triton.next_power_of_2(heads)
    _rotate_kernel[(tokens,)](
        qkv, positions, table, width, heads, half, block, num_warps=8, **overlap(qkv.device)
    )
    return qkv


rotate = by_device(rotate_torch, rotate_triton)
