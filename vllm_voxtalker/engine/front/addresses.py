"""Connections that fetch clips. Those of tenants stay out of the operator's own network."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import aiohttp
from vllm.connections import HTTPConnection

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")


class PrivateAddressError(Exception):
    """Of no common kind: vLLM would try an `OSError` again, and reword a `ValueError`."""


def may_reach(host: str, allowed: Sequence[Network]) -> bool:
    """Whether an IP address is public, or in one of the `allowed` networks."""
    address = _unwrapped(ip_address(host))
    if any(address in network for network in allowed):
        return True
    is_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (is_local or address.is_multicast or address.is_reserved)


class ClipConnection(HTTPConnection):
    """vLLM's, without its limit on connections, which one client's silent hosts could fill."""

    _async_client: aiohttp.ClientSession | None

    async def get_async_client(self) -> aiohttp.ClientSession:
        if self._async_client is None:
            self._async_client = self._open_session()
        return self._async_client

    def _open_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), trust_env=True)


class PublicConnection(ClipConnection):
    """Judges the address of each socket as it is opened, and never a name.

    So a redirect, an odd spelling, or a name that resolves differently the second time changes
    nothing. It uses no proxy, which would hide the address, and keeps no cookies between tenants.
    """

    def __init__(self, allowed: Sequence[Network]) -> None:
        super().__init__()
        self._allowed = allowed

    def _open_session(self) -> aiohttp.ClientSession:
        # Racing a name's addresses against one another would swallow the refusal.
        connector = aiohttp.TCPConnector(
            limit=0, socket_factory=self._open_socket, happy_eyeballs_delay=None
        )
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    def _open_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        if not may_reach(address[0], self._allowed):
            raise PrivateAddressError("its URL leads to a private, loopback or link-local address.")
        return socket.socket(family, kind, protocol)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
