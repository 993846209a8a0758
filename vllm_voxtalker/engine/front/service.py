"""The engine as the front end uses it: a prompt in, chunks of audio out."""

import copy
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from uuid import uuid4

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
from vllm_voxtalker.caller import current_caller
from vllm_voxtalker.engine.front.adapters import blame_bad_adapters
from vllm_voxtalker.engine.front.relay import Relay
from vllm_voxtalker.engine.front.weights import Weights
from vllm_voxtalker.engine.hf_config import is_speech_model, vox_config
from vllm_voxtalker.engine.shared.channel import read_audio
from vllm_voxtalker.engine.shared.listener import listener_device, server_listener
from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params, seed_source
from vllm_voxtalker.engine.shared.urgency import NO_ROOM, Urgency, step_budget, to_priority
from vllm_voxtalker.errors import (
    InvalidRequestError,
    NotFoundError,
    OverloadedError,
    SynthesisError,
)
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.workers.listener.access import load_recogniser

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

logger = init_logger("vllm.voxtalker")

_NO_ROOM = "The GPU has no room for another stream. Try again soon, or on another replica."


class Chunk(NamedTuple):
    audio: Audio
    patches: int  # none in a pause
    finish_reason: str | None  # "stop" or "length", on the last chunk
    # The prompt's positions: all of them, and those that hold a clip.
    prompt_tokens: int = 0
    clip_tokens: int = 0
    elapsed: float = 0.0  # seconds since the prompt went to the engine
    text_tokens: int = 0  # of its text alone, without a transcript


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
        budget = step_budget(client.vllm_config)
        self._step_budget = budget or math.inf
        self._relay = Relay(self.settings.max_wait_seconds if budget else None)
        self._patch_seconds = self.config.patch_seconds
        self._latest_wait = deque([0.0], maxlen=1)  # for a first chunk; LoRAs' copies share it
        self._adapter: LoRARequest | None = None
        self._adapters: Mapping[str, LoRARequest] = {}
        self.model_config = client.model_config
        self.weights = Weights(client.vllm_config)
        self.api_workers: int = client.vllm_config.parallel_config._api_process_count
        self.api_worker: int = client.vllm_config.parallel_config._api_process_rank
        self.replicas: int = client.vllm_config.parallel_config.data_parallel_size
        # Each API worker sees only its own requests, so it reckons with its share of the slots.
        self.slots = max(1, self.slots // self.api_workers)
        self.listener = server_listener(client.vllm_config)

    @classmethod
    def around(cls, client: EngineClient | None) -> "SpeechEngine | None":
        """None if the client's model is another one."""
        return cls(client) if client is not None and is_speech_model(client.model_config) else None

    def offer_adapters(self, server_state: Any) -> None:
        """Those of --lora-modules, and any that vLLM's routes load later."""
        blame_bad_adapters(server_state.openai_serving_models)
        self._adapters = server_state.openai_serving_models.lora_requests
        for adapter in self._adapters.values():
            self.weights.of_adapter(adapter)  # before its files can change
        lora = self._client.vllm_config.lora_config
        if lora is not None and len(self._adapters) > lora.max_loras:
            logger.warning(
                "%d LoRAs are served, but --max-loras is %d: speech with another waits, even in "
                "mid-stream, until one of those has no requests left.",
                len(self._adapters),
                lora.max_loras,
            )

    @property
    def adapters(self) -> Mapping[str, LoRARequest]:
        """The caller's. To a tenant, no other exists."""
        caller = current_caller()
        return {name: lora for name, lora in self._adapters.items() if caller.has_adapter(name)}

    def speaking_as(self, model: str | None) -> Self:
        """The same engine, with the LoRA of this name if the caller has one."""
        if model is None or model not in self.adapters:
            return self
        adapted = copy.copy(self)
        adapted._adapter = self._adapters[model]
        return adapted

    def tied_to(self, adapter: str | None) -> Self:
        """For a voice with a LoRA of its own, which must never speak without it."""
        if adapter is not None and adapter not in self.adapters:
            raise NotFoundError(
                f"This voice speaks with the model {adapter!r}, which does not exist. Serve that "
                "LoRA, or store the voice again without it.",
                "voice",
            )
        return self.speaking_as(adapter)

    @property
    def is_half_idle(self) -> bool:
        """Whether work that nobody waits for yet may start. The other half is for newcomers.

        A first chunk takes over two steps, so one that came within the time allowed for a single
        step shows that steps are under half of that.
        """
        has_slots = 2 * self._client.get_num_unfinished_requests() < self.slots
        return has_slots and self._latest_wait[0] < self._step_budget

    async def speak(
        self,
        prompt: Mapping[str, Any],
        args: SpeechArgs,
        seed: int,
        urgency: Urgency = Urgency.BACKGROUND,
        speed: float = 1,
    ) -> AsyncGenerator[Chunk, None]:
        """Audio as it is made, for a prompt from `write_prompt`. Closing this ends the request.

        The prompt is laid out on the event loop, which is quicker than a thread provided that its
        text is one piece and its clips are at `clip_rate`.
        """
        caller = current_caller()
        if self._adapter and not caller.has_adapter(name := self._adapter.lora_name):
            # A socket chose it while its tenant still had it.
            raise NotFoundError(f"The model {name!r} does not exist.", "model")
        params = build_params(args, seed)
        params.output_kind = RequestOutputKind.DELTA
        params.skip_clone = True
        salt = {"cache_salt": caller.tenant_id}
        (rendered,) = self._renderer.render_cmpl([prompt], prompt_extras=salt)
        places = rendered.get("mm_placeholders", {}).get("audio", ())
        ids = rendered["prompt_token_ids"]
        sizes = len(ids), sum(place.length for place in places)
        request_id = f"speech-{uuid4().hex}"
        generate = partial(
            self._client.generate, rendered, params, request_id, lora_request=self._adapter
        )
        try:
            async with (
                self._relay.hold(urgency) as waited,
                aclosing(generate(priority=to_priority(urgency, speed, waited))) as outputs,
            ):
                plays_until, started = 0.0, time.monotonic() - waited
                async for output in outputs:
                    (completion,) = output.outputs
                    reason = completion.finish_reason
                    if completion.stop_reason == NO_ROOM:
                        raise OverloadedError(_NO_ROOM)
                    if reason == "abort":
                        raise SynthesisError("The engine ended the request before its speech.")
                    if plays_until:
                        await self._relay.turns.take(plays_until)
                    else:
                        plays_until = time.monotonic()
                        self._latest_wait.append(plays_until - started)
                    audio, patches = read_audio(completion), len(completion.token_ids)
                    plays_until += (playing := patches * self._patch_seconds / speed)
                    self._relay.count(playing)
                    elapsed = time.monotonic() - started
                    yield Chunk(audio, patches, reason, *sizes, elapsed, ids.text_tokens)
        except VLLMValidationError as error:
            raise InvalidRequestError(error.args[0], error.parameter) from error
        except (QueueOverflowError, MaxQueuedTokensError) as error:
            raise OverloadedError(error.message) from error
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
        return load_recogniser(name, listener_device(self._llm.llm_engine.vllm_config))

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
