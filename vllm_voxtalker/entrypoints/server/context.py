"""What the routes of one server share."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.types import Scope

from vllm_voxtalker.allocator import RefusalCollector
from vllm_voxtalker.errors import NotFoundError
from vllm_voxtalker.serving.open_requests import OpenRequests
from vllm_voxtalker.serving.pipeline import Pipeline
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.serving.synthesizer import adapters_of

# OpenAI's models for designing a voice are `auto` and dates.
_OPENAI_MODEL = re.compile(
    r"tts-1(-hd)?(-\d{4})?|gpt-4o-mini-tts|(gpt-4o-mini-tts-)?\d{4}-\d\d-\d\d|auto"
)


@dataclass(frozen=True)
class Context:
    pipeline: Pipeline
    open_requests: OpenRequests
    served_names: Sequence[str]
    collector: RefusalCollector = field(default_factory=RefusalCollector)
    throttle: asyncio.Lock = field(default_factory=asyncio.Lock)  # see `LoopShare`

    @staticmethod
    def of(scope: Scope) -> "Context":
        return scope["app"].state.voxtalker

    def models(self, caller: Caller) -> list[str]:
        return [*self.served_names, *adapters_of(self.pipeline.engine, caller)]

    def check_model(self, caller: Caller, name: str | None) -> str | None:
        """The caller's LoRA of this name, or None if the name means the base model."""
        if name in adapters_of(self.pipeline.engine, caller):
            return name
        if name and name not in self.served_names and not _OPENAI_MODEL.fullmatch(name):
            known = (
                "" if caller.has_token else f" This server has {', '.join(self.models(caller))}."
            )
            raise NotFoundError(f"The model {name!r} does not exist.{known}", "model")
        return None
