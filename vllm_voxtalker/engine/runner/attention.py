"""The LMs' attention. vLLM owns the cache and its blocks, and by default our kernel reads them."""

from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.attention import Attention, get_attention_context
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
)

from vllm_voxtalker.kernels.paged_attention import Pages, attend_paged
from vllm_voxtalker.kernels.rope import rotate


def uses_own_attention(config: VllmConfig) -> bool:
    """`defaults` names a back end only if the flags ask for one of vLLM's."""
    return current_platform.is_cpu() or config.attention_config.backend is None


class PagedAttention(Attention):
    def __init__(self, config: VllmConfig, heads: int, kv_heads: int, size: int, name: str) -> None:
        backend = OwnBackend if uses_own_attention(config) else None
        options = {"cache_config": config.cache_config, "prefix": name, "attn_backend": backend}
        super().__init__(heads, size, size**-0.5, kv_heads, **options)
        self._cache_config = config.cache_config

    def extra_repr(self) -> str:
        """vLLM's reads fields that `_Unused` lacks. Its development mode prints every layer."""
        return f"heads={self.num_heads}, backend={self.attn_backend.get_name()}"

    def attend(self, qkv: Tensor, positions: Tensor, table: Tensor | None) -> Tensor:
        if self.attn_backend is OwnBackend:
            return attend_paged(qkv, positions, table, self._pages(qkv))
        if table is not None:
            rotate(qkv, positions, table, self.num_heads + self.num_kv_heads)
        counts = self.num_heads, self.num_kv_heads, self.num_kv_heads
        return self(*qkv.split([count * self.head_size for count in counts], 1))

    def _pages(self, qkv: Tensor) -> Pages:
        batch, _, cache, slots = get_attention_context(self.layer_name)
        if batch is not None:
            return Pages(cache, slots, batch.query_start_loc, batch.block_table_tensor)
        # A warm-up, before there is a cache. All padding meets the same kernels.
        block = self.num_kv_heads, self._cache_config.block_size, 2 * self.head_size
        slots = qkv.new_full((len(qkv),), -1, dtype=torch.int64)
        zero = qkv.new_zeros(1, 1, dtype=torch.int32)
        return Pages(qkv.new_zeros(1, *block), slots, zero[0], zero)


class _Builder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # abstract in the base class
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, *_: Any, **__: Any) -> Any:
        return common_attn_metadata


class _Unused(AttentionImpl):
    """vLLM's layer must have one, but would give it neither the positions nor RoPE's table."""

    forward: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class OwnBackend(AttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[_Unused]:
        return _Unused

    @staticmethod
    def get_builder_cls() -> type[_Builder]:
        return _Builder
