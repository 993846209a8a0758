"""Unmasked attention within short sequences, with RoPE inside: the DiT's and local encoder's."""

import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.ampere import attention as cuda
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap, sm_count
from vllm_voxtalker.kernels.rope import load_rotated, rotate_torch
from vllm_voxtalker.kernels.rowwise import FP8, Rounded, round_torch, scale_for

MAX_LENGTH = tl.constexpr(16)
HEADS_PER_PROGRAM = 4
PROGRAMS_PER_SM = 2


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


def attend_rounded_torch(qkv: Tensor, table: Tensor, heads: int, queries: range) -> Rounded:
    """`attend`, in FP8. It averages values, so its sequence's largest value bounds each row."""
    values = qkv[:, :, -Sequences(qkv, table, heads, queries).kv_heads * table.shape[1] :]
    bound = values.abs().amax((1, 2)).repeat_interleave(len(queries))
    return round_torch(attend_torch(qkv.float(), table, heads, queries), bound, qkv.dtype)


@triton.jit(do_not_specialize=["sequences", "length", "first_query", "queries"])
def _attend_kernel(
    qkv_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    first_query: tl.tensor,
    queries: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    SHARE: tl.constexpr,
    STAGES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program takes SHARE query heads that have the same keys, one sequence after another."""
    width: tl.constexpr = (HEADS + 2 * KV_HEADS) * SIZE
    half: tl.constexpr = SIZE // 2
    rows: tl.constexpr = SHARE * MAX_LENGTH
    first_head = tl.program_id(0) * SHARE
    key_column = (HEADS + first_head // (HEADS // KV_HEADS)) * SIZE
    token, channel = tl.arange(0, MAX_LENGTH)[:, None], tl.arange(0, half)[None, :]
    whole_head = tl.arange(0, SIZE)[None, :]
    cos = tl.load(table_ptr + token * SIZE + channel)
    sin = tl.load(table_ptr + token * SIZE + half + channel)
    heads = (first_head + tl.arange(0, SHARE))[:, None, None] * SIZE
    is_query = (token >= first_query) & (token < first_query + queries)
    is_key = tl.arange(0, MAX_LENGTH)[None, :] < length
    row = tl.arange(0, rows)[:, None]
    query = row % MAX_LENGTH - first_query
    targets = out_ptr + (query * HEADS + first_head + row // MAX_LENGTH) * SIZE + whole_head
    await_inputs(OVERLAP)
    for sequence in tl.range(tl.program_id(1), sequences, tl.num_programs(1), num_stages=STAGES):
        tokens = qkv_ptr + (sequence * length + token) * width
        q_low, q_high = load_rotated((tokens + channel)[None, :, :] + heads, is_query, cos, sin)
        k_low, k_high = load_rotated(tokens + key_column + channel, token < length, cos, sin)
        v = tl.load(tokens + key_column + KV_HEADS * SIZE + whole_head, token < length, 0.0)
        scores = tl.dot(q_low.reshape(rows, half), k_low.T, input_precision="ieee")
        scores = tl.dot(q_high.reshape(rows, half), k_high.T, scores, input_precision="ieee")
        scores = tl.where(is_key, scores * SIZE**-0.5, float("-inf"))
        weights = tl.exp(scores - tl.max(scores, 1)[:, None])
        weights *= 1 / tl.sum(weights, 1)[:, None]
        out = tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        if scale_ptr is not None:
            most = tl.zeros((MAX_LENGTH, SIZE), tl.float32)
            for head in tl.static_range(HEADS + KV_HEADS, HEADS + 2 * KV_HEADS):
                values = tl.load(tokens + head * SIZE + whole_head, token < length, 0.0)
                most = tl.maximum(most, tl.abs(values.to(tl.float32)))
            scale = scale_for(tl.max(most))
            places = scale_ptr + sequence * queries + token - first_query
            tl.store(places, scale, is_query & (first_head == 0))
            out *= 1.0 / scale
        tl.store(targets + sequence * queries * HEADS * SIZE, out, (query >= 0) & (query < queries))


def _launch_triton(attending: Sequences, out: Tensor, scale: Tensor | None) -> None:
    qkv, table, heads, queries = attending
    sequences, length, _ = qkv.shape
    share = math.gcd(HEADS_PER_PROGRAM, heads // attending.kv_heads)
    at_once = triton.cdiv(PROGRAMS_PER_SM * sm_count(qkv.device) * share, heads)
    stages = 3 if sequences > at_once and qkv.itemsize == 2 else 1
    _attend_kernel[heads // share, min(sequences, at_once)](
        *(qkv, table, out, scale, sequences, length, queries.start, len(queries)),
        *(heads, attending.kv_heads, table.shape[1], share, stages),
        **overlap(qkv.device),
    )


def _run(sequences: Sequences, dtype: torch.dtype, scale: Tensor | None = None) -> Tensor:
    qkv, table, heads, queries = sequences
    out = qkv.new_empty(len(qkv) * len(queries), heads * table.shape[1], dtype=dtype)
    (cuda.attend if sequences.suit_cuda else _launch_triton)(sequences, out, scale)
    return out


def attend_kernels(qkv: Tensor, table: Tensor, heads: int, queries: range) -> Tensor:
    return _run(Sequences(qkv, table, heads, queries), qkv.dtype)


def attend_rounded_kernels(qkv: Tensor, table: Tensor, heads: int, queries: range) -> Rounded:
    scale = qkv.new_empty(len(qkv) * len(queries), dtype=torch.float32)
    return Rounded(_run(Sequences(qkv, table, heads, queries), FP8, scale), scale, qkv.dtype)


attend = by_device(attend_torch, attend_kernels)
attend_rounded = by_device(attend_rounded_torch, attend_rounded_kernels)
