"""One guided step of the flow solver, from what the DiT's last layer leaves.

An Adams-Bashforth step is an Euler step along an extrapolated velocity, so one kernel takes both.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import architecture, await_inputs, by_device, overlap
from vllm_voxtalker.kernels.rowwise import rms_norm_torch

EPSILON = tl.constexpr(1e-8)
BLOCK_BYTES = 512  # of each row of the weights
WARPS = 8


def euler_step_torch(
    x: Tensor,
    hidden: Tensor,
    eps: float,
    weight: Tensor,
    bias: Tensor,
    guidance: Tensor,
    step: Tensor,
    step_sizes: Tensor,
    extrapolations: Tensor,
    previous: Tensor,
) -> None:
    """Move `x` [rows, frames, latent] by `step_sizes[step]`, and advance `step`, both in place.

    The norm and projection of `hidden` [rows, 2, frames, width] are the velocities with and without
    the conditioning. The second is first scaled to the first's projection on it (CFG-Zero*). With
    the first alone, [rows, 1, frames, width], there is no guidance. A step size of 0 marks a
    finished row, which stays as it is.

    `previous`, like `x`, carries the velocity from step to step. This one is extrapolated by
    `extrapolations[step]` times its change since then. Where that is 0, `previous` may hold
    anything.
    """
    velocities = F.linear(rms_norm_torch(hidden, eps), weight, bias).flatten(2)
    guided, size = velocities[:, 0].float(), step_sizes[step]
    if velocities.shape[1] == 2:
        plain = velocities[:, 1].float()
        fit = (guided * plain).sum(1, keepdim=True) / (
            plain.square().sum(1, keepdim=True) + EPSILON.value
        )
        guided = fit * plain + guidance[:, None] * (guided - fit * plain)
    change, factor = guided - previous.flatten(1), extrapolations[step, None]
    previous.copy_(guided.view_as(x))
    guided = torch.where(factor != 0, guided + factor * change, guided)
    x -= (size[:, None] * guided).view_as(x)
    step += size != 0


@triton.jit
def _euler_step_kernel(
    x_ptr: tl.tensor,
    hidden_ptr: tl.tensor,
    eps: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    guidance_ptr: tl.tensor,
    step_ptr: tl.tensor,
    step_sizes_ptr: tl.tensor,
    extrapolations_ptr: tl.tensor,
    previous_ptr: tl.tensor,
    BRANCHES: tl.constexpr,
    FRAMES: tl.constexpr,
    WIDTH: tl.constexpr,
    LATENT: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The two branches' tokens alternate, for up to eight frames."""
    row, latent = tl.program_id(0), tl.arange(0, LATENT)[:, None]
    token, column = tl.arange(0, 16)[:, None], tl.arange(0, BLOCK)[None, :]
    is_token = (token % 2 < BRANCHES) & (token // 2 < FRAMES)
    tokens = hidden_ptr + ((row * BRANCHES + token % 2) * FRAMES + token // 2) * WIDTH + column
    frame = tl.arange(0, 8)[None, :]
    is_frame, offsets = frame < FRAMES, (row * FRAMES + frame) * LATENT + latent
    weights = weight_ptr + latent * WIDTH + column
    weight, bias = tl.load(weights, column < WIDTH, 0.0), tl.load(bias_ptr + latent)
    await_inputs(OVERLAP)
    step, guidance = tl.load(step_ptr + row), tl.load(guidance_ptr + row)
    x, size = tl.load(x_ptr + offsets, is_frame), tl.load(step_sizes_ptr + step)
    # Every row reads this: a mask would have to wait for `step`.
    previous = tl.load(previous_ptr + offsets, is_frame)
    factor = tl.load(extrapolations_ptr + step)
    sums, squares = tl.zeros((LATENT, 16), tl.float32), tl.zeros((16,), tl.float32)
    for first in tl.range(0, WIDTH, BLOCK, num_stages=1):
        if WIDTH > BLOCK:
            weight = tl.load(weights + first, first + column < WIDTH, 0.0)
        hidden = tl.load(tokens + first, is_token & (first + column < WIDTH), 0.0)
        sums = tl.dot(weight, hidden.T, sums, input_precision="ieee")
        squares += tl.sum(hidden.to(tl.float32) * hidden.to(tl.float32), 1)
    velocities = sums * tl.rsqrt(squares / WIDTH + eps)[None, :] + bias
    guided, plain = velocities.reshape(LATENT, 8, 2).split()
    if BRANCHES == 2:
        plain = tl.where(is_frame, plain, 0.0)
        plain *= tl.sum(guided * plain) / (tl.sum(plain * plain) + EPSILON)
        guided = plain + guidance * (guided - plain)
    tl.debug_barrier()  # every warp has read `step`, `x` and `previous`
    tl.store(previous_ptr + offsets, guided, is_frame)
    guided = tl.where(factor != 0, guided + factor * (guided - previous), guided)
    tl.store(x_ptr + offsets, x - size * guided, is_frame)
    tl.store(step_ptr + row, step + (size != 0))


def euler_step_triton(
    x: Tensor,
    hidden: Tensor,
    eps: float,
    weight: Tensor,
    bias: Tensor,
    guidance: Tensor,
    step: Tensor,
    step_sizes: Tensor,
    extrapolations: Tensor,
    previous: Tensor,
) -> None:
    rows, *sizes, width = hidden.shape
    # Hopper can hold all 16-bit weights, and so reads them while the kernel before still runs.
    block_bytes = BLOCK_BYTES * (4 if architecture(x.device) == 90 and weight.itemsize == 2 else 1)
    block = min(triton.next_power_of_2(width), block_bytes // weight.itemsize)
    _euler_step_kernel[(rows,)](
        *(x, hidden, eps, weight, bias, guidance, step, step_sizes, extrapolations, previous),
        *(*sizes, width, len(weight), block),
        num_warps=WARPS,
        **overlap(x.device),
    )


euler_step = by_device(euler_step_torch, euler_step_triton)
