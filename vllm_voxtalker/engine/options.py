"""Refuses at start each of vLLM's options that would fail, or change the speech unseen."""

import torch
from vllm import envs
from vllm.config import ModelConfig, VllmConfig
from vllm.transformers_utils.runai_utils import is_runai_obj_uri

from vllm_voxtalker.engine import compat
from vllm_voxtalker.engine.hf_config import vox_config

VALIDATOR = "vllm_voxtalker.engine.shared.params:Validator"
SCHEDULER = "vllm_voxtalker.engine.core.scheduler.create_scheduler"
GPU_WORKER = "vllm_voxtalker.engine.runner.worker.SpeechWorker"
CPU_WORKER = "vllm_voxtalker.engine.cpu.worker.CpuSpeechWorker"

# The model holds all tensors before it uses any, and has no parameters. Other loaders may reuse
# their buffers, hold the checkpoint on the GPU, pick their own files, or write into parameters.
LOAD_FORMATS = ("auto", "hf", "safetensors", "pt")


def refuse_unsupported_model(model: ModelConfig) -> None:
    """What must be seen before the plugin's defaults replace it."""
    if model.logits_processors not in (None, [], [VALIDATOR]):
        raise ValueError("VoxCPM2 samples no tokens: remove --logits-processors.")
    if model.override_generation_config or model.generation_config not in ("auto", "vllm"):
        raise ValueError(
            "VoxCPM2 samples no tokens: remove --generation-config and "
            "--override-generation-config. A request sets its own guidance and flow steps."
        )
    if is_runai_obj_uri(model.model_weights or ""):
        raise ValueError("VoxCPM2 can't load from object storage. Copy the checkpoint to a folder.")


def refuse_unsupported(config: VllmConfig) -> None:
    model, parallel, offload = config.model_config, config.parallel_config, config.offload_config
    cache, multimodal = config.cache_config, model.multimodal_config
    dtype, load_format = str(model.dtype).removeprefix("torch."), config.load_config.load_format
    workers = "auto", GPU_WORKER, CPU_WORKER
    schedulers = None, SCHEDULER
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
        "--offload-group-size": offload.prefetch.offload_group_size > 0,
        "--kv-offloading-size": cache.kv_offloading_size is not None,
        f"--kv-cache-dtype {cache.cache_dtype}": cache.cache_dtype not in ("auto", dtype),
        "--kv-sharing-fast-prefill": cache.kv_sharing_fast_prefill,
        f"--load-format {load_format}": load_format not in LOAD_FORMATS,
        f"--runner {model.runner_type}": model.runner_type != "generate",
        f"--convert {model.convert_type}": model.convert_type != "none",
        "--mm-encoder-only": multimodal is not None and multimodal.mm_encoder_only,
        "--enable-mm-embeds": multimodal is not None and multimodal.enable_mm_embeds,
        "--enable-dbo or --ubatch-size": parallel.use_ubatching,
        "--enable-batch-sharded-sampling": parallel.enable_batch_sharded_sampling,
        "--enable-trace-replay": model.enable_trace_replay,
        "--weight-transfer-config": config.weight_transfer_config is not None,
        f"--sleep-mode-backend {model.sleep_mode_backend}": model.sleep_mode_backend != "cumem",
        "--checkpoint-prepare-on-startup": model.checkpoint_prepare_on_startup,
        "--enable-prompt-embeds": model.enable_prompt_embeds,
        "--return-sampling-mask": model.return_sampling_mask,
        "--masked-token-ids": model.masked_token_ids,
        "--skip-tokenizer-init": model.skip_tokenizer_init,
        "--language-model-only or --limit-mm-per-prompt": not model.supports_multimodal_inputs,
        f"--tokenizer-mode {model.tokenizer_mode}": model.tokenizer_mode not in ("auto", "hf"),
        f"--quantization {model.quantization}": model.quantization
        not in (None, "fp8", compat.INT8),
        "--dtype float16": model.dtype == torch.float16,
        # It would promise what the plugin's own kernels don't give in bfloat16.
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
        # It would log tokens for browsers.
        "VLLM_DEBUG_LOG_API_SERVER_RESPONSE": envs.VLLM_DEBUG_LOG_API_SERVER_RESPONSE,
        # Two live requests with one id would share their state.
        "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION": envs.VLLM_DISABLE_REQUEST_ID_RANDOMIZATION,
        **compat.unsupported_options(config),
    }
    if used := [option for option, is_used in unsupported.items() if is_used]:
        raise ValueError(f"VoxCPM2 can't run with {', '.join(used)}: remove it.")
    kv_heads = vox_config(model).scaffold.kv_heads
    if kv_heads % parallel.tensor_parallel_size:
        raise ValueError(
            f"--tensor-parallel-size must divide VoxCPM2's {kv_heads} key-value heads. "
            "To use more GPUs, raise --data-parallel-size."
        )
