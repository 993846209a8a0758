"""The parts of vLLM that this plugin overrides. If vLLM renames one, our override would be
skipped in silence; this names it instead. What they must do is tested on the real engine."""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest

import vllm_voxtalker

# Our class, and the methods that vLLM must go on defining and calling, with their parameters.
OVERRIDES = {
    "hf_config:VoxConfigParser": {"parse": "model trust_remote_code revision code_revision"},
    "defaults:SpeechDefaults": {
        "verify_and_update_config": "vllm_config",
        "verify_and_update_model_config": "model_config",
    },
    "shared.params:Validator": {"validate_params": "sampling_params"},
    "front.renderer:SpeechRenderer": {
        "render_cmpl": "prompts tok_params prompt_extras skip_mm_cache",
        "render_cmpl_async": "prompts tok_params prompt_extras skip_mm_cache",
        "render_messages": "messages params",
        "validate_token_ids": "token_ids parameter",
        "warmup": "chat_params",
    },
    "shared.clips:ProfilingProcessor": {"apply": "inputs timing_ctx"},
    "core.scheduler:SpeechScheduler": {
        "add_request": "request",
        "schedule": "",
        "_free_request": "request",
        "has_requests": "",
        "get_grammar_bitmask": "scheduler_output",
        "update_from_output": "scheduler_output model_runner_output",
        "finish_requests": "request_ids finished_status",
        "_free_blocks": "request",
        "_update_request_with_output": "request new_token_ids is_stale",
    },
    "runner.worker:SpeechWorker": {
        "load_model": "",
        "initialize_from_config": "kv_cache_config",
        "add_lora": "lora_request",
        "list_loras": "",
        "pin_lora": "lora_id",
        "remove_lora": "lora_id",
        "execute_model": "scheduler_output",
        "compile_or_warm_up_model": "",
    },
    "runner.state:SpeechState": {
        "add_request": "req_index new_req_data",
        "remove_request": "req_id",
        "prepare_inputs_embeds": "scheduled_encoder_inputs input_batch req_states",
        "prepare_inputs": "input_batch req_states",
        "prepare_dummy_inputs": "num_reqs num_tokens",
        "prepare_attn": "input_batch cudagraph_mode",
        "custom_sampler": "sampler",
        "compute_sample_logits": "hidden_states",
        "dummy_sampler_run": "sampler hidden_states",
        "capture_inner_cudagraphs": "input_buffers block_tables attn_groups kv_cache_config stream",
    },
}
# Those that only a GPU reaches, and a name that each must still use.
GPU_ONLY = {
    "v1.worker.extensible_kv_cache:ExtensibleKVCache.record_transient_peak": "reserved_headroom",
    "v1.worker.gpu.model_runner:GPUModelRunner._dummy_run": "skip_attn",
    "v1.worker.gpu.model_runner:GPUModelRunner.capture_model": "capture_inner_cudagraphs",
    "v1.worker.gpu.model_runner:GPUModelRunner._dummy_sampler_run": "dummy_sampler_run",
    "v1.worker.gpu.model_states.default:DefaultModelState.prepare_attn": "batch.max_query_len",
    "v1.worker.gpu.cudagraph_utils:prepare_inputs_to_capture": "max_query_len = num_tokens",
    "v1.engine.core:EngineCoreProc.has_work": "scheduler.has_requests()",
    "config.vllm:VllmConfig._maybe_enable_breakable_cudagraph": "VLLM_USE_BREAKABLE_CUDAGRAPH",
}


@pytest.fixture(autouse=True, scope="module")
def platform_is_set_up(llm):
    """The CPU worker must be imported before the modules that it patches."""


@pytest.mark.parametrize(
    ("ours", "method"), [(ours, method) for ours in OVERRIDES for method in OVERRIDES[ours]]
)
def test_vllm_still_has_what_we_override(ours, method):
    cls = pkgutil.resolve_name(f"vllm_voxtalker.engine.{ours}")
    assert method in vars(cls)
    theirs = getattr(cls.__mro__[1], method)
    names = [name for name in inspect.signature(theirs).parameters if name != "self"]
    wanted = OVERRIDES[ours][method].split()
    assert names[: len(wanted)] == wanted


@pytest.mark.parametrize("name", GPU_ONLY)
def test_vllm_still_has_what_a_gpu_relies_on(name):
    assert GPU_ONLY[name] in inspect.getsource(pkgutil.resolve_name(f"vllm.{name}"))


def test_vllm_still_reads_the_variables_that_we_set(monkeypatch):
    from vllm import envs

    from vllm_voxtalker.engine.defaults import RELAY_VARIABLES

    for name, value in RELAY_VARIABLES.items():
        monkeypatch.setenv(name, str(value))
        assert envs.environment_variables[name]() == value


def test_only_the_engine_package_imports_vllms_internals():
    root = Path(vllm_voxtalker.__file__).parent
    found = [
        (file.name, node.module)
        for file in root.rglob("*.py")
        if root / "engine" not in file.parents
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vllm.")
    ]
    assert found == []
