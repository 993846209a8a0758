"""vLLM answers 500 whenever a LoRA fails to load. Where the adapter is at fault, we answer 400."""

import re
from typing import Any

from vllm.entrypoints.serve import create_error_response

from vllm_voxtalker.model.lora import REFUSAL

# A worker's error arrives as text, between vLLM's own words.
_REFUSED = re.compile(rf"({REFUSAL}.*?)(?:', please check the stack trace.*)?$", re.DOTALL)


def blame_bad_adapters(models: Any) -> None:
    """`models` is vLLM's `OpenAIServingModels`."""
    load = models.load_lora_adapter

    async def load_or_refuse(*args: Any, **kwargs: Any) -> Any:
        reply = await load(*args, **kwargs)
        if not isinstance(reply, str) and (refused := _REFUSED.search(reply.error.message)):
            return create_error_response(refused[1], param="lora_path")
        return reply

    models.load_lora_adapter = load_or_refuse
