"""The engine as the front end uses it: a prompt in, chunks of audio out."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple
from uuid import uuid4

from vllm import LLM
from vllm.engine.protocol import EngineClient
from vllm.exceptions import (
    MaxQueuedTokensError,
    QueueOverflowError,
    VLLMError,
    VLLMValidationError,
)
from vllm.sampling_params import RequestOutputKind

from vllm_voxtalker.audio.allocator import keep_freed_buffers
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.channel import read_audio
from vllm_voxtalker.engine.hf_config import is_speech_model, vox_config
from vllm_voxtalker.engine.params import SpeechArgs, build_params
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError, SynthesisError
from vllm_voxtalker.model.limits import PATCHES_PER_TOKEN
from vllm_voxtalker.settings import Settings


class Chunk(NamedTuple):
    audio: Audio
    patches: int
    finish_reason: str | None  # "stop" or "length", on the last chunk
    # The prompt's positions: all of them, and those that hold a clip.
    prompt_tokens: int = 0
    clip_tokens: int = 0


class Engine:
    """What serving and offline work both need to know."""

    def __init__(self, config: Any, renderer: Any) -> None:
        self._renderer = renderer
        self.config = vox_config(config.model_config)
        self.settings = Settings.from_additional_config(config.additional_config)
        self.clip_rate = self.config.audio_vae_config.sample_rate
        self.rate = self.config.audio_vae_config.out_sample_rate
        self.slots: int = (
            config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size
        )

    def ran_away(self, prompt: Mapping[str, Any], patches: int) -> bool:
        """The reference's test of a bad take. A transcript doesn't count as text."""
        (rendered,) = self._renderer.render_cmpl([{"prompt": prompt["prompt"]}])
        return patches >= PATCHES_PER_TOKEN * (len(rendered["prompt_token_ids"]) - 1)


class SpeechEngine(Engine):
    def __init__(self, client: EngineClient) -> None:
        super().__init__(client.vllm_config, client.renderer)
        keep_freed_buffers()
        self._client = client
        self._turns = asyncio.Lock()
        self.model_config = client.model_config
        # Each API worker sees only its own requests, so it reckons with its share of the slots.
        self.slots = max(1, self.slots // client.vllm_config.parallel_config._api_process_count)

    @classmethod
    def around(cls, client: EngineClient | None) -> "SpeechEngine | None":
        """None if the client's model is another one."""
        return cls(client) if client is not None and is_speech_model(client.model_config) else None

    @property
    def is_half_idle(self) -> bool:
        """Whether work that nobody waits for yet may start. The other half is for newcomers."""
        return 2 * self._client.get_num_unfinished_requests() < self.slots

    async def speak(
        self, prompt: Mapping[str, Any], args: SpeechArgs, seed: int
    ) -> AsyncGenerator[Chunk, None]:
        """Audio as it is made, for a prompt from `write_prompt`. Closing this ends the request.

        The prompt is laid out on the event loop, which is quicker than a thread provided that its
        text is one piece and its clips are at `clip_rate`.
        """
        params = build_params(args, seed)
        params.output_kind = RequestOutputKind.DELTA
        params.skip_clone = True
        (rendered,) = self._renderer.render_cmpl([prompt])
        places = rendered.get("mm_placeholders", {}).get("audio", ())
        sizes = len(rendered["prompt_token_ids"]), sum(place.length for place in places)
        outputs = self._client.generate(rendered, params, f"speech-{uuid4().hex}")
        has_begun = False
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    (completion,) = output.outputs
                    reason = completion.finish_reason
                    if reason == "abort":
                        raise SynthesisError("The engine ended the request before its speech.")
                    if has_begun and reason is None:
                        await self._take_turn()
                    has_begun = True
                    yield Chunk(read_audio(completion), len(completion.token_ids), reason, *sizes)
        except VLLMValidationError as error:
            raise InvalidRequestError(error.args[0], error.parameter) from error
        except (QueueOverflowError, MaxQueuedTokensError) as error:
            raise OverloadedError(error.message) from error
        except VLLMError as error:
            raise SynthesisError("The engine failed; the server's log says why.") from error

    async def _take_turn(self) -> None:
        """A step's chunks all arrive at once. Those in mid-stream go on one in each pass of the
        event loop, so that new requests and first chunks don't queue behind all of them."""
        async with self._turns:
            await asyncio.sleep(0)


class OfflineEngine(Engine):
    def __init__(self, llm: LLM) -> None:
        if not is_speech_model(llm.model_config):
            raise InvalidRequestError(f"{llm.model_config.model} is not a VoxCPM2 checkpoint.")
        super().__init__(llm.llm_engine.vllm_config, llm.renderer)
        self._llm = llm

    def speak(
        self, prompts: Sequence[Mapping[str, Any]], args: SpeechArgs, seeds: Sequence[int]
    ) -> list[Chunk]:
        """One whole chunk for each prompt. If one prompt is refused, vLLM aborts the others."""
        params = [build_params(args, seed) for seed in seeds]
        outputs = [out.outputs[0] for out in self._llm.generate(prompts, params, use_tqdm=False)]
        return [Chunk(read_audio(out), len(out.token_ids), out.finish_reason) for out in outputs]
