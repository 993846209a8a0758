"""Sizes the cache for the work, and fits slots and graphs into the memory that is free.

Left alone, vLLM would fill the card with cache. The constants are from the full-size model on
Hopper.
"""

from functools import partial

from vllm.config import VllmConfig
from vllm.logger import init_logger

from vllm_voxtalker.engine.compat import INT8
from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.host import Card
from vllm_voxtalker.engine.shared.listener import listener_bytes
from vllm_voxtalker.model.sizes import (
    cache_bytes_per_token,
    lora_values_per_rank,
    stack_weights,
    weight_bytes,
)
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")

MIB, GIB = 1 << 20, 1 << 30
CONTEXT_BYTES = 520 * MIB  # CUDA reports what is free beside a context
RUNTIME_BYTES = 1750 * MIB  # the CUDA context, libraries, graphs, and encoding one clip
SLOT_BYTES = 5 * MIB  # a request's activations and decoder state, without its patches
TOKEN_BYTES = 64 << 10  # a prompt token's activations
FLOAT32_VAE_BYTES = 100 * MIB
TOKENS_PER_SLOT = 640  # in the cache: a piece, and a clip of 60 s
LEAST_TOKENS_PER_SLOT = 384  # where memory is short: a piece, and a clip of about 30 s
VOICE_TOKENS = 1000 * 64  # keeps 1,000 voices of 10 s in the prefix cache
MARGIN_BYTES = 2 * GIB  # vLLM keeps over a GiB back, which a small card can't spare
# Slots, and tokens in a step, which is also the size of the largest graph.
SIZES = (
    (512, 2048),
    (256, 2048),
    (128, 1024),
    (64, 1024),
    (48, 512),
    (32, 512),
    (16, 512),
    (8, 512),
)


def fit_to_memory(config: VllmConfig, cards: list[Card]) -> None:
    """By the fullest of `cards`. With none, the engines are elsewhere and are taken to fit."""
    model, scheduler, cache = config.model_config, config.scheduler_config, config.cache_config
    vox, width = vox_config(model), model.dtype.itemsize
    shards = config.parallel_config.tensor_parallel_size
    per_token = cache_bytes_per_token(vox, width, shards)
    per_slot = SLOT_BYTES * width // 2 + model.max_model_len * vox.patch_values * width
    weights = partial(weight_bytes, vox, width, shards=shards)
    fixed = RUNTIME_BYTES + weights(model.quantization == "fp8", model.quantization == INT8)
    if lora := config.lora_config:
        fixed += lora.max_loras * lora.max_lora_rank * lora_values_per_rank(vox) * width
        if model.quantization != "fp8":  # the copy that an adapter is merged into
            fixed += stack_weights(vox.dit) * width
    if Settings.from_additional_config(config.additional_config).float32_vae:
        fixed, per_slot = fixed + FLOAT32_VAE_BYTES, per_slot + SLOT_BYTES

    def besides_cache(slots: int, tokens: int) -> int:
        return fixed + slots * per_slot + tokens * TOKEN_BYTES

    def need(slots: int, tokens: int) -> int:
        cached = max(slots * LEAST_TOKENS_PER_SLOT, longest)
        return besides_cache(slots, tokens) + cached * per_token

    def wanted_cache(slots: int) -> int:
        return max(slots * TOKENS_PER_SLOT + VOICE_TOKENS, longest) * per_token

    longest = model.max_model_len + 256
    slots, tokens = asked = scheduler.max_num_seqs, scheduler.max_num_batched_tokens
    is_fixed = cache.kv_cache_memory_bytes or cache.num_gpu_blocks_override
    fills_budget = cache.gpu_memory_utilization or cache.enable_extensible_kv_cache
    if not cards:
        if not (is_fixed or fills_budget):
            cache.kv_cache_memory_bytes = wanted_cache(slots)
        return
    card = min(cards, key=lambda card: card.free)
    if set_aside := listener_bytes(config):  # they start after the engine
        logger.info("%.1f GiB of GPU memory is set aside for the listener.", set_aside / GIB)
    free = max(0, card.free + CONTEXT_BYTES - set_aside)
    if is_fixed:
        needed = besides_cache(*asked) + (cache.kv_cache_memory_bytes or 0)
        _require(needed, free, set_aside, "Ask for a smaller cache, or leave its size out.")
        if cache.kv_cache_memory_bytes and not cache.gpu_memory_utilization:
            cache.gpu_memory_utilization = (needed - RUNTIME_BYTES) / card.total
        return
    budget = min(free, int((cache.gpu_memory_utilization or 1) * card.total))
    if cache.enable_extensible_kv_cache:  # vLLM refuses it beside a cache that we have sized
        advice = "Remove --enable-extensible-kv-cache, and the plugin fits what is free."
        _require(need(*asked) + MARGIN_BYTES, budget, set_aside, advice, is_capped=budget < free)
    if budget >= need(*asked) + MARGIN_BYTES:
        if fills_budget:  # vLLM sizes the cache
            if set_aside:
                left = (free - RUNTIME_BYTES) / card.total
                cache.gpu_memory_utilization = min(cache.resolved_gpu_memory_utilization, left)
            return
        spare = budget - besides_cache(*asked) - MARGIN_BYTES
    else:
        least_tokens = 0 if scheduler.enable_chunked_prefill else tokens
        sizes = [(min(s, slots), max(min(t, tokens), least_tokens)) for s, t in SIZES]
        advice = "Raise it, or leave it out." if budget < free else "Free some."
        if not model.quantization:
            saved = (weights() - weights(int8=True)) / GIB
            advice += f" --quantization {INT8} needs {saved:.1f} GiB less."
        if model.quantization != "fp8" and card.architecture >= 89:
            advice += " --quantization fp8 needs the least."
        _require(need(*sizes[-1]), budget, set_aside, advice, is_capped=budget < free)
        slots, tokens = next(size for size in sizes if need(*size) <= budget)
        spare = budget - besides_cache(slots, tokens)
    scheduler.max_num_seqs, scheduler.max_num_batched_tokens = slots, tokens
    cache.kv_cache_memory_bytes = spare if fills_budget else min(spare, wanted_cache(slots))
    taken = besides_cache(slots, tokens) + cache.kv_cache_memory_bytes
    # With a cache of fixed size, this is only what vLLM wants to see free as it starts.
    cache.gpu_memory_utilization = (taken - RUNTIME_BYTES) / card.total
    logger.info(
        "%.1f GiB of GPU memory is free: running %d slots and steps of up to %d tokens in about "
        "%.1f GiB, of which %.2f GiB is the cache.",
        *(budget / GIB, slots, tokens, taken / GIB, cache.kv_cache_memory_bytes / GIB),
    )


def _require(
    needed: int, budget: int, set_aside: int, advice: str, is_capped: bool = False
) -> None:
    if needed > budget:
        limit = "--gpu-memory-utilization allows" if is_capped else "the GPU has free"
        beside = f" beside the listener's {set_aside / GIB:.2f}" if set_aside else ""
        raise ValueError(
            f"VoxCPM2 needs {needed / GIB:.2f} GiB of GPU memory with these flags, and {limit} "
            f"{budget / GIB:.2f} GiB{beside}. {advice}"
        )
