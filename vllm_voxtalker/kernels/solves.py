"""What comes before a solve's first call of the DiT, and after its last.

In PyTorch these are some forty tiny launches, which would be 3% of a step for one request.
"""

import math
from typing import Generic, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import await_inputs, by_device, overlap

Column = TypeVar("Column")

# SplitMix64's constants, as int64.
GOLDEN, FIRST_FACTOR, SECOND_FACTOR = (
    tl.constexpr(value - 2**64)
    for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
ANGLE_UNIT = tl.constexpr(2 * math.pi / 2**24)


class Jobs(NamedTuple, Generic[Column]):
    """The columns of a matrix of int64, which has a row for each patch to make."""

    batch_row: Column
    previous_row: Column  # in the table of patches
    target_row: Column  # likewise
    position: Column
    noise_key: Column
    first_step: Column  # in `flow.schedules`
    token: Column  # to report
    token_at_stop: Column  # to report instead, if the stop head fires
    adapter: Column  # a slot of the bank


def noise(keys: Tensor, positions: Tensor, values: int) -> Tensor:
    """Standard normal [rows, values] in fp32, a function of each row's key and position alone."""
    counter = positions[:, None] * values + torch.arange(values, device=keys.device)
    bits = keys[:, None] + counter * GOLDEN.value
    bits = (bits ^ (bits >> 30) & (2**34 - 1)) * FIRST_FACTOR.value
    bits = (bits ^ (bits >> 27) & (2**37 - 1)) * SECOND_FACTOR.value
    bits ^= (bits >> 31) & (2**33 - 1)
    radius = (((bits >> 40) & 0xFFFFFF) + 1).float() / 2**24
    angle = ((bits >> 16) & 0xFFFFFF).float() * ANGLE_UNIT.value
    return torch.sqrt(-2 * radius.log()) * angle.cos()


def stops(hidden: Tensor, margin: Tensor) -> Tensor:
    """The rest of the stop head, after its first layer."""
    return (F.silu(hidden.float()) * margin).sum(1) > 0


def begin_solves_torch(
    x: Tensor, step: Tensor, taken: Tensor, jobs: Jobs[Tensor], lm_outputs: Tensor, table: Tensor
) -> Tensor:
    """Fill a row for each job: `x` with its noise, `step` with its first step, and `taken` with
    its row of `lm_outputs`. Returns the previous patches from `table`, shaped like `x`."""
    x.copy_(noise(jobs.noise_key, jobs.position, table.shape[1]).view_as(x))
    step.copy_(jobs.first_step)
    taken.copy_(lm_outputs[jobs.batch_row])
    return table[jobs.previous_row].view_as(x)


def end_solves_torch(
    x: Tensor,
    hidden: Tensor,
    margin: Tensor,
    jobs: Jobs[Tensor],
    table: Tensor,
    tokens: Tensor,
    broken: int,
) -> None:
    """Write each job's patch `x` to `table`, and its token to `tokens`. That is `broken` if the
    patch is not finite. `hidden` and `margin` are for `stops`."""
    table[jobs.target_row] = patches = x.flatten(1).to(table.dtype)
    token = torch.where(stops(hidden, margin), jobs.token_at_stop, jobs.token)
    tokens[jobs.batch_row] = torch.where(patches.isfinite().all(1), token, broken)


@triton.jit
def _begin_kernel(
    x_ptr: tl.tensor,
    step_ptr: tl.tensor,
    taken_ptr: tl.tensor,
    batch_rows: tl.tensor,
    previous_rows: tl.tensor,
    positions: tl.tensor,
    noise_keys: tl.tensor,
    first_steps: tl.tensor,
    lm_outputs_ptr: tl.tensor,
    table_ptr: tl.tensor,
    previous_ptr: tl.tensor,
    STRIDE: tl.constexpr,
    VALUES: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, value, column = tl.program_id(0), tl.arange(0, VALUE_BLOCK), tl.arange(0, BLOCK)
    job, is_value = row * STRIDE, value < VALUES
    await_inputs(OVERLAP)
    taken = tl.load(lm_outputs_ptr + tl.load(batch_rows + job) * WIDTH + column, column < WIDTH)
    previous = tl.load(table_ptr + tl.load(previous_rows + job) * VALUES + value, is_value)
    first_step = tl.load(first_steps + job)
    bits = tl.load(noise_keys + job) + (tl.load(positions + job) * VALUES + value) * GOLDEN
    bits = (bits ^ (bits >> 30) & (2**34 - 1)) * FIRST_FACTOR
    bits = (bits ^ (bits >> 27) & (2**37 - 1)) * SECOND_FACTOR
    bits ^= (bits >> 31) & (2**33 - 1)
    radius = (((bits >> 40) & 0xFFFFFF) + 1).to(tl.float32) * 2.0**-24
    angle = ((bits >> 16) & 0xFFFFFF).to(tl.float32) * ANGLE_UNIT
    drawn = tl.sqrt_rn(-2 * tl.log(radius)) * tl.cos(angle)
    tl.store(x_ptr + row * VALUES + value, drawn, is_value)
    tl.store(step_ptr + row, first_step)
    tl.store(taken_ptr + row * WIDTH + column, taken, column < WIDTH)
    tl.store(previous_ptr + row * VALUES + value, previous, is_value)


@triton.jit
def _end_kernel(
    x_ptr: tl.tensor,
    hidden_ptr: tl.tensor,
    margin_ptr: tl.tensor,
    batch_rows: tl.tensor,
    target_rows: tl.tensor,
    usual_tokens: tl.tensor,
    stop_tokens: tl.tensor,
    table_ptr: tl.tensor,
    tokens_ptr: tl.tensor,
    BROKEN: tl.constexpr,
    STRIDE: tl.constexpr,
    VALUES: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, value, column = tl.program_id(0), tl.arange(0, VALUE_BLOCK), tl.arange(0, BLOCK)
    job, is_value = row * STRIDE, value < VALUES
    margin = tl.load(margin_ptr + column, column < WIDTH, 0.0)
    await_inputs(OVERLAP)
    target_row, batch_row = tl.load(target_rows + job), tl.load(batch_rows + job)
    token, token_at_stop = tl.load(usual_tokens + job), tl.load(stop_tokens + job)
    patch = tl.load(x_ptr + row * VALUES + value, is_value, 0.0).to(table_ptr.dtype.element_ty)
    hidden = tl.load(hidden_ptr + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
    token = tl.where(tl.sum(hidden * tl.sigmoid(hidden) * margin) > 0, token_at_stop, token)
    is_finite = tl.min((tl.abs(patch.to(tl.float32)) < float("inf")).to(tl.int32)) == 1
    tl.store(table_ptr + target_row * VALUES + value, patch, is_value)
    tl.store(tokens_ptr + batch_row, tl.where(is_finite, token, BROKEN))


def _sizes(jobs: Jobs[Tensor], table: Tensor, rows: Tensor) -> tuple[int, ...]:
    widths = table.shape[1], rows.shape[1]
    return jobs.token.stride(0), *widths, *map(triton.next_power_of_2, widths)


def begin_solves_triton(
    x: Tensor, step: Tensor, taken: Tensor, jobs: Jobs[Tensor], lm_outputs: Tensor, table: Tensor
) -> Tensor:
    previous = table.new_empty(x.shape)
    columns = jobs.batch_row, jobs.previous_row, jobs.position, jobs.noise_key, jobs.first_step
    _begin_kernel[(len(x),)](
        *(x, step, taken, *columns, lm_outputs, table, previous, *_sizes(jobs, table, taken)),
        num_warps=8,
        **overlap(x.device),
    )
    return previous


def end_solves_triton(
    x: Tensor,
    hidden: Tensor,
    margin: Tensor,
    jobs: Jobs[Tensor],
    table: Tensor,
    tokens: Tensor,
    broken: int,
) -> None:
    columns = jobs.batch_row, jobs.target_row, jobs.token, jobs.token_at_stop
    _end_kernel[(len(x),)](
        *(x, hidden, margin, *columns, table, tokens, broken, *_sizes(jobs, table, hidden)),
        **overlap(x.device),
    )


begin_solves = by_device(begin_solves_torch, begin_solves_triton)
end_solves = by_device(end_solves_torch, end_solves_triton)
