"""The diffusion transformer, which gives the flow solver its velocities, and the stop head."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_voxtalker.kernels.dit_tokens import TIME_TOKEN, assemble, update_qkv
from vllm_voxtalker.kernels.euler import euler_step
from vllm_voxtalker.kernels.linear import linear_torch
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.flow import extrapolations, schedules
from vllm_voxtalker.model.transformer import LocalStack, Precision

NAME = "feat_decoder.estimator"


class DitContext(NamedTuple):
    """What stays the same throughout a solve."""

    tokens: Tensor  # [rows, branches, tokens, hidden]
    qkv: Tensor  # the first layer's, for those

    def first(self, rows: int, branches: int = 2) -> "DitContext":
        return DitContext(self.tokens[:rows, :branches], self.qkv[:rows, :branches])


class Dit:
    """Each row is two sequences: the first sees the LMs' tokens, the second zeros for them.

    The first layer's queries, keys and values need no full matmul in each call: six tokens don't
    change, the time has a table, and a noisy frame is a linear function of few values.
    """

    def __init__(
        self, checkpoint: Checkpoint, config: VoxConfig, precision: Precision, bank: AdapterBank
    ) -> None:
        shape, dtype, latent = config.dit, precision.dtype, config.feat_dim
        hidden, lm_hidden = shape.hidden, config.scaffold.hidden
        self._from_scaffold, self._from_residual = (
            bank.adapt(checkpoint.dense(name, hidden, lm_hidden, dtype))
            for name in ("lm_to_dit_proj", "res_to_dit_proj")
        )
        self._from_previous = checkpoint.dense(f"{NAME}.cond_proj", hidden, latent, dtype)
        self._from_noisy = checkpoint.dense(f"{NAME}.in_proj", hidden, latent, dtype)
        self._stack = LocalStack(
            checkpoint, f"{NAME}.decoder", shape, config.lm_config, precision, bank, alone=True
        )
        gain = checkpoint.take(f"{NAME}.decoder.norm.weight", hidden)
        out = checkpoint.dense(f"{NAME}.out_proj", latent, hidden, torch.float32)
        self._out = out.after_gain(gain, dtype)
        self._eps = shape.eps

        times, sizes = schedules(dtype, checkpoint.device)
        embedded = _embed_times(checkpoint, "time_mlp", times, hidden)
        embedded += _embed_times(checkpoint, "delta_time_mlp", times.new_zeros(1), hidden)
        self._time_tokens, self._step_sizes = embedded.to(dtype), sizes
        self._extrapolations = extrapolations(checkpoint.device)

        first_noisy = TIME_TOKEN + 1 + config.patch_size
        self._noisy = range(first_noisy, first_noisy + config.patch_size)

        self._folded: tuple[Tensor, Tensor, Tensor, float] | None = None  # for `update_qkv`
        if not (qkv := self._stack.first_qkv.base).is_fp8:
            wide, noisy = qkv.weight.float(), self._from_noisy
            weight, bias = (wide @ noisy.weight.float()).to(dtype), wide @ noisy.bias.float()
            self._folded = linear_torch(self._time_tokens, qkv), weight, bias, shape.eps

    def new_context(self, rows: int) -> DitContext:
        """Buffers for `condition` to write to."""
        widths = self._time_tokens.shape[1], len(self._stack.first_qkv.base.weight)
        new = self._time_tokens.new_zeros
        return DitContext(*(new(rows, 2, self._noisy.stop, width) for width in widths))

    def condition(self, context: DitContext, lm_outputs: Tensor, previous: Tensor) -> None:
        """`lm_outputs` [rows, 2 * LM hidden] is the backbone's; `previous` is the patch before,
        [rows, frames, latent]."""
        tokens, (scaffold, residual) = context.tokens, lm_outputs.chunk(2, 1)
        tokens[:, 0, 0] = self._from_scaffold(scaffold)
        tokens[:, 0, 1] = self._from_residual(residual)
        tokens[:, :, TIME_TOKEN + 1 : self._noisy.start] = self._from_previous(previous)[:, None]
        if self._keeps_qkv(tokens):
            context.qkv.flatten(0, 2).copy_(self._stack.first_qkv(tokens.flatten(0, 2)))

    def _keeps_qkv(self, tokens: Tensor) -> bool:
        """If this holds for a call, it held for its solve's `condition`."""
        is_plain = self._folded is not None and self._stack.first_qkv.is_base
        return (
            is_plain and tokens.shape[1] == 2 and not self._stack.runs_at_once(tokens.flatten(0, 1))
        )

    def advance(
        self, context: DitContext, x: Tensor, guidance: Tensor, step: Tensor, velocity: Tensor
    ) -> None:
        """Take one solver step on `x` [rows, frames, latent] fp32, in place.

        `step` [rows] is each row's place in `flow.schedules`, and is advanced too. Given only the
        first sequence of each row's `context`, the step has no guidance. `velocity`, like `x`,
        carries one step's to the next, which only Adams-Bashforth needs.
        """
        rows, branches = context.tokens.shape[:2]
        inputs = self._time_tokens, self._from_noisy.weight, self._from_noisy.bias
        tokens, qkv = assemble(context.tokens, x, step, *inputs), None
        if self._folded and self._keeps_qkv(tokens):
            update_qkv(context.qkv, tokens, x, step, *self._folded)
            qkv = context.qkv.flatten(0, 1)
        hidden = self._stack(tokens.flatten(0, 1), self._noisy, qkv)
        hidden = hidden.view(rows, branches, x.shape[1], -1)
        out = self._eps, self._out.weight, self._out.bias
        euler_step(
            x, hidden, *out, guidance, step, self._step_sizes, self._extrapolations, velocity
        )


def time_features(times: Tensor, hidden: int) -> Tensor:
    """Sinusoids in the times' own type. In bfloat16 the fast ones are far from the exact ones,
    and they are what the reference gives the weights."""
    half = hidden // 2
    index = torch.arange(half, dtype=times.dtype, device=times.device)
    angles = 1000 * times[:, None] * torch.exp(index * (-math.log(10_000) / (half - 1)))
    return torch.cat((angles.sin(), angles.cos()), 1)


def _embed_times(checkpoint: Checkpoint, name: str, times: Tensor, hidden: int) -> Tensor:
    first, second = (
        checkpoint.dense(f"{NAME}.{name}.linear_{i}", hidden, hidden, torch.float32) for i in (1, 2)
    )
    return second(F.silu(first(time_features(times, hidden).float())))


class StopHead:
    """Whether the coming patch is a row's last: `solves.stops` of `hidden` and `margin`."""

    def __init__(self, checkpoint: Checkpoint, config: VoxConfig, dtype: torch.dtype) -> None:
        hidden = config.scaffold.hidden
        self._first = checkpoint.dense("stop_proj", hidden, hidden, dtype)
        go_on, stop = checkpoint.take("stop_head.weight", 2, hidden)
        self.margin = stop - go_on

    def hidden(self, lm_outputs: Tensor) -> Tensor:
        """From the backbone's [rows, 2 * hidden]."""
        scaffold, _ = lm_outputs.chunk(2, 1)
        return self._first(scaffold)
