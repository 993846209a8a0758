"""Fits slots, graphs and the cache into the memory that is free.

On a roomy card vLLM sizes the cache itself, but it keeps over a GiB in hand, which a small card
can't spare. The constants are from the full-size model on Hopper, whose CUDA context is large.
"""

from typing import NamedTuple

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.import_utils import import_pynvml

from vllm_voxtalker.engine.hf_config import vox_config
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
RUNTIME_BYTES = 1750 * MIB  # the CUDA context, libraries, graphs, and encoding one clip
SLOT_BYTES = 5 * MIB  # a request's activations and decoder state, without its patches
TOKEN_BYTES = 64 << 10  # a prompt token's activations
FLOAT32_VAE_BYTES = 100 * MIB
CACHED_TOKENS_PER_SLOT = 384  # a piece, and a clip of about 30 s
VLLM_MARGIN_BYTES = 2 * GIB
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


class Memory(NamedTuple):
    free: int
    total: int


def read_memory(config: VllmConfig) -> Memory | None:
    """Of the fullest card that this host's engines use. NVML needs no CUDA context."""
    nvml, parallel = import_pynvml(), config.parallel_config
    count = parallel.world_size * parallel.data_parallel_size_local
    if parallel._api_process_count > 1 and parallel._api_process_rank >= 0:
        return None  # an API worker reads the flags again, once the engines hold the memory
    try:
        nvml.nvmlInit()
        try:
            indices = parallel.assigned_physical_gpu_ids or [
                current_platform.device_id_to_physical_device_id(index)
                for index in range(min(count, current_platform.device_count()))
            ]
            cards = map(nvml.nvmlDeviceGetMemoryInfo, map(nvml.nvmlDeviceGetHandleByIndex, indices))
            return min((Memory(card.free, card.total) for card in cards), default=None)
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        logger.warning(
            "The GPU's free memory can't be read (%s), so nothing is sized by it.", error
        )
        return None


def fit_to_memory(config: VllmConfig, memory: Memory) -> None:
    model, scheduler, cache = config.model_config, config.scheduler_config, config.cache_config
    vox, width = vox_config(model), model.dtype.itemsize
    shards = config.parallel_config.tensor_parallel_size
    per_token = cache_bytes_per_token(vox, width, shards)
    per_slot = SLOT_BYTES * width // 2 + model.max_model_len * vox.patch_values * width
    fixed = RUNTIME_BYTES + weight_bytes(vox, width, model.quantization == "fp8", shards)
    if lora := config.lora_config:
        fixed += lora.max_loras * lora.max_lora_rank * lora_values_per_rank(vox) * width
        if model.quantization != "fp8":  # the copy that an adapter is merged into
            fixed += stack_weights(vox.dit) * width
    if Settings.from_additional_config(config.additional_config).float32_vae:
        fixed, per_slot = fixed + FLOAT32_VAE_BYTES, per_slot + SLOT_BYTES

    def besides_cache(slots: int, tokens: int) -> int:
        return fixed + slots * per_slot + tokens * TOKEN_BYTES

    def need(slots: int, tokens: int) -> int:
        cached = max(slots * CACHED_TOKENS_PER_SLOT, model.max_model_len + 256)
        return besides_cache(slots, tokens) + cached * per_token

    if set_aside := listener_bytes(config):  # they start after the engine
        logger.info("%.1f GiB of GPU memory is set aside for the listener.", set_aside / GIB)
    free = max(0, memory.free - set_aside)
    asked = scheduler.max_num_seqs, scheduler.max_num_batched_tokens
    if cache.kv_cache_memory_bytes or cache.num_gpu_blocks_override:
        needed = besides_cache(*asked) + (cache.kv_cache_memory_bytes or 0)
        _require(needed, free, set_aside, "Ask for a smaller cache, or leave its size out.")
        return
    share = cache.gpu_memory_utilization or 1
    budget = min(free, int(share * memory.total))
    if budget >= need(*asked) + VLLM_MARGIN_BYTES:
        logger.info("%.1f GiB of GPU memory is free: running %d slots.", budget / GIB, asked[0])
        if set_aside:
            left = (free - RUNTIME_BYTES) / memory.total
            cache.gpu_memory_utilization = min(cache.resolved_gpu_memory_utilization, left)
        return
    least_tokens = 0 if scheduler.enable_chunked_prefill else asked[1]
    sizes = [(min(s, asked[0]), max(min(t, asked[1]), least_tokens)) for s, t in SIZES]
    advice = "Raise it, or leave it out." if budget < free else "Free some."
    if model.quantization != "fp8":
        advice += " On Ada or later, --quantization fp8 needs less."
    _require(need(*sizes[-1]), budget, set_aside, advice, is_capped=budget < free)
    slots, tokens = next(size for size in sizes if need(*size) <= budget)
    scheduler.max_num_seqs, scheduler.max_num_batched_tokens = slots, tokens
    cache.kv_cache_memory_bytes = budget - besides_cache(slots, tokens)
    # With a cache of fixed size, this is only what vLLM wants to see free as it starts.
    cache.gpu_memory_utilization = (budget - RUNTIME_BYTES) / memory.total
    logger.info(
        "%.1f GiB of GPU memory is free: running %d slots, steps and graphs of up to %d tokens, "
        "and a cache of %.2f GiB.",
        *(budget / GIB, slots, tokens, cache.kv_cache_memory_bytes / GIB),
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
