"""Paged causal attention in plain PyTorch, for the other models that meet our CPU platform."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.v1.attention.backend import AttentionImpl, AttentionMetadataBuilder, MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend


@dataclass(frozen=True)
class PagedBatch:
    query_starts: list[int]
    lengths: list[int]
    block_table: Tensor


class PagedBatchBuilder(AttentionMetadataBuilder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:  # abstract in the base class
        super().__init__(*args, **kwargs)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> PagedBatch:
        batch = common_attn_metadata
        lengths = batch.seq_lens[: batch.num_reqs].tolist()
        return PagedBatch(batch.query_start_loc.tolist(), lengths, batch.block_table_tensor)


class TorchAttention(AttentionImpl):
    """The cache is [blocks, key-value heads, block size, key then value]."""

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
        **extras: Any,
    ) -> None:
        special = alibi_slopes or sliding_window or logits_soft_cap or extras
        if special or attn_type != "decoder" or kv_cache_dtype != "auto":
            raise NotImplementedError("With no GPU, only plain causal attention is available.")
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale
        self.num_kv_heads, self.kv_cache_dtype = num_kv_heads, kv_cache_dtype

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        (tokens,) = torch.nonzero(slot_mapping >= 0, as_tuple=True)
        slots, block_size = slot_mapping[tokens], kv_cache.shape[2]
        kv_cache[slots // block_size, :, slots % block_size] = torch.cat((key, value), 2)[tokens]

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        batch: PagedBatch | None,
        output: Tensor,
        **_: Any,
    ) -> Tensor:
        if batch is None:  # a profiling run
            return output.zero_()
        for i, length in enumerate(batch.lengths):
            start, stop = batch.query_starts[i : i + 2]
            blocks = batch.block_table[i, : -(-length // kv_cache.shape[2])]
            cached = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            visible = torch.ones(stop - start, length, dtype=torch.bool).tril(length - stop + start)
            queries = query[None, start:stop].transpose(1, 2)
            keys, values = cached.chunk(2, 3)
            attended = F.scaled_dot_product_attention(
                queries, keys, values, visible, scale=self.scale, enable_gqa=True
            )
            output[start:stop] = attended[0].transpose(0, 1)
        return output


class TorchAttentionBackend(CPUAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[TorchAttention]:
        return TorchAttention

    @staticmethod
    def get_builder_cls() -> type[PagedBatchBuilder]:
        return PagedBatchBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(*args: Any, **kwargs: Any) -> list[MultipleOf]:
        return [MultipleOf(1)]
