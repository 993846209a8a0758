"""Registers the model, stops a server with no speech routes, and ends a bad start on its cause.

vLLM's hooks for a model aren't told whether it is to be served, so this wraps the method that is.
"""

import functools
import sys
from importlib.metadata import entry_points

import psutil
from pydantic import ValidationError
from vllm import EngineArgs, ModelRegistry, envs
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.models.registry import _LazyRegisteredModel, _ModelInfo
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from vllm_voxtalker.engine.compat import broken_install
from vllm_voxtalker.engine.hf_config import ARCHITECTURE, is_speech_model
from vllm_voxtalker.engine.plugin_names import ENDPOINT_GROUP, NAME
from vllm_voxtalker.errors import StartError
from vllm_voxtalker.workers.sizing import api_worker_count, usable_cores, usable_memory

logger = init_logger("vllm.voxtalker")

GRPC_SERVER = "vllm.entrypoints.launchers.grpc_server"  # imported only for --grpc
OUR_COMMAND = "vllm_voxtalker.engine.front.command"
_VLLMS_CREATE = EngineArgs.create_engine_config


class _InspectedInPlace(_LazyRegisteredModel):
    """vLLM would start a process to look at the class, which costs a first start a whole import
    of vLLM. The front end loads the class anyway, for its clips."""

    failure: Exception | None = None  # vLLM only logs it

    def inspect_model_cls(self) -> _ModelInfo:
        try:
            return _ModelInfo.from_model_cls(self.load_model_cls())
        except Exception as error:
            _InspectedInPlace.failure = error
            raise


def register() -> None:
    entry = _InspectedInPlace("vllm_voxtalker.engine.runner.talker", "Talker")
    ModelRegistry.models[ARCHITECTURE] = entry
    EngineArgs.create_engine_config = _create_engine_config


@functools.wraps(_VLLMS_CREATE)
def _create_engine_config(
    self: EngineArgs, usage_context: UsageContext | None = None, headless: bool = False
) -> VllmConfig:
    is_server = usage_context == UsageContext.OPENAI_API_SERVER
    try:
        config = _VLLMS_CREATE(self, usage_context, headless)
        if is_server and not headless and is_speech_model(config.model_config):
            _require_routes()
            _suggest_workers(config)
        return config
    except StartError as error:
        cause = error
    except ValidationError as error:  # Pydantic wraps what a config's hooks raise
        cause = error.errors()[0].get("ctx", {}).get("error")  # type: ignore[assignment]
        if failure := _InspectedInPlace.failure:
            cause = StartError(broken_install(failure))
        if not isinstance(cause, StartError):
            raise
    raise SystemExit(f"Error: {cause}") if is_server else cause


def _suggest_workers(config: VllmConfig) -> None:
    is_lone = config.parallel_config._api_process_count == 1
    if is_lone and OUR_COMMAND not in sys.modules and not current_platform.is_cpu():
        memory = usable_memory(psutil.virtual_memory().available)
        if (count := api_worker_count(usable_cores(), memory, engines=1)) > 1:
            logger.info(
                "`vllm serve` runs one API worker, and this host could carry more streams with "
                "%d. Pass --api-server-count, or run `voxtalker serve`, which chooses the number.",
                count,
            )


def _require_routes() -> None:
    """The tenants' keys are checked by the same plugin. vLLM would only log its absence."""
    if GRPC_SERVER in sys.modules or envs.VLLM_USE_RUST_FRONTEND:
        raise StartError(
            "Only vLLM's Python HTTP server can serve speech: remove --grpc, and unset "
            "VLLM_USE_RUST_FRONTEND."
        )
    if NAME not in (envs.VLLM_PLUGINS or ()):
        raise StartError(
            "This server would have no speech routes, because vLLM adds a plugin's routes only if "
            f"VLLM_PLUGINS names it. Run `voxtalker serve` with the same arguments, or "
            f"`VLLM_PLUGINS={NAME} vllm serve`."
        )
    try:
        entry_points(group=ENDPOINT_GROUP)[NAME].load()
    except Exception as error:
        raise StartError(broken_install(error)) from error
