"""The Triton product behind `linear`, for cards other than Hopper, with norm, gate and residual."""

import triton
import triton.language as tl

from vllm_voxtalker.kernels.launch import await_inputs
from vllm_voxtalker.kernels.rowwise import gate_pairs

CACHE_LINE_BYTES = tl.constexpr(128)
PRODUCT_ROWS = 64  # that four warps multiply at once


@triton.jit
def _prefetch(start: tl.tensor, count: tl.tensor) -> None:
    """Ask for `count` elements to be brought into the L2 cache, without waiting for them."""
    line: tl.constexpr = CACHE_LINE_BYTES * 8 // start.dtype.element_ty.primitive_bitwidth
    for first in tl.range(0, count, 256 * line):
        offset = tl.minimum(first + tl.arange(0, 256) * line, count - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; // $0", "=r,l", [start + offset], tl.int32, False, 1
        )


@triton.jit
def _finish_tile(
    tile: tl.tensor,
    out_ptr: tl.tensor,
    x_scale_ptr: tl.tensor,
    w_scale_ptr: tl.tensor,
    out_scale_ptr: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
) -> None:
    row = first_row + tl.arange(0, tile.shape[0])
    if x_scale_ptr is not None:
        tile *= tl.load(x_scale_ptr + row, row < M)[:, None]
    if w_scale_ptr is not None:
        tile *= tl.load(w_scale_ptr + first_column + tl.arange(0, tile.shape[1]))[None, :]
    if GATED:
        result = gate_pairs(tile)
        target = out_ptr + row[:, None] * (N // 2) + first_column // 2
    else:
        result = tile
        target = out_ptr + row[:, None] * N + first_column
    targets = target + tl.arange(0, result.shape[1])[None, :]
    if out_scale_ptr is not None:
        result *= 1.0 / tl.load(out_scale_ptr + row, row < M, 1.0)[:, None]
    if ADD:
        result += tl.load(targets, row[:, None] < M).to(tl.float32)
    tl.store(targets, result, row[:, None] < M)


@triton.jit(do_not_specialize=["M", "prefetch"])
def streaming_kernel(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    out_ptr: tl.tensor,
    x_scale_ptr: tl.tensor,
    w_scale_ptr: tl.tensor,
    out_scale_ptr: tl.tensor,
    eps: tl.tensor,
    prefetch: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SLICES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One tile a program. For few rows, where the time goes into reading the weights.

    Weights don't depend on the kernel before, so they can be fetched while it still runs.

    A tile of fewer rows than the tensor cores take is cut along K into slices, which are stacked
    on both sides of one product. Only its diagonal blocks count, but the tensor cores have time
    to spare. A batch of products would waste nothing, but Triton 3.8 swizzles a 3-D operand
    along the wrong axis, and its reads from shared memory then collide.
    """
    first_row, first_column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    if OVERLAP:
        _prefetch(w_ptr + first_column * K, tl.where(first_row == 0, prefetch * BLOCK_N * K, 0))
    DEPTH: tl.constexpr = BLOCK_K // SLICES
    down, across = tl.arange(0, SLICES * BLOCK_M)[:, None], tl.arange(0, SLICES * BLOCK_N)[None, :]
    row, column = first_row + down % BLOCK_M, first_column + across % BLOCK_N
    depth = tl.arange(0, DEPTH)
    x_ptrs = x_ptr + row * K + down // BLOCK_M * DEPTH + depth[None, :]
    w_ptrs = w_ptr + column * K + across // BLOCK_N * DEPTH + depth[:, None]
    tile = tl.zeros((SLICES * BLOCK_M, SLICES * BLOCK_N), tl.float32)
    gram = tl.zeros((SLICES * BLOCK_M, SLICES * BLOCK_M), tl.float32)
    await_inputs(OVERLAP)
    for k in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs + k, row < M, 0.0)
        tile = tl.dot(x, tl.load(w_ptrs + k), tile)
        if eps is not None:
            gram = tl.dot(x, x.T, gram)  # the diagonal holds each row's sum of squares
    if SLICES > 1:
        tile = tl.where(down // BLOCK_M == across // BLOCK_N, tile, 0.0)
        tile = tl.sum(tl.sum(tile.reshape(SLICES, BLOCK_M, SLICES, BLOCK_N), 2), 0)
    if eps is not None:
        squares = tl.sum(tl.where(down == tl.arange(0, SLICES * BLOCK_M)[None, :], gram, 0.0), 1)
        if SLICES > 1:
            squares = tl.sum(squares.reshape(SLICES, BLOCK_M), 0)
        tile *= tl.rsqrt(squares / K + eps)[:, None]
    _finish_tile(
        tile,
        out_ptr,
        x_scale_ptr,
        w_scale_ptr,
        out_scale_ptr,
        first_row,
        first_column,
        M,
        N,
        GATED,
        ADD,
    )
