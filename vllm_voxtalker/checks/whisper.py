"""Transcribes speech with Whisper, and counts its errors against a text."""

import unicodedata

import regex
import soxr
from rapidfuzz.distance import Levenshtein

from vllm_voxtalker.audio.waveform import Audio

_RATE = 16_000
_UNIT = regex.compile(r"\p{Han}|[^\W\p{Han}]+")
# Whisper writes Chinese in either script, and follows that of its prompt.
_SIMPLIFIED = "以下是普通话的句子。"


def units_of(text: str) -> list[str]:
    """Words, or characters in Chinese, without case or punctuation."""
    return _UNIT.findall(regex.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold()))


def count_errors(text: str, transcript: str) -> int:
    """The fewest insertions, deletions and substitutions of units."""
    return Levenshtein.distance(units_of(text), units_of(transcript))


class Whisper:
    def __init__(self, model: str, device: str) -> None:
        import torch
        from transformers import WhisperForConditionalGeneration, WhisperProcessor
        from transformers.utils import logging

        logging.set_verbosity_error()  # `generate` warns about Whisper's own defaults on each call
        dtype = torch.float32 if device == "cpu" else torch.float16
        self._processor = WhisperProcessor.from_pretrained(model)
        self._model = WhisperForConditionalGeneration.from_pretrained(model, dtype=dtype).to(device)

    def transcribe(self, audio: Audio, language: str) -> str:
        """Only the first 30 s are heard."""
        processor, model = self._processor, self._model
        samples = soxr.resample(audio.samples, audio.sample_rate, _RATE)
        features = processor(samples, sampling_rate=_RATE, return_tensors="pt").input_features
        options = {"language": language, "task": "transcribe", "max_new_tokens": 200}
        if language == "zh":
            options["prompt_ids"] = processor.get_prompt_ids(_SIMPLIFIED, "pt").to(model.device)
        (ids,) = model.generate(features.to(model.device, model.dtype), **options)
        return processor.decode(ids, skip_special_tokens=True).strip()
