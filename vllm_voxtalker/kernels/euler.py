"""One guided Euler step of the flow solver."""

import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap

EPSILON = tl.constexpr(1e-8)


def euler_step_torch(
    x: Tensor, velocities: Tensor, guidance: Tensor, step: Tensor, step_sizes: Tensor
) -> None:
    """Move `x` [rows, values] by `step_sizes[step]`, and advance `step` [rows], both in place.

    `velocities` [rows, 2, values] are with and without the conditioning. The second is first
    scaled to the first's projection on it (CFG-Zero*). With the first alone, [rows, 1, values],
    there is no guidance. A step size of 0 marks a finished row, which stays as it is.
    """
    guided, size = velocities[:, 0].float(), step_sizes[step]
    if velocities.shape[1] == 2:
        plain = velocities[:, 1].float()
        fit = (guided * plain).sum(1, keepdim=True) / (
            plain.square().sum(1, keepdim=True) + EPSILON.value
        )
        guided = fit * plain + guidance[:, None] * (guided - fit * plain)
    x -= size[:, None] * guided
    step += size != 0


@triton.jit
def _euler_step_kernel(
    x_ptr: tl.tensor,
    velocities_ptr: tl.tensor,
    guidance_ptr: tl.tensor,
    step_ptr: tl.tensor,
    step_sizes_ptr: tl.tensor,
    BRANCHES: tl.constexpr,
    VALUES: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    value = tl.arange(0, BLOCK)
    live = value < VALUES
    await_inputs(OVERLAP)
    velocities = velocities_ptr + BRANCHES * row * VALUES + value
    guided = tl.load(velocities, live, 0.0).to(tl.float32)
    if BRANCHES == 2:
        plain = tl.load(velocities + VALUES, live, 0.0).to(tl.float32)
        plain *= tl.sum(guided * plain) / (tl.sum(plain * plain) + EPSILON)
        guided = plain + tl.load(guidance_ptr + row) * (guided - plain)
    step = tl.load(step_ptr + row)
    size = tl.load(step_sizes_ptr + step)
    x = tl.load(x_ptr + row * VALUES + value, live)
    x -= size * guided
    tl.store(x_ptr + row * VALUES + value, x, live)
    tl.store(step_ptr + row, step + (size != 0))


def euler_step_triton(
    x: Tensor, velocities: Tensor, guidance: Tensor, step: Tensor, step_sizes: Tensor
) -> None:
    rows, branches, values = velocities.shape
    block = triton.next_power_of_2(values)
    # One warp: a second one could read `step` after the first has advanced it.
    _euler_step_kernel[(rows,)](
        *(x, velocities, guidance, step, step_sizes, branches, values, block),
        num_warps=1,
        **overlap(x.device),
    )


euler_step = by_device(euler_step_torch, euler_step_triton)
