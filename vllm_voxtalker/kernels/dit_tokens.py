"""Puts together the DiT's input for one solver step.

A sequence is a token from each LM, the time, the previous patch's frames and the noisy frames.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.attention import MAX_LENGTH
from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap

TIME_TOKEN = 2
BLOCK = 128


def assemble_torch(
    context: Tensor, x: Tensor, step: Tensor, times: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """A copy of `context` [rows, branches, tokens, hidden], with two things put into each sequence
    of a row: `times[step]`, and the projection of `x` [rows, frames, latent]."""
    tokens = context.clone()
    tokens[:, :, TIME_TOKEN] = times[step, None]
    tokens[:, :, -x.shape[1] :] = F.linear(x.to(weight.dtype), weight, bias)[:, None]
    return tokens


@triton.jit
def _assemble_kernel(
    context_ptr: tl.tensor,
    x_ptr: tl.tensor,
    step_ptr: tl.tensor,
    times_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    BRANCHES: tl.constexpr,
    TIME_TOKEN: tl.constexpr,
    TOKENS: tl.constexpr,
    HIDDEN: tl.constexpr,
    FRAMES: tl.constexpr,
    LATENT: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    token = tl.arange(0, MAX_LENGTH)[:, None]
    frame = token - (TOKENS - FRAMES)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    latent, inside = tl.arange(0, LATENT), column < HIDDEN
    weight = tl.load(weight_ptr + column * LATENT + latent[:, None], inside, 0.0)
    bias = tl.load(bias_ptr + column, inside)
    await_inputs(OVERLAP)
    is_noisy = (frame >= 0) & (frame < FRAMES)
    x = tl.load(x_ptr + (row * FRAMES + frame) * LATENT + latent[None, :], is_noisy, 0.0)
    noisy = (tl.dot(x.to(weight.dtype), weight, input_precision="ieee") + bias).to(weight.dtype)
    time = tl.load(times_ptr + tl.load(step_ptr + row) * HIDDEN + column, inside)
    for branch in tl.static_range(BRANCHES):
        offset = (branch * TOKENS + token) * HIDDEN + column
        context = tl.load(context_ptr + row * ROW_STRIDE + offset, inside & (frame < 0))
        tokens = tl.where(is_noisy, noisy, tl.where(token == TIME_TOKEN, time, context))
        target = out_ptr + row * BRANCHES * TOKENS * HIDDEN + offset
        tl.store(target, tokens, inside & (token < TOKENS))


def assemble_triton(
    context: Tensor, x: Tensor, step: Tensor, times: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    rows, branches, tokens, hidden = context.shape
    out = context.new_empty(context.shape)
    _assemble_kernel[rows, triton.cdiv(hidden, BLOCK)](
        *(context, x, step, times, weight, bias, out),
        *(context.stride(0), branches, TIME_TOKEN, tokens, hidden, *x.shape[1:], BLOCK),
        **overlap(x.device),
    )
    return out


def update_qkv_torch(
    qkv: Tensor,
    tokens: Tensor,
    x: Tensor,
    step: Tensor,
    times: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
) -> None:
    """In the first layer's `qkv` [rows, 2, tokens, width], renew what `assemble` put into `tokens`.

    `times`, `weight` and `bias` are like its own, but have been through that layer's matmul
    already. Only `times` has had the norm too.
    """
    frames = x.shape[1]
    factors = torch.rsqrt(tokens[:, 0, -frames:].float().square().mean(2, keepdim=True) + eps)
    qkv[:, :, TIME_TOKEN] = times[step, None]
    noisy = F.linear(x.to(weight.dtype).float(), weight.float(), bias) * factors
    qkv[:, :, -frames:] = noisy[:, None]


@triton.jit(do_not_specialize=["rows"])
def _update_qkv_kernel(
    qkv_ptr: tl.tensor,
    tokens_ptr: tl.tensor,
    x_ptr: tl.tensor,
    step_ptr: tl.tensor,
    times_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    TIME_TOKEN: tl.constexpr,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    FRAMES: tl.constexpr,
    LATENT: tl.constexpr,
    HIDDEN: tl.constexpr,
    HIDDEN_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program takes 16 frames, whichever rows they are of."""
    index = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
    row, frame = index // FRAMES, index % FRAMES
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    latent, channel = tl.arange(0, LATENT), tl.arange(0, HIDDEN_BLOCK)[None, :]
    weight = tl.load(weight_ptr + column * LATENT + latent[:, None], column < WIDTH, 0.0)
    bias = tl.load(bias_ptr + column, column < WIDTH)
    await_inputs(OVERLAP)
    token, is_row = 2 * row * TOKENS + TOKENS - FRAMES + frame, row < rows
    is_noisy = is_row & (column < WIDTH)
    step = tl.load(step_ptr + row, is_row, 0)
    x = tl.load(x_ptr + index * LATENT + latent[None, :], is_row, 0.0)
    wide = tl.load(tokens_ptr + token * HIDDEN + channel, is_row & (channel < HIDDEN), 0.0)
    time = tl.load(times_ptr + step * WIDTH + column, is_noisy & (frame == 0))
    wide = wide.to(tl.float32)
    factor = tl.rsqrt(tl.sum(wide * wide, 1) / HIDDEN + eps)[:, None]
    noisy = (tl.dot(x.to(weight.dtype), weight, input_precision="ieee") + bias) * factor
    for branch in tl.static_range(2):
        targets = qkv_ptr + branch * TOKENS * WIDTH + column
        tl.store(targets + token * WIDTH, noisy, is_noisy)
        tl.store(targets + (2 * row * TOKENS + TIME_TOKEN) * WIDTH, time, is_noisy & (frame == 0))


def update_qkv_triton(
    qkv: Tensor,
    tokens: Tensor,
    x: Tensor,
    step: Tensor,
    times: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
) -> None:
    (rows, _, length, width), hidden = qkv.shape, tokens.shape[3]
    _update_qkv_kernel[triton.cdiv(rows * x.shape[1], 16), triton.cdiv(width, 2 * BLOCK)](
        *(qkv, tokens, x, step, times, weight, bias, eps, rows, TIME_TOKEN, length, width),
        *(*x.shape[1:], hidden, triton.next_power_of_2(hidden), 2 * BLOCK),
        num_warps=8,
        **overlap(x.device),
    )


assemble = by_device(assemble_torch, assemble_triton)
update_qkv = by_device(update_qkv_torch, update_qkv_triton)
