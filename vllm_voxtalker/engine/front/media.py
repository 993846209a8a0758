"""Fetching a clip's bytes, within vLLM's media restrictions and from public addresses only.

vLLM's own connector logs a failed URL whole, and checks only the first host of a redirect.
"""

import asyncio
import os
import socket
from collections.abc import Sequence
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from urllib.parse import unquote, urlsplit

import aiohttp
from vllm import envs
from vllm.config import ModelConfig

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.threads import Threads

RETRY_SECONDS = 1.0
_FILES = Threads("reading clips' files", 4)
_PRIVATE = (
    "its URL leads to a private, loopback or link-local address, and the server's "
    "allowed_clip_networks setting does not include it."
)

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
# `is_global` is true of these in some versions of Python, or in all.
_NOT_PUBLIC = (
    ip_network("192.0.0.0/24"),  # protocol assignments, where some clouds keep their metadata
    ip_network("168.63.129.16/32"),  # Azure's services for its virtual machines
    ip_network("fec0::/10"),  # site-local
)


class _PrivateAddressError(OSError):
    """As an `OSError`, it lets aiohttp go on to a name's next address."""


class MediaFetcher:
    """No message quotes a URL, which may hold a password or a signature."""

    def __init__(self, model_config: ModelConfig, settings: Settings) -> None:
        self._settings = settings
        self._domains = model_config.allowed_media_domains
        folder = model_config.allowed_local_media_path
        self._folder = Path(folder).resolve() if folder else None
        if self._folder and not self._folder.is_dir():
            raise ValueError(f"--allowed-local-media-path {folder} is not a folder.")

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        """It reads nothing from the environment: a proxy would hide the address that is reached,
        and .netrc would lend clients the operator's passwords."""
        return aiohttp.ClientSession(
            # One client's silent hosts could fill any limit on connections.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._open_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[self._check_domain],
            timeout=aiohttp.ClientTimeout(),
        )

    async def download(self, url: str) -> bytes:
        """The deadline is for all of it: the name, redirects, retries and the last byte."""
        seconds = self._settings.max_fetch_seconds
        try:
            async with asyncio.timeout(seconds):
                for _ in range(envs.VLLM_MEDIA_FETCH_MAX_RETRIES - 1):
                    try:
                        return await self._get(url)
                    except aiohttp.ClientError as error:
                        if not _may_pass(error):
                            raise
                    await asyncio.sleep(RETRY_SECONDS)
                return await self._get(url)
        except TimeoutError:
            raise _refusal(f"it did not arrive in {seconds:g} s.") from None
        except InvalidRequestError:
            raise
        except (aiohttp.ClientError, ValueError) as error:
            raise _refusal(_reason_for(error)) from None

    async def read_file(self, url: str) -> bytes:
        try:
            return await _FILES.run(self._read_file, url)
        except InvalidRequestError:
            raise
        except (OSError, ValueError):
            raise _refusal("its file can't be read.") from None

    def _read_file(self, url: str) -> bytes:
        parts = urlsplit(url)
        path = Path(os.path.realpath(unquote(parts.netloc + parts.path)))
        if self._folder not in path.parents:
            raise _refusal("a file must be below the server's --allowed-local-media-path.")
        if not path.is_file():  # opening a pipe would wait for ever
            raise _refusal("there is no such file.")
        with path.open("rb") as file:
            return file.read(self._settings.max_clip_bytes + 1)  # enough to show it is too large

    async def _get(self, url: str) -> bytes:
        most, parts, size = self._settings.max_clip_bytes, [], 0
        redirects = envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS
        async with self.session.get(url, allow_redirects=redirects) as response:
            if response.status >= 300:
                raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
            async for part in response.content.iter_any():
                size += len(part)
                if max(size, response.content_length or 0) > most:
                    raise _refusal(f"it is too large: the maximum is {most} bytes.")
                parts.append(part)
        return b"".join(parts)

    async def _check_domain(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp calls it for each redirect too."""
        if self._domains and not {request.url.host, request.url.raw_host} & set(self._domains):
            raise _refusal(f"its URL leads out of the allowed domains: {', '.join(self._domains)}.")
        return await send(request)

    def _open_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        """Judges each socket's address, and never a name. So a redirect, an odd spelling, or a
        name that resolves differently the second time changes nothing."""
        family, kind, protocol, _, address = target
        if not may_reach(address[0], self._settings.allowed_clip_networks):
            raise _PrivateAddressError
        return socket.socket(family, kind, protocol)


def _is_private(error: Exception) -> bool:
    return isinstance(getattr(error, "os_error", None), _PrivateAddressError)


def _may_pass(error: aiohttp.ClientError) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status >= 500
    is_broken = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
    return is_broken and not _is_private(error)


def _reason_for(error: Exception) -> str:
    if _is_private(error):
        return _PRIVATE
    match error:
        case aiohttp.TooManyRedirects():
            return "it has too many redirects."
        case aiohttp.ClientResponseError():
            return f"its server answered HTTP {error.status}."
        case aiohttp.ClientSSLError():
            return "its server's TLS or certificate is not valid."
        case aiohttp.ClientConnectorError():
            return "its server can't be reached. Clips are fetched directly, with no proxy."
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return "its server broke off the download."
    return "its URL, or one that it redirects to, is not a valid http or https URL."


def _refusal(reason: str) -> InvalidRequestError:
    return InvalidRequestError(f"The clip can't be fetched: {reason}")


def may_reach(host: str, allowed: Sequence[Network]) -> bool:
    """Whether `host` is an IP address that is public, or in one of the `allowed` networks."""
    try:
        address = _unwrapped(ip_address(host))
    except ValueError:  # a spelling such as 127.1, which a socket would take
        return False
    if any(address in network for network in allowed):
        return True
    if address.is_multicast or address.is_reserved:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
