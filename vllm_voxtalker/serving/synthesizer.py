"""Sends a request's takes to the engine, each with its LoRA, and counts them for the gate."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from secrets import token_hex

from vllm_voxtalker.engine.front.service import Adapter, Chunk, SpeechEngine
from vllm_voxtalker.engine.shared.scheduling import Urgency
from vllm_voxtalker.errors import NotFoundError
from vllm_voxtalker.serving.admission import Admission
from vllm_voxtalker.serving.plan import Take
from vllm_voxtalker.serving.request import Caller, Request


class Synthesizer:
    def __init__(self, engine: SpeechEngine, admission: Admission) -> None:
        self.engine, self.admission = engine, admission

    async def speak(self, request: Request, take: Take) -> AsyncGenerator[Chunk, None]:
        """Audio as it is made. Closing this ends the take."""
        if (urgency := request.sending.urgency(take)) is Urgency.BACKGROUND:
            await self.admission.background_slot(request)
        caller, adapter = request.caller, request.adapter
        if take.adapter is not None:
            adapter = voices_adapter(self.engine, caller, take.adapter)
        elif adapter and not caller.has_adapter(adapter.lora_name):  # a socket's tenant lost it
            raise no_such_model(adapter.lora_name)
        request.models[adapter.lora_name if adapter else None] = None
        gpu, take_id = self.admission.gpu, token_hex(16)
        chunks = self.engine.speak(
            *(take_id, take.prompt, request.options.args, take.seed, urgency),
            speed=request.output.speed,
            waited=request.waited if urgency.is_opening else 0,
            adapter=adapter,
            cache_salt=caller.tenant_id,
        )
        with gpu.running(take_id, request, urgency):
            async with aclosing(chunks):
                async for chunk in chunks:
                    gpu.note(chunk.patches * request.work, chunk.capacity)
                    yield chunk


def adapters_of(engine: SpeechEngine, caller: Caller) -> dict[str, Adapter]:
    """To a tenant, no other exists."""
    return {name: lora for name, lora in engine.adapters.items() if caller.has_adapter(name)}


def voices_adapter(engine: SpeechEngine, caller: Caller, name: str) -> Adapter:
    """A voice with a LoRA of its own must never speak without it."""
    if (adapter := adapters_of(engine, caller).get(name)) is None:
        raise NotFoundError(
            f"This voice speaks with the model {name!r}, which does not exist. Serve that LoRA, or "
            "store the voice again without it.",
            "voice",
        )
    return adapter


def no_such_model(name: str) -> NotFoundError:
    return NotFoundError(f"The model {name!r} does not exist.", "model")
