"""Digests of the networks that an engine runs, and of LoRAs that vLLM's route loads later.

They go by the files' content, never their place.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3
from huggingface_hub import try_to_load_from_cache
from vllm import envs
from vllm.entrypoints.serve import create_error_response
from vllm.lora.request import LoRARequest

from vllm_voxtalker.model.checkpoint import VAE_FILES, WEIGHT_FILES
from vllm_voxtalker.model.lora import CONFIG_FILE, REFUSAL, WEIGHTS_FILE
from vllm_voxtalker.settings import Settings

# A worker's error arrives as text, between vLLM's own words.
_REFUSED = re.compile(rf"({REFUSAL}.*?)(?:', please check the stack trace.*)?$", re.DOTALL)


class Weights:
    """Made at start, while the files are as the engine read them, and still in the page cache."""

    def __init__(self, config: Any) -> None:
        model, cache = config.model_config, config.load_config.download_dir
        merged = Settings.from_additional_config(config.additional_config).merge_lora
        vae = _find(model.model, VAE_FILES, model.revision, cache)
        shards = (sorted(file.parent.glob(pattern)) for file in vae for pattern in WEIGHT_FILES)
        files = [
            *vae,
            *next(filter(None, shards), []),
            *_find(model.model, ["config.json"], model.revision),
            *_find(model.tokenizer, ["tokenizer.json"], model.tokenizer_revision),
        ]
        self.base = [
            _digest(files),
            _adapter_digest(merged) if merged else None,
            str(model.dtype),
            model.quantization,
        ]
        self._adapters: dict[tuple[str, str], str] = {}

    def of_adapter(self, lora: LoRARequest) -> str:
        """While an engine runs, a name and a path keep the weights that they first had."""
        if (source := (lora.lora_name, lora.lora_path)) not in self._adapters:
            self._adapters[source] = _adapter_digest(lora.lora_path)
        return self._adapters[source]


def _adapter_digest(place: str) -> str:
    files = _find(place, [CONFIG_FILE]) + _find(place, [WEIGHTS_FILE])
    return _digest(files) if files else place  # the engine may outlive them


def _find(
    place: str, names: Iterable[str], revision: str | None = None, cache: str | None = None
) -> list[Path]:
    """The first of `names` in a folder, or in what has been downloaded of a hub's repository."""
    if envs.VLLM_USE_MODELSCOPE and not Path(place).expanduser().exists():
        from modelscope.hub.snapshot_download import snapshot_download

        with suppress(Exception):  # it is not in the cache; the error differs between releases
            place = snapshot_download(place, revision=revision, local_files_only=True)
    for name in names:
        if (path := Path(place, name).expanduser()).is_file():
            return [path]
        with suppress(ValueError):  # it is no repository's name
            if isinstance(cached := try_to_load_from_cache(place, name, cache, revision), str):
                return [Path(cached)]
    return []


def _digest(files: Iterable[Path]) -> str:
    hasher = blake3(max_threads=blake3.AUTO)
    for file in files:
        hasher.update_mmap(file)
    return hasher.hexdigest()


def watch_adapters(models: Any, weights: Weights) -> None:
    """Hashes each off the event loop, and answers 400 for a bad one, where vLLM would say 500.

    `models` is vLLM's `OpenAIServingModels`.
    """
    load = models.load_lora_adapter

    async def load_or_refuse(*args: Any, **kwargs: Any) -> Any:
        reply = await load(*args, **kwargs)
        if not isinstance(reply, str) and (refused := _REFUSED.search(reply.error.message)):
            return create_error_response(refused[1], param="lora_path")
        for adapter in list(models.lora_requests.values()):
            await asyncio.to_thread(weights.of_adapter, adapter)
        return reply

    models.load_lora_adapter = load_or_refuse
