"""Fits vLLM's configuration to this model, and refuses at start what can't work with it."""

import os

import torch
from vllm import envs
from vllm.config import CompilationMode, CUDAGraphMode, ModelConfig, VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.models.config import VerifyAndUpdateConfig
from vllm.platforms import current_platform

from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.runner.adapters import check_lora_flags
from vllm_voxtalker.engine.runner.graphs import bucket_sizes
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")

# Each slot holds 4 MiB of patches, and no card keeps many more streams faster than real time.
MAX_SLOTS = 512
MAX_GRAPHED_TOKENS = 2048

# How vLLM relays a step's outputs, which it takes from the environment alone.
RELAY_VARIABLES = {
    # Copying audio into the message is quicker than sending a frame for each request.
    "VLLM_MSGPACK_ZERO_COPY_THRESHOLD": 1 << 18,
    # First patches lead the message, and go out before the rest of it is read.
    "VLLM_V1_OUTPUT_PROC_CHUNK_SIZE": 4,
}

VALIDATOR = "vllm_voxtalker.engine.shared.params:Validator"
SCHEDULER = "vllm_voxtalker.engine.core.scheduler.create_scheduler"
GPU_WORKER = "vllm_voxtalker.engine.runner.worker.SpeechWorker"
CPU_WORKER = "vllm_voxtalker.engine.cpu.worker.CpuSpeechWorker"
# Earlier paths of the same classes, which users' flags may still give.
RELEASED_VALIDATOR = "vllm_voxtalker.engine.params:Validator"
RELEASED_SCHEDULER = "vllm_voxtalker.engine.scheduler.create_scheduler"
RELEASED_GPU_WORKER = "vllm_voxtalker.engine.worker.SpeechWorker"


class SpeechDefaults(VerifyAndUpdateConfig):
    @staticmethod
    def verify_and_update_model_config(model: ModelConfig) -> None:
        if model.logits_processors not in (None, [], [VALIDATOR], [RELEASED_VALIDATOR]):
            raise ValueError("VoxCPM2 samples no tokens: remove --logits-processors.")
        model.logits_processors = [VALIDATOR]
        model.generation_config = "vllm"
        if model.multimodal_config is not None:
            # A clip travels with its request; what is cached, by its hash, is its encoding.
            model.multimodal_config.mm_processor_cache_gb = 0

    @staticmethod
    def verify_and_update_config(config: VllmConfig) -> None:
        Settings.from_additional_config(config.additional_config)
        _refuse_unsupported(config)
        check_lora_flags(config)
        scheduler = config.scheduler_config
        scheduler.scheduler_cls = SCHEDULER
        config.parallel_config.worker_cls = CPU_WORKER if current_platform.is_cpu() else GPU_WORKER
        if scheduler.max_num_seqs > MAX_SLOTS:
            logger.info("VoxCPM2 runs at most %d requests at a time; more will queue.", MAX_SLOTS)
            scheduler.max_num_seqs = MAX_SLOTS
        _plan_graphs(config)
        for name, value in RELAY_VARIABLES.items():
            os.environ.setdefault(name, str(value))
        if envs.VLLM_PLUGINS is None:
            logger.warning("To serve /v1/audio/speech, start vLLM with VLLM_PLUGINS=voxtalker.")


def _plan_graphs(config: VllmConfig) -> None:
    """The kernels are already fused, so graphs are captured with no torch.compile."""
    compilation = config.compilation_config
    if compilation.mode not in (None, CompilationMode.NONE):
        raise ValueError("VoxCPM2 runs its own fused kernels: remove the compilation mode.")
    compilation.mode = CompilationMode.NONE
    if config.model_config.enforce_eager or current_platform.is_cpu():
        return
    if compilation.cudagraph_mode is None:
        # FlashAttention 3 can be captured whatever the batch holds; 2 only for pure decoding.
        hopper = current_platform.is_device_capability(90)
        whole = hopper and config.model_config.dtype == torch.bfloat16
        compilation.cudagraph_mode = (
            CUDAGraphMode.FULL if whole else CUDAGraphMode.FULL_AND_PIECEWISE
        )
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
        compilation.prefill_cudagraph_capture_token_sizes = bucket_sizes(tokens)


def _refuse_unsupported(config: VllmConfig) -> None:
    model, parallel, offload = config.model_config, config.parallel_config, config.offload_config
    workers = "auto", GPU_WORKER, CPU_WORKER, RELEASED_GPU_WORKER
    schedulers = None, SCHEDULER, RELEASED_SCHEDULER
    unsupported = {
        "--pipeline-parallel-size": parallel.pipeline_parallel_size > 1,
        "--decode-context-parallel-size": parallel.decode_context_parallel_size > 1,
        "--prefill-context-parallel-size": parallel.prefill_context_parallel_size > 1,
        "--worker-cls": parallel.worker_cls not in workers,
        "--scheduler-cls": config.scheduler_config.scheduler_cls not in schedulers,
        "--speculative-config": config.speculative_config is not None,
        "--kv-transfer-config": config.kv_transfer_config is not None,
        "--ec-transfer-config": config.ec_transfer_config is not None,
        "--watermark-config": config.watermark_config is not None,
        "--cpu-offload-gb": offload.uva.cpu_offload_gb > 0,
        "--load-format dummy": config.load_config.load_format == "dummy",
        "--enable-sleep-mode": model.enable_sleep_mode,
        "--enable-prompt-embeds": model.enable_prompt_embeds,
        "--return-sampling-mask": model.return_sampling_mask,
        "--masked-token-ids": model.masked_token_ids,
        "--skip-tokenizer-init": model.skip_tokenizer_init,
        "--language-model-only or --limit-mm-per-prompt": not model.supports_multimodal_inputs,
        f"--tokenizer-mode {model.tokenizer_mode}": model.tokenizer_mode not in ("auto", "hf"),
        f"--quantization {model.quantization}": model.quantization not in (None, "fp8"),
        "--dtype float16": model.dtype == torch.float16,
        # Two live requests with one id would share their state.
        "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION": envs.VLLM_DISABLE_REQUEST_ID_RANDOMIZATION,
    }
    if used := [option for option, is_used in unsupported.items() if is_used]:
        raise ValueError(f"VoxCPM2 can't run with {', '.join(used)}: remove it.")
    kv_heads = vox_config(model).scaffold.kv_heads
    if kv_heads % parallel.tensor_parallel_size:
        raise ValueError(
            f"--tensor-parallel-size must divide VoxCPM2's {kv_heads} key-value heads. "
            "To use more GPUs, raise --data-parallel-size."
        )
    if current_platform.is_cpu():
        return
    if not (current_platform.is_cuda() and current_platform.has_device_capability(80)):
        raise ValueError("VoxCPM2's kernels need an NVIDIA GPU of the Ampere generation or later.")
    if model.quantization and not current_platform.has_device_capability(89):
        raise ValueError("--quantization fp8 needs a GPU of the Ada generation or later.")
