"""Transformers' Whisper: loading it, and its own decoding loop."""

from typing import Any

import torch
from transformers import (
    StoppingCriteria,
    StoppingCriteriaList,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.utils import logging

from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.listener.files import resolve

RATE = 16_000
# Whisper writes Chinese in either script, and follows that of its prompt.
_SIMPLIFIED = "以下是普通话的句子。"
_MOST_TOKENS = 420
_TOKENS_A_SECOND = 14  # Past this, a transcript loops, or is in a script such as Hindi's.
_LOOP_TOKENS = 48


class _LoopStopper(StoppingCriteria):
    """Ends a transcript that is longer than `usual` and repeats itself."""

    def __init__(self, usual: int) -> None:
        self._usual = usual
        self.has_looped = False

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        if input_ids.shape[1] > max(self._usual, _LOOP_TOKENS):
            runs = input_ids[0].unfold(0, _LOOP_TOKENS, 1)
            self.has_looped = bool((runs[:-1] == runs[-1]).all(1).any())
        return torch.full((1,), self.has_looped, device=input_ids.device)


class Whisper:
    def __init__(self, name: str, device: str) -> None:
        logging.set_verbosity_error()  # `generate` warns about Whisper's own defaults on each call
        logging.disable_progress_bar()
        name, dtype = resolve(name), torch.float32 if device == "cpu" else torch.float16
        self.processor = WhisperProcessor.from_pretrained(name)
        self.model = WhisperForConditionalGeneration.from_pretrained(name, dtype=dtype).to(device)
        self.tokens = self.model.generation_config
        # Empty for a model that knows only English.
        self.languages: dict[str, int] = {
            token.strip("<|>"): id
            for token, id in (getattr(self.tokens, "lang_to_id", None) or {}).items()
        }

    @torch.inference_mode()
    def transcribe(self, audio: Audio, language: str | None = None) -> str:
        """Only the first 30 s are heard, and only the first 420 tokens written."""
        processor, model = self.processor, self.model
        features = processor(resample(audio, RATE).samples, sampling_rate=RATE, return_tensors="pt")
        encoded = model.model.encoder(features.input_features.to(model.device, model.dtype))
        usual = 10 + int(_TOKENS_A_SECOND * min(30, audio.seconds))
        stopper = _LoopStopper(usual)
        options: dict[str, Any] = {
            "max_new_tokens": _MOST_TOKENS,
            "stopping_criteria": StoppingCriteriaList([stopper]),
        }
        if self.languages:
            if language is None:
                found = int(model.detect_language(encoder_outputs=encoded)[0])
                language = next(code for code, id in self.languages.items() if id == found)
            options |= {"language": language, "task": "transcribe"}
            if language == "zh":
                options["prompt_ids"] = processor.get_prompt_ids(_SIMPLIFIED, "pt").to(model.device)
        (ids,) = model.generate(encoder_outputs=encoded, **options)
        ids = ids[:usual] if stopper.has_looped else ids
        return processor.decode(ids, skip_special_tokens=True).strip()
