"""The entry points that vLLM calls, in the front end, the engine core and every worker.

They run in every vLLM process, whatever its version or model, so nothing here may fail.
"""

import os
from contextlib import suppress
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from vllm_voxtalker.engine import compat
from vllm_voxtalker.engine.plugin_names import NAME
from vllm_voxtalker.errors import StartError

CPU_PLATFORM = "vllm_voxtalker.engine.cpu.platform.PortableCpuPlatform"


def find_platform() -> str | None:
    """Offer the CPU, but only where vLLM would otherwise find no device at all."""
    try:
        from vllm.platforms import builtin_platform_plugins

        if any(detect() for detect in builtin_platform_plugins.values()) or _another_has_a_device():
            return None
        os.environ["TRITON_INTERPRET"] = "1"
        # Or vLLM takes the missing driver for a missing Triton.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        resolve_name(CPU_PLATFORM)
    except (ImportError, AttributeError):  # a vLLM that we don't support
        return None
    return CPU_PLATFORM


def _another_has_a_device() -> bool:
    """vLLM would serve no model at all if two plugins each offered a platform."""
    from vllm.envs import VLLM_PLUGINS

    for entry in entry_points(group="vllm.platform_plugins"):
        if entry.name != NAME and (VLLM_PLUGINS is None or entry.name in VLLM_PLUGINS):
            with suppress(Exception):  # vLLM logs it, and goes on without that plugin
                if entry.load()():
                    return True
    return False


def register() -> None:
    """Teach vLLM the model. Everything registered here leaves other models as they were."""
    try:
        compat.require_supported_version()
        from vllm_voxtalker.engine import defaults, hf_config, startup
    except StartError as error:
        return _refuse_the_model(str(error))
    except Exception as error:
        return _refuse_the_model(compat.broken_install(error))

    from vllm.model_executor.models.config import MODELS_CONFIG_MAP
    from vllm.renderers.registry import RENDERER_REGISTRY

    hf_config.register()
    startup.register()
    MODELS_CONFIG_MAP[hf_config.ARCHITECTURE] = defaults.SpeechDefaults
    RENDERER_REGISTRY.renderers["hf"] = ("vllm_voxtalker.engine.front.renderer", "choose_renderer")
    return None


def _refuse_the_model(reason: str) -> None:
    """Without us vLLM can't parse VoxCPM2's config.json. Have that failure say why."""
    try:
        from transformers import PretrainedConfig
        from vllm.transformers_utils.config import HFConfigParser
    except ImportError:
        return
    parse = HFConfigParser.parse

    def is_ours(model: Any) -> bool:
        try:
            return PretrainedConfig.get_config_dict(model)[0].get("architecture") == "voxcpm2"
        except OSError:
            return False

    def parse_or_explain(self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return parse(self, model, *args, **kwargs)
        except Exception:
            if is_ours(model):  # Pydantic would bury a ValueError in its own text
                raise RuntimeError(reason) from None
            raise

    HFConfigParser.parse = parse_or_explain
