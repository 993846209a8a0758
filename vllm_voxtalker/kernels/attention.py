"""Unmasked attention within short sequences, with RoPE inside: the DiT's and local encoder's."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap
from vllm_voxtalker.kernels.rope import load_rotated, rotate_torch

MAX_LENGTH = tl.constexpr(16)


def attend_torch(qkv: Tensor, table: Tensor, heads: int, queries: range) -> Tensor:
    """`qkv` [sequences, length, width] -> [sequences * len(queries), heads * head size].

    A token holds `heads` queries, then its keys, then as many values. `table` is `rotate`'s.
    """
    sequences, length, width = qkv.shape
    size = table.shape[1]
    kv_heads = (width // size - heads) // 2
    positions = torch.arange(length, device=qkv.device).repeat(sequences)
    rotated = rotate_torch(qkv.flatten(0, 1).clone(), positions, table, heads + kv_heads)
    by_head = rotated.view(sequences, length, -1, size).transpose(1, 2)
    q, k, v = by_head.split((heads, kv_heads, kv_heads), 1)
    out = F.scaled_dot_product_attention(
        q[:, :, queries.start : queries.stop], k, v, enable_gqa=True
    )
    return out.transpose(1, 2).reshape(-1, heads * size)


@triton.jit
def _attend_kernel(
    qkv_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    LENGTH: tl.constexpr,
    FIRST_QUERY: tl.constexpr,
    QUERIES: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    SHARE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program takes one sequence, and SHARE query heads that have the same keys."""
    width: tl.constexpr = (HEADS + 2 * KV_HEADS) * SIZE
    sequence, first_head = tl.program_id(0), tl.program_id(1) * SHARE
    tokens = qkv_ptr + sequence * LENGTH * width
    row = tl.arange(0, BLOCK)[:, None]
    head, query, live = first_head + row // QUERIES, row % QUERIES, row < SHARE * QUERIES
    position = FIRST_QUERY + query
    key = tl.arange(0, MAX_LENGTH)[:, None]
    keys = tokens + key * width + (HEADS + first_head // (HEADS // KV_HEADS)) * SIZE
    channel = tl.arange(0, SIZE)[None, :]
    await_inputs(OVERLAP)
    v = tl.load(keys + KV_HEADS * SIZE + channel, key < LENGTH, 0.0)
    k_low, k_high = load_rotated(keys, table_ptr + key * SIZE, key < LENGTH, SIZE // 2)
    q_low, q_high = load_rotated(
        tokens + position * width + head * SIZE, table_ptr + position * SIZE, live, SIZE // 2
    )
    scores = tl.dot(q_low, k_low.T, input_precision="ieee")
    scores = tl.dot(q_high, k_high.T, scores, input_precision="ieee") * SIZE**-0.5
    scores = tl.where(key.T < LENGTH, scores, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    out = tl.dot(weights.to(v.dtype), v, input_precision="ieee") / tl.sum(weights, 1)[:, None]
    tl.store(out_ptr + ((sequence * QUERIES + query) * HEADS + head) * SIZE + channel, out, live)


def attend_triton(qkv: Tensor, table: Tensor, heads: int, queries: range) -> Tensor:
    sequences, length, width = qkv.shape
    size = table.shape[1]
    kv_heads = (width // size - heads) // 2
    share, warps = _split(sequences, heads // kv_heads)
    block = max(16, triton.next_power_of_2(share * len(queries)))
    out = qkv.new_empty(sequences * len(queries), heads * size)
    shape = length, queries.start, len(queries), heads, kv_heads, size, share, block
    _attend_kernel[(sequences, heads // share)](
        qkv, table, out, *shape, num_warps=warps, **overlap(qkv.device)
    )
    return out


def _split(sequences: int, group: int) -> tuple[int, int]:
    """Heads and warps for a program: a small batch is spread thin, to use the whole card."""
    return (4, 4) if sequences > 32 and group % 4 == 0 else (1, 4)


attend = by_device(attend_torch, attend_triton)
