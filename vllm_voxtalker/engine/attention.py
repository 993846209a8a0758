"""Keeps a GPU to the attention back ends that have been tested, each with graphs that suit it."""

import torch
from vllm.config import AttentionConfig, CUDAGraphMode, VllmConfig
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from vllm_voxtalker.engine.compat import is_unset

FLASH, TRITON = AttentionBackendEnum.FLASH_ATTN, AttentionBackendEnum.TRITON_ATTN
VLLM_DEFAULT_SPLITS = AttentionConfig.flash_attn_max_num_splits_for_cuda_graph


def choose_attention(config: VllmConfig, is_hopper: bool) -> None:
    """Blackwell gets FlashAttention 2, as Ampere and Ada do, where vLLM would choose FlashInfer."""
    attention, compilation = config.attention_config, config.compilation_config
    if attention.backend is None:
        attention.backend = TRITON if config.model_config.dtype == torch.float32 else FLASH
    if attention.backend not in (FLASH, TRITON) or attention.backend_per_kind:
        raise ValueError("VoxCPM2 runs only with --attention-backend FLASH_ATTN or TRITON_ATTN.")
    if attention.use_non_causal:
        raise ValueError("VoxCPM2's attention is causal: remove use_non_causal.")
    if attention.flash_attn_version is None:
        attention.flash_attn_version = 3 if is_hopper else 2
    if attention.flash_attn_version not in (2, 3 if is_hopper else 2):
        raise ValueError("VoxCPM2 runs only with flash_attn_version 2, or on Hopper 3.")
    # Splitting pays only past the length of any piece. At vLLM's default of 32 it adds a kernel
    # to each layer, and half a GiB of scratch space to the graphs.
    if attention.flash_attn_max_num_splits_for_cuda_graph == VLLM_DEFAULT_SPLITS:
        attention.flash_attn_max_num_splits_for_cuda_graph = 1

    # Only FlashAttention 3 can be captured whatever the batch holds. See `prepare_attn`.
    can_mix = attention.backend == FLASH and attention.flash_attn_version == 3
    if config.model_config.enforce_eager:
        return
    if is_unset(compilation.cudagraph_mode):
        compilation.cudagraph_mode = (
            CUDAGraphMode.FULL if can_mix else CUDAGraphMode.FULL_AND_PIECEWISE
        )
    if compilation.cudagraph_mode == CUDAGraphMode.FULL and not can_mix:
        raise ValueError("The cudagraph_mode FULL needs FlashAttention 3: remove it.")
