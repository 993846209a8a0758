"""The MiniCPM layer, of which both LMs, the local encoder and the DiT are made."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_voxtalker.kernels.attention import MAX_LENGTH, attend
from vllm_voxtalker.kernels.linear import Matrix, linear
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import LmConfig, StackShape


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    fp8: bool = False  # for the layers' matrix products


@dataclass(frozen=True)
class Shard:
    """This process's part of a layer, under tensor parallelism."""

    rank: int = 0
    size: int = 1
    all_reduce: Callable[[Tensor], Tensor] = lambda x: x

    def of(self, tensor: Tensor, dim: int) -> Tensor:
        return tensor.chunk(self.size, dim)[self.rank]

    def add_product(self, stream: Tensor, x: Tensor, matrix: Matrix) -> Tensor:
        """`stream` plus the product, summed over all shards. `stream` may be overwritten."""
        return self.all_reduce(linear(x, matrix, stream if self.rank == 0 else None))


WHOLE = Shard()


class Layer:
    """Norm gains and the muP branch scale are folded into the four matrices."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        shape: StackShape,
        precision: Precision,
        shard: Shard = WHOLE,
    ) -> None:
        hidden, ffn = shape.hidden, shape.ffn
        q_width, kv_width = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

        def take(part: str, *size: int) -> Tensor:
            return checkpoint.take(f"{name}.{part}.weight", *size)

        def matrix(weight: Tensor, eps: float | None = None, gated: bool = False) -> Matrix:
            if precision.fp8:
                return Matrix(weight.contiguous(), eps, gated).quantized()
            return Matrix(weight.to(precision.dtype).contiguous(), eps, gated)

        widths = {"q": q_width, "k": kv_width, "v": kv_width}
        qkv = [shard.of(take(f"self_attn.{p}_proj", n, hidden), 0) for p, n in widths.items()]
        gate_up = [shard.of(take(f"mlp.{p}_proj", ffn, hidden), 0) for p in ("gate", "up")]
        gain = take("post_attention_layernorm", hidden)
        self._qkv = matrix(torch.cat(qkv) * take("input_layernorm", hidden), shape.eps)
        self._gate_up = matrix(torch.stack(gate_up, 1).flatten(0, 1) * gain, shape.eps, gated=True)
        scale = shape.branch_scale
        self._out = matrix(shard.of(take("self_attn.o_proj", hidden, q_width), 1) * scale)
        self._down = matrix(shard.of(take("mlp.down_proj", hidden, ffn), 1) * scale)
        self._shard = shard

    def qkv(self, stream: Tensor) -> Tensor:
        """[tokens, hidden] -> each token's queries, keys and values, side by side."""
        return linear(stream, self._qkv)

    def finish(self, stream: Tensor, attended: Tensor) -> Tensor:
        """The rest of the layer, after attention. It may overwrite `stream`."""
        stream = self._shard.add_product(stream, attended, self._out)
        return self._shard.add_product(stream, linear(stream, self._gate_up), self._down)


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
    ) -> None:
        self._layers = [
            Layer(checkpoint, f"{name}.layers.{i}", shape, precision) for i in range(shape.layers)
        ]
        self._rope = rope_table(lm, shape.head_size, MAX_LENGTH.value, checkpoint.device)
        self._heads = shape.heads

    def __call__(self, tokens: Tensor, wanted: range) -> Tensor:
        """[sequences, length, hidden] -> [sequences * len(wanted), hidden], before the last norm.

        The last layer computes only the `wanted` tokens. `tokens` is overwritten.
        """
        sequences, length, hidden = tokens.shape
        for layer in self._layers:
            queries = wanted if layer is self._layers[-1] else range(length)
            qkv = layer.qkv(tokens.view(-1, hidden)).view(sequences, length, -1)
            attended = attend(qkv, self._rope, self._heads, queries)
            stream = tokens[:, queries.start : queries.stop].contiguous().view(-1, hidden)
            tokens = layer.finish(stream, attended).view(sequences, -1, hidden)
        return tokens.view(-1, hidden)
