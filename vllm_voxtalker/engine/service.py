"""The engine as a server uses it: a prompt in, chunks of audio out."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from vllm.engine.protocol import EngineClient
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import RequestOutputKind

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.channel import read_audio
from vllm_voxtalker.engine.hf_config import is_speech_model, vox_config
from vllm_voxtalker.engine.params import SpeechArgs, build_params
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.settings import Settings


@dataclass(frozen=True)
class Chunk:
    audio: Audio
    patches: int
    finish_reason: str | None  # "stop" or "length", on the last chunk


class SpeechEngine:
    def __init__(self, client: EngineClient) -> None:
        self._client = client
        self.config = vox_config(client.model_config)
        self.settings = Settings.from_additional_config(client.vllm_config.additional_config)

    @classmethod
    def around(cls, client: EngineClient | None) -> "SpeechEngine | None":
        """None if the client's model is another one."""
        return cls(client) if client is not None and is_speech_model(client.model_config) else None

    async def speak(
        self, prompt: Mapping[str, Any], args: SpeechArgs, seed: int
    ) -> AsyncGenerator[Chunk, None]:
        """Audio as it is made, for a prompt from `write_prompt`. Closing this ends the request."""
        params = build_params(args, seed)
        params.output_kind = RequestOutputKind.DELTA
        params.skip_clone = True
        (rendered,) = await self._client.renderer.render_cmpl_async([prompt])
        outputs = self._client.generate(rendered, params, f"speech-{uuid4().hex}")
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    (completion,) = output.outputs
                    audio = read_audio(completion)
                    yield Chunk(audio, len(completion.token_ids), completion.finish_reason)
        except VLLMValidationError as error:
            raise InvalidRequestError(error.args[0], error.parameter) from error
