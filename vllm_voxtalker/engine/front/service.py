"""The engine as the front end uses it: a prompt in, chunks of audio out."""

import time
from collections.abc import AsyncGenerator, Container, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from vllm import LLM
from vllm.engine.protocol import EngineClient
from vllm.exceptions import (
    MaxQueuedTokensError,
    QueueOverflowError,
    VLLMError,
    VLLMValidationError,
)
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind

from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.weights import Weights, watch_adapters
from vllm_voxtalker.engine.hf_config import is_speech_model, vox_config
from vllm_voxtalker.engine.shared.channel import read_audio
from vllm_voxtalker.engine.shared.listener import listener_device, server_listener
from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params, seed_source
from vllm_voxtalker.engine.shared.scheduling import (
    GPU_FULL,
    NO_CAPACITY,
    EngineCapacity,
    Urgency,
    step_budget,
)
from vllm_voxtalker.errors import (
    InvalidRequestError,
    OverloadedError,
    SynthesisError,
)
from vllm_voxtalker.settings import Settings

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

logger = init_logger("vllm.voxtalker")

Adapter: TypeAlias = LoRARequest


class Chunk(NamedTuple):
    audio: Audio
    patches: int  # none in a pause
    finish_reason: str | None  # "stop" or "length", on the last chunk
    # The prompt's positions: all of them, and those that hold a clip.
    prompt_tokens: int = 0
    clip_tokens: int = 0
    elapsed: float = 0.0  # seconds since the prompt went to the engine
    text_tokens: int = 0  # of its text alone, without a transcript
    capacity: EngineCapacity | None = None  # on one of each step's chunks


class Engine:
    """What serving and offline work both need to know."""

    def __init__(self, config: Any, renderer: Any) -> None:
        self._renderer = renderer
        self.config = vox_config(config.model_config)
        self.settings = Settings.from_additional_config(config.additional_config)
        self.clip_rate = self.config.audio_vae_config.sample_rate
        self.rate = self.config.audio_vae_config.out_sample_rate
        self.positions: int = config.model_config.max_model_len
        self.seeds = seed_source(config, config.parallel_config._api_process_rank)
        self.slots: int = (
            config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size
        )

    def count_tokens(self, text: str) -> int:
        return self._renderer.count_tokens(text)


class SpeechEngine(Engine):
    def __init__(self, client: EngineClient) -> None:
        super().__init__(client.vllm_config, client.renderer)
        tune_allocator()
        self._client = client
        # On shutdown vLLM cancels this task and tells no open request, which would wait for good.
        client.output_handler.add_done_callback(
            lambda _: client.output_processor.propagate_error(client.dead_error)
        )
        self.is_real_time = step_budget(client.vllm_config) is not None
        self.most_queued: int | None = client.vllm_config.scheduler_config.max_num_queued_reqs
        self.unfinished: Container[str] = client.output_processor.external_req_ids
        self.adapters: Mapping[str, Adapter] = {}
        self.model_config = client.model_config
        self.weights = Weights(client.vllm_config)
        self.api_workers: int = client.vllm_config.parallel_config._api_process_count
        self.api_worker: int = client.vllm_config.parallel_config._api_process_rank
        self.engine_count: int = client.vllm_config.parallel_config.data_parallel_size
        self.listener = server_listener(client.vllm_config)

    @classmethod
    def around(cls, client: EngineClient | None) -> "SpeechEngine | None":
        """None if the client's model is another one."""
        return cls(client) if client is not None and is_speech_model(client.model_config) else None

    def offer_adapters(self, server_state: Any) -> None:
        """Those of --lora-modules, and any that vLLM's routes load later."""
        watch_adapters(server_state.openai_serving_models, self.weights)
        self.adapters = server_state.openai_serving_models.lora_requests
        for adapter in self.adapters.values():
            self.weights.of_adapter(adapter)  # before its files can change
        lora = self._client.vllm_config.lora_config
        if lora is not None and len(self.adapters) > lora.max_loras:
            logger.warning(
                "%d LoRAs are served, but --max-loras is %d: speech with another waits, even in "
                "mid-stream, until one of those has no requests left.",
                len(self.adapters),
                lora.max_loras,
            )

    async def speak(
        self,
        take_id: str,
        prompt: Mapping[str, Any],
        args: SpeechArgs,
        seed: int,
        urgency: Urgency,
        *,
        speed: float = 1,
        waited: float = 0,
        adapter: Adapter | None = None,
        cache_salt: str | None = None,
    ) -> AsyncGenerator[Chunk, None]:
        """Audio as it is made, for a prompt from `write_prompt`. Closing this ends the request.

        `speed` is the client's playback's, and `waited` the seconds already spent of its deadline.
        The prompt is laid out on the event loop, which is quicker than a thread provided that its
        text is one piece and its clips are at `clip_rate`.
        """
        speed = max(1, speed) if urgency <= Urgency.OPENING else 1
        params = build_params(replace(args, playback_speed=speed, waited_seconds=waited), seed)
        params.output_kind = RequestOutputKind.DELTA
        params.skip_clone = True
        (rendered,) = self._renderer.render_cmpl([prompt], prompt_extras={"cache_salt": cache_salt})
        places = rendered.get("mm_placeholders", {}).get("audio", ())
        ids = rendered["prompt_token_ids"]
        sizes = len(ids), sum(place.length for place in places)
        started = time.monotonic() - waited
        outputs = self._client.generate(
            rendered, params, take_id, lora_request=adapter, priority=urgency.priority
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    (completion,) = output.outputs
                    reason, news = completion.finish_reason, output.kv_transfer_params
                    if completion.stop_reason == NO_CAPACITY:
                        raise OverloadedError(GPU_FULL, "gpu")
                    if reason == "abort":
                        raise SynthesisError("The engine ended the request before its speech.")
                    audio = read_audio(completion, may_share=True)
                    patches = len(completion.token_ids)
                    elapsed, capacity = time.monotonic() - started, news and EngineCapacity(**news)
                    yield Chunk(audio, patches, reason, *sizes, elapsed, ids.text_tokens, capacity)
        except VLLMValidationError as error:
            raise InvalidRequestError(error.args[0], error.parameter) from error
        except (QueueOverflowError, MaxQueuedTokensError) as error:
            raise OverloadedError(error.message, "gpu") from error
        except VLLMError as error:
            raise SynthesisError("The engine failed; the server's log says why.") from error


class OfflineEngine(Engine):
    def __init__(self, llm: LLM, adapter: LoRARequest | None = None) -> None:
        if not is_speech_model(llm.model_config):
            raise InvalidRequestError(f"{llm.model_config.model} is not a VoxCPM2 checkpoint.")
        super().__init__(llm.llm_engine.vllm_config, llm.renderer)
        self._llm, self._adapter = llm, adapter
        self.adapter_name: str | None = adapter and adapter.lora_name
        if adapter is not None:
            llm.llm_engine.add_lora(adapter)  # says what is wrong with it, if anything

    def recogniser(self) -> "Recogniser | None":
        """The listener, in this process. The first call loads it."""
        if (name := self.settings.listener) is None:
            return None
        return _load_recogniser(name, listener_device(self._llm.llm_engine.vllm_config))

    def speak(
        self, prompts: Sequence[Mapping[str, Any]], args: SpeechArgs, seeds: Sequence[int]
    ) -> list[Chunk]:
        """One whole chunk for each prompt. If one prompt is refused, vLLM aborts the others."""
        params = [build_params(args, seed) for seed in seeds]
        results = self._llm.generate(prompts, params, use_tqdm=False, lora_request=self._adapter)
        outputs = [result.outputs[0] for result in results]
        tokens = (self.count_tokens(prompt["prompt"]) for prompt in prompts)
        return [
            Chunk(read_audio(out), len(out.token_ids), out.finish_reason, text_tokens=count)
            for out, count in zip(outputs, tokens, strict=True)
        ]


@lru_cache(maxsize=1)
def _load_recogniser(name: str, device: str) -> "Recogniser":
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

    return Recogniser(name, device)
