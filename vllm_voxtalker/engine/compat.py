"""The versions of vLLM that we support, and all that differs between them.

Any version may import this module, so it imports nothing of vLLM's as it loads.
"""

from typing import Any

VERSIONS = ("0.35", "0.36")  # oldest first
REQUIREMENT = "vllm>=0.35,<0.37"


def minor_version() -> str:
    import vllm

    return ".".join(vllm.__version__.split(".")[:2])


def is_unset(value: object) -> bool:
    """Whether the user left a field of the configuration to vLLM. 0.36 marks it with a sentinel."""
    if minor_version() == "0.35":
        return value is None
    from vllm.config.utils import is_runtime_default

    return value is None or is_runtime_default(value)


def unsupported_options(config: Any) -> dict[str, bool]:
    """Options to refuse that not every version has, and whether each is used."""
    if minor_version() == "0.35":
        return {}
    from vllm import envs

    return {
        "--model-share-config": config.model_share_config is not None,
        # A kernel that first ran while its graph was being captured would be compiled there.
        "VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME": envs.VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME,
    }
