"""Chooses the LMs' attention on a GPU: our own, unless the flags ask for one of vLLM's."""

import torch
from vllm.config import AttentionConfig, CUDAGraphMode, VllmConfig
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from vllm_voxtalker.engine.compat import is_unset

FLASH, TRITON = AttentionBackendEnum.FLASH_ATTN, AttentionBackendEnum.TRITON_ATTN
VLLM_DEFAULT_SPLITS = AttentionConfig.flash_attn_max_num_splits_for_cuda_graph


def choose_attention(config: VllmConfig, is_hopper: bool) -> None:
    """Only our own is captured whole for any batch, and only vLLM's can be captured in pieces."""
    attention, compilation = config.attention_config, config.compilation_config
    if attention.use_non_causal:
        raise ValueError("VoxCPM2's attention is causal: remove use_non_causal.")
    graphs = None if is_unset(compilation.cudagraph_mode) else compilation.cudagraph_mode
    in_pieces = graphs is not None and graphs.has_piecewise_cudagraphs()
    named = attention.backend, attention.flash_attn_version, attention.backend_per_kind or None
    if is_vllms := in_pieces or named != (None, None, None):
        _choose_vllms(config, is_hopper)
    if config.model_config.enforce_eager:
        return
    if graphs is None:
        compilation.cudagraph_mode = (
            CUDAGraphMode.FULL_AND_PIECEWISE if is_vllms else CUDAGraphMode.FULL
        )
    elif graphs == CUDAGraphMode.FULL and is_vllms:
        raise ValueError(
            "The cudagraph_mode FULL needs VoxCPM2's own attention: remove that mode, or "
            "--attention-backend and flash_attn_version."
        )


def _choose_vllms(config: VllmConfig, is_hopper: bool) -> None:
    """Blackwell gets FlashAttention 2, as Ampere and Ada do, where vLLM would choose FlashInfer."""
    attention = config.attention_config
    if attention.backend is None:
        attention.backend = TRITON if config.model_config.dtype == torch.float32 else FLASH
    if attention.backend not in (FLASH, TRITON) or attention.backend_per_kind:
        raise ValueError("VoxCPM2's --attention-backend can only be FLASH_ATTN or TRITON_ATTN.")
    if attention.flash_attn_version is None:
        attention.flash_attn_version = 3 if is_hopper else 2
    if attention.flash_attn_version not in (2, 3 if is_hopper else 2):
        raise ValueError("VoxCPM2 runs only with flash_attn_version 2, or on Hopper 3.")
    # Splitting pays only past the length of any piece. At vLLM's default of 32 it adds a kernel
    # to each layer, and half a GiB of scratch space to the graphs.
    if attention.flash_attn_max_num_splits_for_cuda_graph == VLLM_DEFAULT_SPLITS:
        attention.flash_attn_max_num_splits_for_cuda_graph = 1
