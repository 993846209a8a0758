"""From a clip's URL to samples that the engine takes, decoding each content once."""

import asyncio
import re
from typing import NamedTuple
from weakref import WeakValueDictionary

import pybase64
from cachetools import LRUCache

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.media import MediaFetcher
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.prompts import as_model_clip
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.clips.upload import decode_recording
from vllm_voxtalker.serving.request import CLIP, Caller
from vllm_voxtalker.threads import Threads

_DATA_URL = re.compile(r"data:[^,]{0,200};\s?base64,", re.IGNORECASE)
_FETCHED_URL = re.compile(r"(https?|file):.{1,8192}", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_SAMPLED = 512
_DECODERS = Threads("decoding clips", 4)

_Key = tuple[str | None, str | bytes]  # a tenant, and a sample of the content


class _Entry(NamedTuple):
    content: str | bytes
    clip: Audio

    def size(self) -> int:
        return len(self.content) + self.clip.samples.nbytes


class ClipLoader:
    def __init__(self, engine: SpeechEngine) -> None:
        self._rate = engine.clip_rate
        self._max_bytes = engine.settings.max_clip_bytes
        self._fetcher = MediaFetcher(engine.model_config, engine.settings)
        self._cache: LRUCache[_Key, _Entry] = LRUCache(
            engine.settings.clip_cache_bytes, _Entry.size
        )
        self._decoding: WeakValueDictionary[_Key, asyncio.Lock] = WeakValueDictionary()

    async def load(self, caller: Caller, url: str) -> Audio:
        try:
            if _DATA_URL.match(url):
                clip = await self._decode_once(caller, url)
            elif _FETCHED_URL.fullmatch(url):
                clip = await self._decode_once(caller, await self._fetch(caller, url))
            else:
                raise InvalidRequestError(
                    "ref_audio must be a URL: data:audio/wav;base64,... or http(s):// or file://."
                )
        except InvalidRequestError as error:
            error.param = "ref_audio"
            raise
        caller.voices[CLIP] = None
        return clip

    async def _fetch(self, caller: Caller, url: str) -> bytes:
        if caller.has_token:
            raise InvalidRequestError("With a token, ref_audio must be a data: URL.")
        if not url.lower().startswith("file:"):
            return await self._fetcher.download(url)
        if not caller.is_operator:
            raise InvalidRequestError(
                "A file:// clip needs the operator's key. Send a data: URL, or store a voice."
            )
        return await self._fetcher.read_file(url)

    async def _decode_once(self, caller: Caller, content: str | bytes) -> Audio:
        # Comparing a megabyte is far quicker than hashing it, so a sample finds the entry.
        key = caller.tenant_id, content[:: len(content) // _SAMPLED | 1]
        if clip := self._cached(key, content):
            return clip
        async with self._decoding.setdefault(key, asyncio.Lock()):
            if clip := self._cached(key, content):  # decoded while this request waited
                return clip
            clip = await _DECODERS.run(self._decode, content, size=len(content))
        entry = _Entry(content, clip)
        if entry.size() <= self._cache.maxsize:
            self._cache[key] = entry
        return clip

    def _cached(self, key: _Key, content: str | bytes) -> Audio | None:
        entry = self._cache.get(key)
        return entry.clip if entry is not None and entry.content == content else None

    def _decode(self, content: str | bytes) -> Audio:
        data = _read_base64(content.partition(",")[2]) if isinstance(content, str) else content
        return as_model_clip(decode_recording(data, self._max_bytes), self._rate)


def _read_base64(text: str) -> bytes:
    """Takes line breaks, the URL-safe alphabet and missing padding, but no other character."""
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        tidy = text.encode().translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return pybase64.b64decode(tidy + b"=" * (-len(tidy) % 4), validate=True)
    except ValueError as error:
        raise InvalidRequestError("The clip's data: URL does not hold valid base64.") from error
