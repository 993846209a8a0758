"""What we rely on in vLLM beyond the hooks that test_hooks.py sees called."""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest

import vllm_voxtalker

# The parts that only a GPU reaches, and a name that each must still use.
GPU_ONLY = {
    "v1.worker.extensible_kv_cache:ExtensibleKVCache.record_transient_peak": "reserved_headroom",
    "v1.worker.gpu.model_runner:GPUModelRunner._dummy_run": "skip_attn",
    "v1.worker.gpu.model_runner:GPUModelRunner.capture_model": "capture_inner_cudagraphs",
    "v1.worker.gpu.model_runner:GPUModelRunner._dummy_sampler_run": "dummy_sampler_run",
    "v1.worker.gpu.model_states.default:DefaultModelState.prepare_attn": "batch.max_query_len",
    "v1.worker.gpu.cudagraph_utils:prepare_inputs_to_capture": "max_query_len = num_tokens",
    "v1.worker.gpu.cudagraph_utils:ModelCudaGraphManager.capture": "lora_capture_hook",
    "v1.worker.gpu.cudagraph_utils:CudaGraphManager.dispatch": "num_active_loras",
    "v1.worker.gpu.model_runner:GPUModelRunner.initialize_kv_cache": "lora_capture_cases",
    "v1.engine.core:EngineCoreProc.has_work": "scheduler.has_requests()",
    "config.vllm:VllmConfig._maybe_enable_breakable_cudagraph": "VLLM_USE_BREAKABLE_CUDAGRAPH",
}


@pytest.fixture(autouse=True, scope="module")
def platform_is_set_up(llm):
    """The CPU worker must be imported before the modules that it patches."""


@pytest.mark.parametrize("name", GPU_ONLY)
def test_vllm_still_has_what_a_gpu_relies_on(name):
    assert GPU_ONLY[name] in inspect.getsource(pkgutil.resolve_name(f"vllm.{name}"))


def test_vllm_still_reads_the_variables_that_we_set(monkeypatch):
    from vllm import envs

    from vllm_voxtalker.engine.defaults import VARIABLES

    for name, value in VARIABLES.items():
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
