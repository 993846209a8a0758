"""Where tenants' URLs may lead. Every socket here is to a mock on 127.0.0.1."""

import asyncio
import socket
from ipaddress import ip_network
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from vllm_voxtalker.engine.front import addresses
from vllm_voxtalker.engine.front.addresses import may_reach
from vllm_voxtalker.engine.front.media import MediaFetcher
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.settings import Settings

HOME = "127.0.0.1"


@pytest.mark.parametrize(
    "network",
    [
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
        *("100.64.0.0/10", "0.0.0.0/8", "224.0.0.0/4", "::/127", "fe80::/10", "fc00::/7"),
        *("fec0::/10", "ff00::/8", "::ffff:10.0.0.0/104", "::10.0.0.0/104", "2002:a00::/24"),
        "64:ff9b::10.0.0.0/104",
    ],
)
def test_which_addresses_are_not_public(network):
    """Only their text is judged."""
    assert not any(may_reach(str(ip_network(network)[end]), ()) for end in (0, -1))


def test_public_and_allowed_addresses():
    assert all(may_reach(host, ()) for host in ("11.0.0.0", "::ffff:11.0.0.0", "2600::"))
    allowed = [ip_network("10.1.0.0/16"), ip_network("fc00::/64")]
    hosts = "10.1.2.3", "::ffff:10.1.2.3", "fc00::1", "10.2.0.0"
    assert [may_reach(host, allowed) for host in hosts] == [True, True, True, False]


class Resolver(aiohttp.abc.AbstractResolver):
    async def resolve(self, host, port=0, family=0):
        fields = {"hostname": host, "host": HOME, "port": port, "family": socket.AF_INET}
        return [{**fields, "proto": 0, "flags": socket.AI_NUMERICHOST}]

    async def close(self):
        pass


@pytest.fixture
def fetch(monkeypatch, tmp_path):
    """Fetches URLs in turn, and keeps in `asked` what the mock received."""
    from vllm import envs

    envs.disable_envs_cache()
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", lambda **_: Resolver())
    monkeypatch.setenv("VLLM_MEDIA_CACHE", str(tmp_path))

    async def answer(request):
        fetch.asked.append((request.path, request.headers.get("cookie")))
        response = web.Response(body=b"clip", headers={"set-cookie": "session=1"})
        if "to" in request.query:
            response = web.Response(status=302, headers={"location": request.query["to"]})
        response.force_close()
        return response

    async def run(urls, allowed):
        app = web.Application()
        app.router.add_get("/{path}", answer)
        settings = Settings(tenants_file="unread", allowed_clip_networks=allowed)
        model = SimpleNamespace(allowed_local_media_path="", allowed_media_domains=None)
        fetcher = MediaFetcher(model, settings)
        async with TestServer(app, host=HOME) as mock, await fetcher.connection.get_async_client():
            monkeypatch.setenv("http_proxy", f"http://{HOME}:{mock.port}")
            return [await fetcher.fetch(url.replace("PORT", str(mock.port))) for url in urls]

    def fetch(*urls, allowed=()):
        return asyncio.run(run(urls, allowed))

    fetch.asked = []
    return fetch


@pytest.fixture
def first_is_public(monkeypatch):
    """The first socket's address passes for a public one."""
    verdicts = iter([True])
    monkeypatch.setattr(addresses, "may_reach", lambda *args: next(verdicts, may_reach(*args)))


@pytest.mark.parametrize("host", [HOME, "clips.test", f"public.test@{HOME}"])
def test_a_private_address_is_never_asked(fetch, host):
    with pytest.raises(InvalidRequestError, match="private, loopback or link-local"):
        fetch(f"http://{host}:PORT/clip")
    assert not fetch.asked


@pytest.mark.parametrize("host", [HOME, "inside.test", "clips.test"])
def test_nor_through_a_redirect(fetch, first_is_public, host):
    with pytest.raises(InvalidRequestError, match="private"):
        fetch(f"http://clips.test:PORT/hop?to=http://{host}:PORT/clip")
    assert fetch.asked == [("/hop", None)]


def test_a_name_that_was_public_once_is_judged_again(fetch, first_is_public):
    with pytest.raises(InvalidRequestError, match="private"):
        fetch("http://clips.test:PORT/first", "http://clips.test:PORT/second")
    assert fetch.asked == [("/first", None)]


def test_an_allowed_network_is_fetched_from_with_no_cache_or_cookies(fetch):
    url = "http://clips.test:PORT/hop?to=/clip"
    assert fetch(url, url, allowed=["127.0.0.1/32"]) == [b"clip"] * 2
    assert fetch.asked == [("/hop", None), ("/clip", None)] * 2
