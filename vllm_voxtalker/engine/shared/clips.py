"""Clips as vLLM's multimodal inputs: it caches their encoding, and keys prefixes on them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from vllm.inputs import EngineInput, mm_input
from vllm.multimodal.inputs import (
    MultiModalFeatureSpec,
    MultiModalFieldConfig,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)
from vllm.multimodal.parse import MultiModalDataParser
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
)

from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.shared.prompts import ModelClip
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS
from vllm_voxtalker.model.prompt import Layout, lay_out

FIELDS = {
    "samples": MultiModalFieldConfig.batched("audio"),
    "padding": MultiModalFieldConfig.batched("audio", keep_on_cpu=True),
    "text_tokens": MultiModalFieldConfig.batched("audio", keep_on_cpu=True),
}


def engine_input(
    layout: Layout, clips: Sequence[ModelClip], text_tokens: int, salt: str | None = None
) -> EngineInput:
    """A prompt with clips. `text_tokens`, which leaves out the transcript, rides along with them.

    A clip is known by its content and its padding, which differs between its two roles. A
    caller's own `multi_modal_uuids` are not used: a reused one would give the wrong voice.
    vLLM salts only its prefix cache, so `salt` keeps encoded clips apart too.
    """
    places = layout.clips
    items = [_item(c, place.padding, text_tokens) for c, place in zip(clips, places, strict=True)]
    suffix = f"-{salt}" if salt else ""
    hashes = [
        f"{c.digest}-{place.padding[0]}{suffix}" for c, place in zip(clips, places, strict=True)
    ]
    return mm_input(
        prompt_token_ids=layout.ids,
        mm_kwargs=MultiModalKwargsItems({"audio": items}),
        mm_hashes={"audio": hashes},
        mm_placeholders={"audio": [PlaceholderRange(p.start, p.patches) for p in places]},
    )


def _item(clip: ModelClip, padding: tuple[int, int], text_tokens: int) -> MultiModalKwargsItem:
    """Every piece of a cloned voice pays for this, and NumPy makes small arrays the sooner."""
    samples = np.require(clip.samples, requirements=["C", "W"])
    arrays = samples, np.array(padding), np.array(text_tokens)
    return MultiModalKwargsItem(
        {
            name: MultiModalFieldElem(torch.from_numpy(array), config.field)
            for (name, config), array in zip(FIELDS.items(), arrays, strict=True)
        }
    )


def count_text_tokens(prompt_length: int, clips: Sequence[MultiModalFeatureSpec]) -> int:
    return int(clips[0].data["text_tokens"].data) if clips else prompt_length - 1


def longest_clip_patches(config: VoxConfig) -> int:
    samples = MAX_CLIP_SECONDS * config.audio_vae_config.sample_rate
    return math.ceil(samples / config.clip_samples_per_patch)


class ClipInfo(BaseProcessingInfo):
    @property
    def vox_config(self) -> VoxConfig:
        return vox_config(self.ctx.model_config)

    def get_supported_mm_limits(self) -> Mapping[str, int]:
        return {"audio": 2}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Any) -> Mapping[str, int]:
        return {"audio": longest_clip_patches(self.vox_config)}

    def get_data_parser(self) -> MultiModalDataParser:
        return MultiModalDataParser(target_sr=self.vox_config.audio_vae_config.sample_rate)


class LongestClips(BaseDummyInputsBuilder):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return ""

    def get_dummy_mm_data(
        self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Any
    ) -> dict[str, Any]:
        config = self.info.vox_config
        samples = longest_clip_patches(config) * config.clip_samples_per_patch
        return {"audio": [np.zeros(samples, np.float32)] * mm_counts.get("audio", 0)}


class ProfilingProcessor(BaseMultiModalProcessor):
    """Lays out the clips that vLLM profiles memory with. Real prompts go through the renderer."""

    def apply(self, inputs: Any, timing_ctx: Any) -> EngineInput:
        config = self.info.vox_config
        rate = config.audio_vae_config.sample_rate
        clips = [ModelClip(samples, rate) for samples in inputs.mm_data_items["audio"].get_all()]
        reference, continued = ([len(clip.samples) for clip in clips] + [None])[:2]
        return engine_input(
            lay_out([], reference, continued, config.clip_samples_per_patch), clips, 0
        )

    def _get_mm_fields_config(self, *args: Any, **kwargs: Any) -> Mapping[str, Any]:
        return FIELDS

    def _get_prompt_updates(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []
