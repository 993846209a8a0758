"""Fits vLLM's configuration to this model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from vllm.config import AttentionConfig, CompilationMode, CUDAGraphMode, ModelConfig, VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.models.config import VerifyAndUpdateConfig
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from vllm_voxtalker.engine import options
from vllm_voxtalker.engine.compat import is_unset
from vllm_voxtalker.engine.host import check_host
from vllm_voxtalker.engine.memory import fit_to_memory
from vllm_voxtalker.engine.runner.adapters import settle_lora_flags
from vllm_voxtalker.engine.runner.graphs import bucket_sizes
from vllm_voxtalker.engine.shared.lifetime import make_room_for_the_drain
from vllm_voxtalker.errors import StartError
from vllm_voxtalker.kernels.plans import ROW_CLASSES
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")

# Each slot holds 4 MiB of patches, and no card keeps many more streams faster than real time.
MAX_SLOTS = 512
MAX_GRAPHED_TOKENS = 2048
FEW_TOKENS = 128
FITTED_SIZES = "_VOXTALKER_FITTED_SIZES"  # a variable that only our own processes set
FLASH, TRITON = AttentionBackendEnum.FLASH_ATTN, AttentionBackendEnum.TRITON_ATTN
VLLM_DEFAULT_SPLITS = AttentionConfig.flash_attn_max_num_splits_for_cuda_graph

# What vLLM takes from the environment alone. A user's own value wins.
VARIABLES = {
    # Copying audio into the message is quicker than sending a frame for each request.
    "VLLM_MSGPACK_ZERO_COPY_THRESHOLD": 1 << 18,
    # An idle connection must outlast its client's pool, or a request may be sent as it closes.
    # aiohttp keeps one for 15 s, nginx and AWS's balancer 60, Go 90, and Google's balancer 600.
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": 620,
}


@contextmanager
def _refusing() -> Iterator[None]:
    """Marks a refusal as ours, for `startup` to show alone."""
    try:
        yield
    except ValueError as error:
        raise StartError(str(error)) from error


class SpeechDefaults(VerifyAndUpdateConfig):
    @staticmethod
    @_refusing()
    def verify_and_update_model_config(model: ModelConfig) -> None:
        options.refuse_unsupported_model(model)
        model.logits_processors = [options.VALIDATOR]
        model.generation_config = "vllm"
        model.trust_remote_code = False  # or vLLM's search for a chat template would run some
        if model.multimodal_config is not None:
            # A clip travels with its request; what is cached, by its hash, is its encoding.
            model.multimodal_config.mm_processor_cache_gb = 0

    @staticmethod
    @_refusing()
    def verify_and_update_config(config: VllmConfig) -> None:
        Settings.from_additional_config(config.additional_config)
        on_cpu = current_platform.is_cpu()
        # First, as on an old card vLLM has chosen a dtype that the user never asked for.
        cards = [] if on_cpu else check_host(config)
        options.refuse_unsupported(config)
        settle_lora_flags(config)
        make_room_for_the_drain(config)
        scheduler = config.scheduler_config
        scheduler.scheduler_cls, scheduler.policy = options.SCHEDULER, "priority"
        config.parallel_config.worker_cls = options.CPU_WORKER if on_cpu else options.GPU_WORKER
        if scheduler.max_num_seqs > MAX_SLOTS:
            logger.info("VoxCPM2 runs at most %d requests at a time; more will queue.", MAX_SLOTS)
            scheduler.max_num_seqs = MAX_SLOTS
        if not on_cpu:
            _choose_attention(config, current_platform.is_device_capability(90))
            fit_to_memory(config, cards)
            _share_sizes(config)
        if scheduler.max_num_active_seqs:  # vLLM checked it against the slots that were asked for
            scheduler.max_num_active_seqs = min(
                scheduler.max_num_active_seqs, scheduler.max_num_seqs
            )
        _allow_sleep(config)
        _plan_graphs(config)
        for name, value in VARIABLES.items():
            os.environ.setdefault(name, str(value))


def _share_sizes(config: VllmConfig) -> None:
    """Several API workers read the flags again, and must learn what their parent has fitted."""
    scheduler, parallel = config.scheduler_config, config.parallel_config
    if parallel._api_process_rank == -1:
        os.environ[FITTED_SIZES] = f"{scheduler.max_num_seqs} {scheduler.max_num_batched_tokens}"
    elif parallel._api_process_count > 1:
        sizes = map(int, os.environ[FITTED_SIZES].split())
        scheduler.max_num_seqs, scheduler.max_num_batched_tokens = sizes


def _choose_attention(config: VllmConfig, is_hopper: bool) -> None:
    """The LMs' attention on a GPU: our own, unless the flags ask for one of vLLM's.

    Only our own is captured whole for any batch, and only vLLM's can be captured in pieces.
    """
    attention, compilation = config.attention_config, config.compilation_config
    if attention.use_non_causal:
        raise ValueError("VoxCPM2's attention is causal: remove use_non_causal.")
    graphs = None if is_unset(compilation.cudagraph_mode) else compilation.cudagraph_mode
    in_pieces = graphs is not None and graphs.has_piecewise_cudagraphs()
    named = attention.backend, attention.flash_attn_version, attention.backend_per_kind or None
    if is_vllms := in_pieces or named != (None, None, None):
        _choose_vllms_attention(config, is_hopper)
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


def _choose_vllms_attention(config: VllmConfig, is_hopper: bool) -> None:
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


def _allow_sleep(config: VllmConfig) -> None:
    """On a CPU, vLLM refuses the flag. Its engine can sleep all the same, but frees nothing."""
    model, settings = config.model_config, Settings.from_additional_config(config.additional_config)
    if settings.idle_sleep_seconds and not current_platform.is_cpu():
        model.enable_sleep_mode = model.enable_cumem_allocator = True
    if model.enable_sleep_mode:  # the graphs' activations are gigabytes
        model.sleep_mode_offload_cudagraph = True


def _plan_graphs(config: VllmConfig) -> None:
    """The kernels are already fused, so graphs are captured with no torch.compile."""
    compilation = config.compilation_config
    if not is_unset(compilation.mode) and compilation.mode != CompilationMode.NONE:
        raise ValueError("VoxCPM2 runs its own fused kernels: remove the compilation mode.")
    compilation.mode = CompilationMode.NONE
    if config.model_config.enforce_eager or current_platform.is_cpu():
        return
    if compilation.cudagraph_mode.has_piecewise_cudagraphs():
        # vLLM takes this switch from the environment alone.
        os.environ.setdefault("VLLM_USE_BREAKABLE_CUDAGRAPH", "1")
    sizes = (
        compilation.cudagraph_capture_sizes,
        compilation.max_cudagraph_capture_size,
        compilation.prefill_cudagraph_capture_token_sizes,
        compilation.max_prefill_cudagraph_capture_tokens,
    )
    if all(size is None for size in sizes):
        tokens = min(MAX_GRAPHED_TOKENS, config.scheduler_config.max_num_batched_tokens)
        compilation.prefill_cudagraph_capture_token_sizes = _graph_sizes(tokens)


def _graph_sizes(most_tokens: int) -> list[int]:
    """With few tokens the LMs' time goes into reading weights, and padding costs nothing."""
    few = (1, 2, 4, *(rows for rows in ROW_CLASSES if rows < FEW_TOKENS))
    many = (size for size in bucket_sizes(most_tokens) if size >= FEW_TOKENS)
    return sorted({min(size, most_tokens) for size in (*few, *many, most_tokens)})
