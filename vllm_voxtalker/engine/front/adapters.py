"""LoRAs that vLLM's route loads while the server runs."""

import asyncio
import re
from typing import Any

from vllm.entrypoints.serve import create_error_response

from vllm_voxtalker.engine.front.weights import Weights
from vllm_voxtalker.model.lora import REFUSAL

# A worker's error arrives as text, between vLLM's own words.
_REFUSED = re.compile(rf"({REFUSAL}.*?)(?:', please check the stack trace.*)?$", re.DOTALL)


def watch_adapters(models: Any, weights: Weights) -> None:
    """Hashes each off the event loop, and answers 400 for a bad one, where vLLM would say 500.

    `models` is vLLM's `OpenAIServingModels`.
    """
    load = models.load_lora_adapter

    async def load_or_refuse(*args: Any, **kwargs: Any) -> Any:
        reply = await load(*args, **kwargs)
        if not isinstance(reply, str) and (refused := _REFUSED.search(reply.error.message)):
            return create_error_response(refused[1], param="lora_path")
        for adapter in list(models.lora_requests.values()):
            await asyncio.to_thread(weights.of_adapter, adapter)
        return reply

    models.load_lora_adapter = load_or_refuse
