"""What the routes of one server share."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.types import Scope

from vllm_voxtalker.allocator import RefusalCollector
from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.entrypoints.openai.schemas import SpeechOptions
from vllm_voxtalker.entrypoints.server.admission import Admission
from vllm_voxtalker.entrypoints.server.tenants.open_requests import OpenRequests
from vllm_voxtalker.errors import NotFoundError
from vllm_voxtalker.serving.service import SpeechService
from vllm_voxtalker.settings import Dialect

# Their headers hold the length, so they are sent whole unless a stream is asked for.
WHOLE_FORMATS = ("wav", "flac")

# Its models for designing a voice are `auto` and dates.
_OPENAI_MODEL = re.compile(
    r"tts-1(-hd)?(-\d{4})?|gpt-4o-mini-tts|(gpt-4o-mini-tts-)?\d{4}-\d\d-\d\d|auto"
)
# The format of a request that names none, and the rate of `pcm`.
_DEFAULTS: dict[Dialect, tuple[Format, int]] = {
    "openai": ("mp3", 24_000),
    "vllm-omni": ("wav", 48_000),
}


@dataclass(frozen=True)
class Context:
    service: SpeechService
    admission: Admission
    open_requests: OpenRequests
    served_names: Sequence[str]
    collector: RefusalCollector = field(default_factory=RefusalCollector)
    resting: asyncio.Lock = field(default_factory=asyncio.Lock)  # see `LoopShare`

    @staticmethod
    def of(scope: Scope) -> "Context":
        return scope["app"].state.voxtalker

    @property
    def models(self) -> list[str]:
        return [*self.served_names, *self.service.engine.adapters]

    def check_model(self, name: str | None) -> str | None:
        """The caller's LoRA of this name, or None if the name means the base model."""
        if name in self.service.engine.adapters:
            return name
        if name and name not in self.models and not _OPENAI_MODEL.fullmatch(name):
            raise NotFoundError(
                f"The model {name!r} does not exist. This server has {', '.join(self.models)}.",
                "model",
            )
        return None

    def output(self, options: SpeechOptions) -> Output:
        return options.output(self.service.engine.rate, *_DEFAULTS[self.service.settings.dialect])
