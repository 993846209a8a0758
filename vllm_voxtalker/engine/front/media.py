"""Fetching a clip's bytes through vLLM, so that its media restrictions apply."""

from pathlib import Path
from typing import NoReturn

import aiohttp
from vllm import envs
from vllm.config import ModelConfig
from vllm.exceptions import VLLMClientError
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, MediaIO

from vllm_voxtalker.engine.front.addresses import (
    ClipConnection,
    PrivateAddressError,
    PublicConnection,
)
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.settings import Settings


class MediaFetcher:
    def __init__(self, model_config: ModelConfig, settings: Settings) -> None:
        has_tenants = settings.tenants_file is not None
        self._reader = _BytesReader(settings.max_clip_bytes)
        self.connection = (
            PublicConnection(settings.allowed_clip_networks) if has_tenants else ClipConnection()
        )
        self._connector = MEDIA_CONNECTOR_REGISTRY.load(
            envs.VLLM_MEDIA_CONNECTOR,
            connection=self.connection,
            allowed_local_media_path=model_config.allowed_local_media_path,
            allowed_media_domains=model_config.allowed_media_domains,
        )
        if has_tenants:  # VLLM_MEDIA_CACHE goes by the URL alone, so tenants would share it
            self._connector._media_cache_dir = None

    async def fetch(self, url: str) -> bytes:
        """The bytes at an http, https or file URL."""
        try:
            return await self._connector.load_from_url_async(
                url, self._reader, fetch_timeout=envs.VLLM_AUDIO_FETCH_TIMEOUT
            )
        except VLLMClientError as error:
            reason = error.args[0]  # its `str` names the field of a chat message
        except TimeoutError:
            reason = "its server did not answer in time."
        except (aiohttp.ClientError, OSError, PrivateAddressError, ValueError) as error:
            reason = str(error)
        raise InvalidRequestError(f"The clip can't be fetched: {reason}")


class _BytesReader(MediaIO):
    """Leaves decoding to our own decoder, which opens no other file or URL."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    def get_max_bytes(self) -> int:
        return self._max_bytes

    def load_bytes(self, data: bytes) -> bytes:
        return data

    def load_base64(self, media_type: str, data: str) -> NoReturn:
        raise NotImplementedError("A data: URL needs no fetching.")

    def load_file(self, filepath: Path) -> bytes:
        # Opening a pipe would wait for ever.
        if not filepath.is_file():
            raise ValueError("there is no such file.")
        with filepath.open("rb") as file:
            return file.read(self._max_bytes + 1)  # enough to show that it is too large
