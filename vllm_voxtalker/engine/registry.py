"""The model's entry in vLLM's registry."""

from vllm import ModelRegistry
from vllm.model_executor.models.registry import _LazyRegisteredModel, _ModelInfo

from vllm_voxtalker.engine.hf_config import ARCHITECTURE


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
