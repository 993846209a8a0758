"""The LMs' causal attention over a paged cache, with RoPE and the cache's update inside.

A launch depends only on the count of tokens, so one CUDA graph serves any mix of prompts and
running requests.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap
from vllm_voxtalker.kernels.rope import rotate_torch

FEW_TOKENS = tl.constexpr(16)
MOST_REQUESTS = tl.constexpr(512)
ROWS = tl.constexpr(16)  # the fewest that the tensor cores take
KEYS_BY_ITEM_SIZE = {2: 128, 4: 32}  # read at a time


class Pages(NamedTuple):
    """One layer's cache, and where a step's tokens belong in it."""

    cache: Tensor  # [blocks, key-value heads, block size, key and then value]
    slots: Tensor  # [tokens]: block * block size + place, or -1 for padding
    starts: Tensor  # [requests + 1]: each one's first token, and then the first of the padding
    blocks: Tensor  # [requests, most blocks]


def attend_paged_torch(
    qkv: Tensor, positions: Tensor, table: Tensor | None, pages: Pages
) -> Tensor:
    """`qkv` [tokens, width] -> [tokens, heads * head size]. It may be overwritten.

    A token holds its queries, then its keys, then as many values. All keys and values go into the
    cache first, since a request may share blocks that another fills in this step. `table` is
    `rotate`'s, or None for no RoPE. Padding gives zeros.
    """
    cache, slots, starts, blocks = pages
    _, kv_heads, block_size, both = cache.shape
    heads = 2 * qkv.shape[1] // both - 2 * kv_heads
    if table is not None:
        rotate_torch(qkv, positions, table, heads + kv_heads)
    q, k, v = qkv.view(len(qkv), -1, both // 2).split((heads, kv_heads, kv_heads), 1)
    (real,) = torch.nonzero(slots >= 0, as_tuple=True)
    cache[slots[real] // block_size, :, slots[real] % block_size] = torch.cat((k, v), 2)[real]
    out = torch.zeros_like(q)
    for own, (start, stop) in zip(blocks, pairwise(starts.tolist()), strict=False):
        if start < stop:
            length = int(positions[stop - 1]) + 1
            cached = cache[own[: -(-length // block_size)]].transpose(0, 1).flatten(1, 2)
            visible = torch.arange(length, device=qkv.device) <= positions[start:stop, None]
            keys, values = cached[None, :, :length].chunk(2, 3)
            queries = q[None, start:stop].transpose(1, 2)
            attended = F.scaled_dot_product_attention(
                queries, keys, values, visible, enable_gqa=True
            )
            out[start:stop] = attended[0].transpose(0, 1)
    return out.flatten(1)


@triton.jit
def _load_angles(
    table_ptr: tl.tensor, position: tl.tensor, SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """For each channel of a head, its own factor, and that of the channel that it turns with."""
    channel = tl.arange(0, SIZE)[None, :]
    if table_ptr is None:
        cos, sin = 1.0, 0.0
    else:
        angles = table_ptr + position * SIZE + channel % (SIZE // 2)
        cos, sin = tl.load(angles), tl.load(angles + SIZE // 2)
        sin = tl.where(channel < SIZE // 2, -sin, sin)
    return cos, sin


@triton.jit
def _load_head(head_ptrs: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each channel, and the one that it turns with."""
    channel = tl.arange(0, SIZE)[None, :]
    return tl.load(head_ptrs + channel), tl.load(head_ptrs + (channel + SIZE // 2) % SIZE)


@triton.jit
def _rotated(head: tl.tuple, angles: tl.tuple) -> tl.tensor:
    return (head[0] * angles[0] + head[1] * angles[1]).to(head[0].dtype)


@triton.jit
def _load_new_keys(
    qkv_ptr: tl.tensor, token: tl.tensor, angles: tl.tuple, SHAPE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """These tokens' keys and values, for the program's key-value head."""
    HEADS: tl.constexpr = SHAPE[0]
    KV_HEADS: tl.constexpr = SHAPE[1]
    SIZE: tl.constexpr = SHAPE[2]
    keys = qkv_ptr + (token * (HEADS + 2 * KV_HEADS) + HEADS + tl.program_id(1)) * SIZE
    values = tl.load(keys + KV_HEADS * SIZE + tl.arange(0, SIZE)[None, :])
    return _rotated(_load_head(keys, SIZE), angles), values


@triton.jit
def _store_keys(cache: tl.tuple, slot: tl.tensor, new: tl.tuple, SHAPE: tl.constexpr) -> None:
    SIZE: tl.constexpr = SHAPE[2]
    targets = _locate(cache, slot // SHAPE[3], slot, SHAPE) + tl.arange(0, SIZE)[None, :]
    tl.store(targets, new[0], slot >= 0)
    tl.store(targets + SIZE, new[1], slot >= 0)


@triton.jit
def _load_cached_keys(
    cache: tl.tuple, blocks: tl.tensor, key: tl.tensor, count: tl.tensor, SHAPE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The keys and values at the positions `key`. Those from `count` on are zeros."""
    SIZE: tl.constexpr = SHAPE[2]
    key = key[:, None]
    block = tl.load(blocks + key // SHAPE[3], key < count, 0)
    sources = _locate(cache, block, key, SHAPE) + tl.arange(0, SIZE)[None, :]
    return tl.load(sources, key < count, 0.0), tl.load(sources + SIZE, key < count, 0.0)


@triton.jit
def _take_in(
    state: tl.tuple, q: tl.tensor, k: tl.tensor, v: tl.tensor, is_visible: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The softmax's largest score, its total and the weighted values, after more keys."""
    most, total, out = state
    scores = tl.dot(q, k.T, input_precision="ieee") * q.shape[1] ** -0.5
    scores = tl.where(is_visible, scores, float("-inf"))
    new_most = tl.maximum(most, tl.max(scores, 1))
    weights, fade = tl.exp(scores - new_most[:, None]), tl.exp(most - new_most)
    out = tl.dot(weights.to(v.dtype), v, out * fade[:, None], input_precision="ieee")
    return new_most, total * fade + tl.sum(weights, 1), out


@triton.jit
def _locate(cache: tl.tuple, block: tl.tensor, place: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    """`cache` is a pointer and its strides. SHAPE is the heads of each kind, their size, and the
    block size."""
    within = tl.program_id(1).to(tl.int64) * cache[2] + place % SHAPE[3] * cache[3]
    return cache[0] + (block.to(tl.int64) * cache[1] + within)


@triton.jit(do_not_specialize=["tokens"])
def _store_kernel(
    qkv_ptr: tl.tensor,
    positions_ptr: tl.tensor,
    table_ptr: tl.tensor,
    cache: tl.tuple,
    slots_ptr: tl.tensor,
    tokens: tl.tensor,
    SHAPE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    slot = tl.load(slots_ptr + token, token < tokens, -1)
    token = tl.minimum(token, tokens - 1)
    angles = _load_angles(table_ptr, tl.load(positions_ptr + token), SHAPE[2])
    await_inputs(OVERLAP)
    _store_keys(cache, slot, _load_new_keys(qkv_ptr, token, angles, SHAPE), SHAPE)


@triton.jit(do_not_specialize=["tokens", "requests", "most_blocks"])
def _paged_kernel(
    qkv_ptr: tl.tensor,
    positions_ptr: tl.tensor,
    table_ptr: tl.tensor,
    cache: tl.tuple,
    slots_ptr: tl.tensor,
    tokens: tl.tensor,
    SHAPE: tl.constexpr,
    starts_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    out_ptr: tl.tensor,
    requests: tl.tensor,
    most_blocks: tl.tensor,
    GROUP: tl.constexpr,
    KEYS: tl.constexpr,
    STORES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """There is a program for each token and key-value head. Those that open a run of a request's
    tokens attend for all of it, and the others leave.

    If it STORES, the first program writes this step's keys and values, which saves a launch. All
    then take those from `qkv`, and can read the older ones while the kernel before still runs.
    """
    HEADS: tl.constexpr = SHAPE[0]
    KV_HEADS: tl.constexpr = SHAPE[1]
    SIZE: tl.constexpr = SHAPE[2]
    first, index = tl.program_id(0), tl.arange(0, MOST_REQUESTS)
    row, channel = tl.arange(0, ROWS)[:, None], tl.arange(0, SIZE)[None, :]
    token, member = first + row // GROUP, row % GROUP
    head = tl.program_id(1) * (HEADS // KV_HEADS) + tl.minimum(member, HEADS // KV_HEADS - 1)
    targets = out_ptr + (token * HEADS + head) * SIZE + channel
    position = tl.load(positions_ptr + tl.minimum(token, tokens - 1))
    if STORES:
        new = tl.minimum(tl.arange(0, FEW_TOKENS), tokens - 1)
        slot = tl.load(slots_ptr + new, tl.arange(0, FEW_TOKENS) < tokens, -1)
        new_position = tl.load(positions_ptr + new).to(tl.int32)
        new_angles = _load_angles(table_ptr, new_position[:, None], SIZE)
    angles = _load_angles(table_ptr, position, SIZE)
    ends = tl.load(starts_ptr + 1 + index, index < requests, 1 << 30)
    request = tl.sum((ends <= first).to(tl.int32))
    if request == requests:
        await_inputs(OVERLAP)
        tl.store(targets, 0.0, token == first)
        return
    if (first - tl.load(starts_ptr + request)) % (ROWS // GROUP) != 0:
        return
    is_own = token < tl.load(starts_ptr + request + 1)
    position = tl.where(is_own, position, 0).to(tl.int32)
    cached, blocks = tl.max(position) + 1, blocks_ptr + request * most_blocks
    heads = qkv_ptr + (tl.where(is_own, token, first) * (HEADS + 2 * KV_HEADS) + head) * SIZE
    most, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    state, key = (most, total, tl.zeros((ROWS, SIZE), tl.float32)), tl.arange(0, KEYS)
    if STORES:
        # Another request's tokens count too, if they fill a block that this one shares.
        is_seen = (slot >= 0) & (new_position < cached)
        is_seen &= tl.load(blocks + new_position // SHAPE[3], is_seen) == slot // SHAPE[3]
        cached = tl.min(tl.where(is_seen, new_position, cached))
        old_k, old_v = _load_cached_keys(cache, blocks, key, cached, SHAPE)
    await_inputs(OVERLAP)
    unrotated = _load_head(heads, SIZE)  # all loads are on their way before the first is used
    if STORES:
        new_k, new_v = _load_new_keys(qkv_ptr, new[:, None], new_angles, SHAPE)
    q = _rotated(unrotated, angles)
    if STORES:
        _store_keys(cache, tl.where(first == 0, slot, -1)[:, None], (new_k, new_v), SHAPE)
        is_visible = is_seen[None, :] & (new_position[None, :] <= position)
        state = _take_in(state, q, new_k, tl.where(is_seen[:, None], new_v, 0.0), is_visible)
        state = _take_in(state, q, old_k, old_v, key[None, :] < cached)
    for start in range(KEYS if STORES else 0, cached, KEYS):
        k, v = _load_cached_keys(cache, blocks, start + key, cached, SHAPE)
        state = _take_in(state, q, k, v, start + key[None, :] <= tl.minimum(position, cached - 1))
    tl.store(targets, state[2] / state[1][:, None], is_own)


def attend_paged_triton(
    qkv: Tensor, positions: Tensor, table: Tensor | None, pages: Pages
) -> Tensor:
    cache, slots, starts, blocks = pages
    tokens, (_, kv_heads, block_size, both) = len(qkv), cache.shape
    heads, size = 2 * qkv.shape[1] // both - 2 * kv_heads, both // 2
    shape = heads, kv_heads, size, block_size
    inputs = qkv, positions, table, (cache, *cache.stride()[:3]), slots, tokens, shape
    if not (stores := tokens <= FEW_TOKENS.value):
        _store_kernel[triton.cdiv(tokens, 8), kv_heads](*inputs, **overlap(qkv.device))
    out, group = qkv.new_empty(tokens, heads * size), triton.next_power_of_2(heads // kv_heads)
    requests, keys = len(starts) - 1, KEYS_BY_ITEM_SIZE[qkv.itemsize]
    assert requests <= MOST_REQUESTS.value and group <= ROWS.value
    _paged_kernel[tokens, kv_heads](
        *(*inputs, starts, blocks, out, requests, blocks.stride(0), group, keys, stores),
        num_stages=1 if stores else 2,  # with little shared memory, it starts beside the matmuls
        num_warps=8 if stores else 4,
        **overlap(qkv.device),
    )
    return out


attend_paged = by_device(attend_paged_torch, attend_paged_triton)
