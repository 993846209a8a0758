"""Turns a prompt into engine input. The engine admits no input that was made elsewhere."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.inputs import EngineInput, tokens_input
from vllm.renderers.hf import HfRenderer

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.hf_config import is_speech_model, vox_config
from vllm_voxtalker.engine.shared import clips
from vllm_voxtalker.engine.shared.prompts import ModelClip, as_model_clip, read_cloning
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.prompt import AUDIO_START, lay_out
from vllm_voxtalker.model.tokenizer import TextTokenizer

# No token is longer, so a text of more than this many characters a position can't fit.
CHARACTERS_PER_TOKEN = 32
PROMPT_KEYS = {
    *("prompt", "prompt_token_ids", "cache_salt", "type", "arrival_time"),
    *("multi_modal_data", "multi_modal_uuids", "mm_processor_kwargs"),
}


class _LaidOut(list[int]):
    """Ids that `SpeechRenderer` made."""

    text_tokens: int  # a transcript's don't count


def choose_renderer(config: VllmConfig, tokenizer: Any) -> HfRenderer:
    ours = is_speech_model(config.model_config)
    return (SpeechRenderer if ours else HfRenderer)(config, tokenizer)


class SpeechRenderer(HfRenderer):
    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        super().__init__(config, tokenizer)
        model = config.model_config
        self._tokenize = TextTokenizer(model.tokenizer, model.tokenizer_revision)
        self._vox = vox_config(model)

    def render_cmpl(
        self,
        prompts: Sequence[Any],
        tok_params: Any = None,
        *,
        prompt_extras: Mapping[str, Any] | None = None,
        skip_mm_cache: bool = False,
    ) -> list[EngineInput]:
        if tok_params is not None and tok_params.truncate_prompt_tokens is not None:
            raise InvalidRequestError("A speech prompt can't be truncated: split the text instead.")
        for prompt in prompts:
            if not isinstance(prompt, dict):
                raise InvalidRequestError("This model takes text, not embeddings.")
            if unknown := prompt.keys() - PROMPT_KEYS:
                raise InvalidRequestError(
                    f"A prompt can't have the key {min(unknown)!r}. Build it with make_prompt."
                )
        return [self._render({**prompt, **(prompt_extras or {})}) for prompt in prompts]

    async def render_cmpl_async(
        self, prompts: Sequence[Any], tok_params: Any = None, **options: Any
    ) -> list[EngineInput]:
        # Of vLLM's routes, all pass `tok_params`, and only /tokenize skips the cache.
        if tok_params is not None and not options.get("skip_mm_cache"):
            raise InvalidRequestError(
                "This model makes speech, not text. Use POST /v1/audio/speech."
            )
        return await asyncio.to_thread(self.render_cmpl, prompts, tok_params, **options)

    def validate_token_ids(self, token_ids: Sequence[int], *, parameter: str | None = None) -> None:
        """vLLM calls this on every request's final ids."""
        if not isinstance(token_ids, _LaidOut):
            raise VLLMValidationError("This model takes only input that its renderer has made.")

    def render_messages(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidRequestError("This model makes speech and can't chat.")

    async def render_messages_async(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.render_messages()

    def warmup(self, chat_params: Any = None) -> None:
        """There is no chat template to warm up."""
        self.render_cmpl([{"prompt": "Hello."}])

    def _render(self, prompt: Mapping[str, Any]) -> EngineInput:
        arrival_time = time.time()
        if not isinstance(salt := prompt.get("cache_salt"), str | None):
            raise InvalidRequestError("cache_salt must be a string.", "cache_salt")
        cloning = read_cloning(prompt)
        text, text_tokens = self._text_ids(prompt, cloning.transcript)
        roles = [self._at_encoder_rate(clip) for clip in (cloning.reference, cloning.continued)]
        reference, continued = (None if clip is None else len(clip.samples) for clip in roles)
        layout = lay_out(text, reference, continued, self._vox.clip_samples_per_patch)
        if len(layout.ids) >= self.model_config.max_model_len:
            self._refuse_length()
        given = [clip for clip in roles if clip is not None]
        rendered = (
            clips.engine_input(layout, given, text_tokens, salt)
            if given
            else tokens_input(layout.ids)
        )
        rendered.update({key: prompt[key] for key in ("prompt", "cache_salt") if prompt.get(key)})
        ids = _LaidOut(layout.ids)
        ids.text_tokens = text_tokens
        rendered.update(prompt_token_ids=ids, arrival_time=arrival_time)
        return rendered

    def count_tokens(self, text: str) -> int:
        return len(self._tokenize(text))

    def _at_encoder_rate(self, clip: Audio | None) -> ModelClip | None:
        if clip is None or isinstance(clip, ModelClip):
            return clip
        return as_model_clip(clip, self._vox.audio_vae_config.sample_rate)

    def _text_ids(self, prompt: Mapping[str, Any], transcript: str) -> tuple[list[int], int]:
        """The ids of transcript and text together, and how many the text has alone."""
        if "prompt_token_ids" in prompt:
            if transcript:
                raise InvalidRequestError("With ref_text, give the prompt as text, not token ids.")
            ids = self._check_ids(prompt["prompt_token_ids"])
            return ids, len(ids)
        text = prompt["prompt"]
        if not text.strip():
            raise InvalidRequestError("The text is empty.", "input")
        whole = transcript + text
        if len(whole) > CHARACTERS_PER_TOKEN * self.model_config.max_model_len:
            self._refuse_length()
        if any("\ud800" <= character <= "\udfff" for character in set(whole)):
            raise InvalidRequestError("The text is not valid Unicode: it has a lone surrogate.")
        ids = self._tokenize(whole)
        return ids, len(self._tokenize(text) if transcript else ids)

    def _check_ids(self, given: Any) -> list[int]:
        ids = list(given)
        if ids[-1:] == [AUDIO_START]:  # as /tokenize returns them
            ids.pop()
        vocabulary = self._vox.lm_config.vocab_size
        if not ids or not all(type(i) is int and 0 <= i < vocabulary for i in ids):
            raise InvalidRequestError(f"Give one or more token ids from 0 to {vocabulary - 1}.")
        return ids

    def _refuse_length(self) -> NoReturn:
        raise InvalidRequestError(
            f"The text and clips don't fit in {self.model_config.max_model_len} positions.",
            "input",
        )
