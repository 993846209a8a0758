"""Every place where we replace or wrap a part of vLLM or uvicorn, or use one against its purpose.

Start here to support a new vLLM. Plain overrides of its classes' methods are not listed: those are
checked by tests/engine/test_hooks.py. Nothing imports this list but its test, which fails if a
patch is missing from it, if an entry's code has gone, or if its target has.
"""

from typing import NamedTuple


class VllmPatch(NamedTuple):
    code: str  # ours, to search engine/ for
    target: str  # theirs, as `pkgutil.resolve_name` takes it
    reason: str


_LAUNCHER = "vllm.entrypoints.launchers.launcher"
_RUNNER = "vllm.v1.worker.gpu.model_runner:GPUModelRunner"
_GRAPHS = "vllm.v1.worker.gpu.cudagraph_utils:ModelCudaGraphManager"
_CORE = "vllm.v1.engine.core:EngineCoreProc"

# In every process that loads the plugin, whatever its model.
REGISTRATION = (
    VllmPatch(
        "vllm_configs._CONFIG_FORMAT_TO_CONFIG_PARSER",
        "vllm.transformers_utils.config:_CONFIG_FORMAT_TO_CONFIG_PARSER",
        "VoxCPM2's config.json names no model type.",
    ),
    VllmPatch(
        "vllm_tokenizers._MODEL_TYPES_WITH_INCORRECT_TOKENIZER_CLASS",
        "vllm.tokenizers.registry:_MODEL_TYPES_WITH_INCORRECT_TOKENIZER_CLASS",
        "Its tokenizer must load with no remote code.",
    ),
    VllmPatch(
        "ModelRegistry.models",
        "vllm.model_executor.models.registry:_LazyRegisteredModel",
        "The model's class is inspected in place, which spares a first start an import of vLLM.",
    ),
    VllmPatch(
        "MODELS_CONFIG_MAP",
        "vllm.model_executor.models.config:MODELS_CONFIG_MAP",
        "Our defaults and refusals.",
    ),
    VllmPatch(
        "RENDERER_REGISTRY.renderers",
        "vllm.renderers.registry:RENDERER_REGISTRY.renderers",
        "The prompt's layout, on every way in.",
    ),
    VllmPatch(
        "EngineArgs.create_engine_config",
        "vllm:EngineArgs.create_engine_config",
        "A server with no speech routes doesn't start, and a bad start ends on one message.",
    ),
    VllmPatch(
        "HFConfigParser.parse",
        "vllm.transformers_utils.config:HFConfigParser.parse",
        "Only on a vLLM that we don't support: VoxCPM2's failure says so.",
    ),
)

MAIN_PROCESS = (
    VllmPatch(
        "vllm_serve.setup_server",
        "vllm.entrypoints.cli.serve:setup_server",
        "A second server on the same port must fail, so the socket has no SO_REUSEPORT.",
    ),
    VllmPatch(
        "vllm_serve.APIServerProcessManager",
        "vllm.entrypoints.cli.serve:APIServerProcessManager",
        "The port closes with the last API worker, and their failure is shown once.",
    ),
    VllmPatch(
        "DPCoordinatorProc.run_coordinator",
        "vllm.v1.engine.coordinator:DPCoordinatorProc.run_coordinator",
        "The coordinator of data parallelism outlasts the drain.",
    ),
    VllmPatch(
        "sys.argv[1:]",
        "vllm.config:VllmConfig.shutdown_timeout",
        "The configuration can't tell --shutdown-timeout 0 from its default.",
    ),
)

API_WORKER = (
    VllmPatch(
        "app.router.lifespan_context",
        f"{_LAUNCHER}:serve_http",
        "The drain needs the signals, and must stop the engine last. The `start` and `stop` hooks "
        "of endpoint plugins are not in 0.35, and `stop` may come after the engine's end.",
    ),
    VllmPatch(
        "uvicorn.config.WS_PROTOCOLS",
        "uvicorn.config:WS_PROTOCOLS",
        "A flood of WebSocket frames is parsed in slices.",
    ),
    VllmPatch(
        "server_state.connections",
        "uvicorn.server:ServerState",
        "Stuck connections are dropped, and the drain waits for sockets.",
    ),
    VllmPatch(
        "config.http_protocol_class",
        "uvicorn.server:Server.startup",
        "A busy loop accepts the connections that uvloop would leave in the backlog.",
    ),
    VllmPatch(
        "kv_transfer_params",
        "vllm.v1.engine:EngineCoreOutput.kv_transfer_params",
        "It carries the engine's capacity to the API workers.",
    ),
    VllmPatch(
        "output_processor.external_req_ids",
        "vllm.v1.engine.output_processor:OutputProcessor",
        "A take that the engine has finished frees its slot, though its client doesn't read.",
    ),
    VllmPatch(
        "app.router.routes",
        "vllm.entrypoints.launchers.app:build_app",
        "Our routes go first, vLLM's others are refused, and health checks fail in a drain.",
    ),
    VllmPatch(
        "route.app",
        "vllm.entrypoints.launchers.app:build_app",
        "/metrics and /v1/models name other tenants and their LoRAs only to the operator.",
    ),
    VllmPatch(
        "app.user_middleware",
        "vllm.entrypoints.serve.middleware.authenticate:AuthenticationMiddleware",
        "Tenants' keys and our request ids take the place of vLLM's.",
    ),
    VllmPatch(
        "app.middleware_stack",
        "vllm.entrypoints.launchers.app:build_app",
        "vLLM has built the stack before a plugin learns the model.",
    ),
    VllmPatch(
        "models.load_lora_adapter",
        "vllm.entrypoints.openai.models.serving:OpenAIServingModels.load_lora_adapter",
        "A bad LoRA gets 400, not 500.",
    ),
    VllmPatch(
        "output_processor.propagate_error",
        "vllm.v1.engine.output_processor:OutputProcessor.propagate_error",
        "At shutdown vLLM tells no open request, which would wait for good.",
    ),
)

ENGINE_CORE = (
    VllmPatch(
        'f"/proc/{root}"',
        f"{_CORE}.run_engine_core",
        "The engine's signal handlers wait for a lock that the API workers hold while they drain.",
    ),
    VllmPatch(
        "def has_requests",
        f"{_CORE}.has_work",
        "The scheduler pauses there, so that a request that has just come joins the next step.",
    ),
    VllmPatch("EngineCoreProc.run_busy_loop", f"{_CORE}.run_busy_loop", "Sleep when idle."),
    VllmPatch("core.input_queue.get", f"{_CORE}._process_input_queue", "It times the idleness."),
    VllmPatch(
        "core.check_health_generate",
        f"{_CORE}.check_health_generate",
        "A health check doesn't wake the engine.",
    ),
)

MODEL_RUNNER = (
    VllmPatch(
        "SamplingMaskLists(",
        "vllm.v1.outputs:SamplingMaskLists",
        "Audio travels to the API workers in the place of sampling masks.",
    ),
    VllmPatch("runner.lora_config", f"{_RUNNER}.load_model", "LoRAs without vLLM's LoRA layers."),
    VllmPatch(
        "runner.lora_capture_cases",
        f"{_RUNNER}.initialize_kv_cache",
        "Graphs are captured with adapters and without.",
    ),
    VllmPatch("graphs.capture", f"{_GRAPHS}.capture", "Our state learns which is captured."),
    VllmPatch("graphs.dispatch", f"{_GRAPHS}.dispatch", "Our state chooses which one runs."),
    VllmPatch(
        "runner.jit_warmup_registry",
        f"{_RUNNER}.load_model",
        "vLLM's sampler never runs, so its kernels are not compiled.",
    ),
    VllmPatch(
        "model_runner._init_kv_zero_meta",
        f"{_RUNNER}._init_kv_zero_meta",
        "New cache blocks are zeroed.",
    ),
    VllmPatch(
        "init_cpu_memory_env",
        "vllm.v1.worker.cpu_worker:CPUWorker",
        "vLLM's CUDA wheel lacks this operator, which its CPU worker calls.",
    ),
)

PATCHES = (*REGISTRATION, *MAIN_PROCESS, *API_WORKER, *ENGINE_CORE, *MODEL_RUNNER)
