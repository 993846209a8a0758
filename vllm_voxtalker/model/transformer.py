"""The MiniCPM layer, of which both LMs, the local encoder and the DiT are made."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import MAX_LENGTH
from vllm_voxtalker.kernels.hopper.stack import Stack
from vllm_voxtalker.kernels.linear import Rows, add_attended, gate_rounded, linear
from vllm_voxtalker.kernels.matrix import Matrix, gate_excess
from vllm_voxtalker.model.adapter_bank import NO_ADAPTERS, AdapterBank, Fusion, MatrixAdapters
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import LmConfig, StackShape


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    fp8: bool = False  # for the layers' matmuls
    int8: bool = False  # for the weights of the LMs' layers


@dataclass(frozen=True)
class Shard:
    """This process's part of a layer, under tensor parallelism."""

    rank: int = 0
    size: int = 1
    all_reduce: Callable[[Tensor], Tensor] = lambda x: x

    def of(self, tensor: Tensor, dim: int) -> Tensor:
        return tensor.chunk(self.size, dim)[self.rank]

    def add_matmul(self, stream: Tensor, x: Rows, matmul: "Matmul") -> Tensor:
        """`stream` plus the matmul, summed over all shards. `stream` may be overwritten."""
        return self.all_reduce(matmul(x, stream if self.rank == 0 else None))


WHOLE = Shard()


@dataclass(frozen=True)
class Matmul:
    base: Matrix
    adapters: MatrixAdapters | None

    @property
    def matrix(self) -> Matrix:
        return self.base if self.adapters is None else self.adapters.adapted(self.base)

    @property
    def is_base(self) -> bool:
        """Whether the adapters that are chosen now leave it alone."""
        matrix = self.matrix
        return matrix.weight is self.base.weight and matrix.low_rank is None

    def __call__(self, x: Rows, add_to: Tensor | None = None) -> Tensor:
        return linear(x, self.matrix, add_to)


class Layer:
    """Norm gains and the muP branch scale are folded into the four matrices; see `Matrix`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        shape: StackShape,
        precision: Precision,
        shard: Shard = WHOLE,
        bank: AdapterBank = NO_ADAPTERS,
        merges: bool = False,
    ) -> None:
        hidden, ffn = shape.hidden, shape.ffn
        q_width, kv_width = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

        def fused(fusion: Fusion, has_norm: bool = False) -> Tensor:
            fold = (lambda weight: weight) if has_norm and precision.int8 else fusion.fold_columns
            parts = [
                fold(checkpoint.take(f"{layer}.weight", outputs, fusion.inputs))
                for layer, outputs in fusion.outputs.items()
            ]
            return fusion.join_rows(parts).contiguous()

        def matmul(
            fusion: Fusion, weight: Tensor, eps: float | None = None, gated: bool = False
        ) -> Matmul:
            matrix = Matrix(weight, eps, gated)
            if precision.fp8:
                matrix = matrix.in_fp8()
            elif precision.int8:
                ones = weight.new_ones(hidden)
                gain = None if eps is None else fusion.fold_columns(ones).to(precision.dtype)
                matrix = matrix.in_int8(gain)
            else:
                matrix = replace(matrix, weight=weight.to(precision.dtype))
            if (adapters := bank.adapters_for(fusion, weight)) and merges and not precision.fp8:
                adapters.keep_copy_of(matrix.weight)
            return Matmul(matrix, adapters)

        def opening(norm: str, outputs: dict[str, int], gated: bool) -> Fusion:
            gain = checkpoint.take(f"{name}.{norm}.weight", hidden)

            def join_rows(parts: list[Tensor]) -> Tensor:
                parts = [shard.of(part, 0) for part in parts]
                return torch.stack(parts, 1).flatten(0, 1) if gated else torch.cat(parts)

            layers = {f"{name}.{part}_proj": width for part, width in outputs.items()}
            return Fusion(layers, hidden, gain.mul, join_rows)

        def closing(part: str, inputs: int) -> Fusion:
            layers, scale = {f"{name}.{part}_proj": hidden}, shape.branch_scale
            return Fusion(layers, inputs, lambda weight: shard.of(weight, 1) * scale)

        widths = {"self_attn.q": q_width, "self_attn.k": kv_width, "self_attn.v": kv_width}
        qkv, out = opening("input_layernorm", widths, gated=False), closing("self_attn.o", q_width)
        gate_up = opening("post_attention_layernorm", {"mlp.gate": ffn, "mlp.up": ffn}, gated=True)
        gate_weight, down = fused(gate_up, has_norm=True), closing("mlp.down", ffn)
        if precision.fp8:
            gate_weight, gate_up, down = _evened_out(gate_weight, gate_up, down)
        # [tokens, hidden] -> each token's queries, keys and values, side by side.
        self.qkv = matmul(qkv, fused(qkv, has_norm=True), shape.eps)
        self._out = matmul(out, fused(out))
        self._gate_up = matmul(gate_up, gate_weight, shape.eps, gated=True)
        self._down = matmul(down, fused(down))
        self._shard = shard

    @property
    def matrices(self) -> list[Matrix]:
        return [matmul.matrix for matmul in (self.qkv, self._out, self._gate_up, self._down)]

    def finish(self, stream: Tensor, attended: Tensor) -> Tensor:
        """The rest of the layer, after attention. It may overwrite `stream`."""
        return self.feed_forward(self._shard.add_matmul(stream, attended, self._out))

    def attend(self, stream: Tensor, sequences: Sequences) -> Tensor:
        """`stream` plus the attention of a `LocalStack`, which is never sharded. In place."""
        return add_attended(sequences, self._out.matrix, stream)

    def feed_forward(self, stream: Tensor) -> Tensor:
        gate = self._gate_up.matrix
        rounds = gate.is_all_fp8 and self._down.matrix.is_all_fp8
        gated = gate_rounded(stream, gate) if rounds else linear(stream, gate)
        return self._shard.add_matmul(stream, gated, self._down)


def _evened_out(weight: Tensor, gate: Fusion, down: Fusion) -> tuple[Tensor, Fusion, Fusion]:
    """Moves `gate_excess` from the gate's `weight` to the next matrix, in their adapters too."""
    excess = gate_excess(weight)
    divisors = torch.stack((torch.ones_like(excess), excess), 1).view(-1, 1)
    return (
        weight / divisors,
        replace(gate, join_rows=lambda parts: gate.join_rows(parts) / divisors),
        replace(down, fold_columns=lambda columns: down.fold_columns(columns) * excess),
    )


def rope_table(lm: LmConfig, head_size: int, positions: int, device: torch.device) -> Tensor:
    """LongRoPE's cosines, then sines: [positions, head_size] in fp32."""
    scaling = lm.rope_scaling
    trained = scaling.original_max_position_embeddings
    stretch = lm.max_position_embeddings / trained
    factors = torch.tensor(
        scaling.long_factor if stretch > 1 else scaling.short_factor, dtype=torch.float64
    )
    frequencies = lm.rope_theta ** -(torch.arange(0, head_size, 2).double() / head_size) / factors
    angles = torch.outer(torch.arange(positions).double(), frequencies)
    gain = math.sqrt(1 + math.log(stretch) / math.log(trained))
    return (gain * torch.cat((angles.cos(), angles.sin()), 1)).to(device, torch.float32)


class LocalStack:
    """A transformer over many short sequences, each attending to the whole of itself."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        shape: StackShape,
        lm: LmConfig,
        precision: Precision,
        bank: AdapterBank = NO_ADAPTERS,
        alone: bool = False,
    ) -> None:
        """With `alone`, nothing else needs the GPU meanwhile, so one kernel may hold every SM."""
        self._layers = [
            Layer(checkpoint, f"{name}.layers.{i}", shape, precision, bank=bank, merges=True)
            for i in range(shape.layers)
        ]
        self._rope = rope_table(lm, shape.head_size, MAX_LENGTH.value, checkpoint.device)
        self._heads = shape.heads
        self._at_once = Stack(self._rope) if alone else None

    @property
    def first_qkv(self) -> Matmul:
        return self._layers[0].qkv

    def runs_at_once(self, tokens: Tensor) -> bool:
        return bool(self._at_once and self._at_once.takes(tokens, self._matrices))

    @property
    def _matrices(self) -> list[list[Matrix]]:
        return [layer.matrices for layer in self._layers]

    def __call__(self, tokens: Tensor, wanted: range, qkv: Tensor | None = None) -> Tensor:
        """[sequences, length, hidden] -> [sequences * len(wanted), hidden], before the last norm.

        The last layer computes only the `wanted` tokens. `tokens` is overwritten. `qkv` is the
        result of `first_qkv`, if the caller has it.
        """
        if self._at_once and self.runs_at_once(tokens):
            return self._at_once(tokens, self._matrices, wanted)
        sequences, length, hidden = tokens.shape
        for layer in self._layers:
            queries = wanted if layer is self._layers[-1] else range(length)
            if qkv is None:
                qkv = layer.qkv(tokens.view(-1, hidden)).view(sequences, length, -1)
            stream = tokens[:, queries.start : queries.stop].contiguous().view(-1, hidden)
            stream = layer.attend(stream, Sequences(qkv, self._rope, self._heads, queries))
            qkv = None  # so that the gate's result takes its memory, which the L2 cache holds
            tokens = layer.feed_forward(stream).view(sequences, -1, hidden)
        return tokens.view(-1, hidden)
