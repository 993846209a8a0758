"""Where clips' URLs may lead. Every socket here is to a mock on 127.0.0.1."""

import asyncio
import logging
import socket
from ipaddress import ip_network
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from vllm_voxtalker.engine.front import media
from vllm_voxtalker.engine.front.media import MediaFetcher, may_reach
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.settings import Settings

HOME = "127.0.0.1"


@pytest.mark.parametrize(
    "network",
    [
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
        *("100.64.0.0/10", "0.0.0.0/8", "224.0.0.0/4", "::/127", "fe80::/10", "fc00::/7"),
        *("fec0::/10", "ff00::/8", "::ffff:10.0.0.0/104", "::10.0.0.0/104", "2002:a00::/24"),
        *("64:ff9b::10.0.0.0/104", "64:ff9b:1::/48", "::ffff:0:10.0.0.0/104", "2001::/32"),
        *("192.0.0.0/24", "168.63.129.16/32", "198.18.0.0/15", "240.0.0.0/4"),
    ],
)
def test_which_addresses_are_not_public(network):
    """Only their text is judged."""
    assert not any(may_reach(str(ip_network(network)[end]), ()) for end in (0, -1))


def test_an_odd_spelling_is_not_public():
    assert not any(may_reach(host, ()) for host in ("127.1", "2130706433", "0x7f.0.0.1", "0"))


def test_public_and_allowed_addresses():
    assert all(may_reach(host, ()) for host in ("11.0.0.0", "::ffff:11.0.0.0", "2600::"))
    allowed = [ip_network("10.1.0.0/16"), ip_network("fc00::/64")]
    hosts = "10.1.2.3", "::ffff:10.1.2.3", "fc00::1", "10.2.0.0"
    assert [may_reach(host, allowed) for host in hosts] == [True, True, True, False]


class Resolver(aiohttp.abc.AbstractResolver):
    """Every name is the mock's. `twice.test` has its address twice."""

    async def resolve(self, host, port=0, family=0):
        fields = {"hostname": host, "host": HOME, "port": port, "family": socket.AF_INET}
        return [{**fields, "proto": 0, "flags": socket.AI_NUMERICHOST}] * (1 + ("twice" in host))

    async def close(self):
        pass


@pytest.fixture
def fetch(monkeypatch, tmp_path):
    """Fetches URLs in turn, and keeps in `asked` what the mock received."""
    from vllm import envs

    envs.disable_envs_cache()
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", lambda **_: Resolver())
    monkeypatch.setattr(media, "RETRY_SECONDS", 0)
    (netrc := tmp_path / "netrc").write_text("default login operator password own")
    monkeypatch.setenv("NETRC", str(netrc))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    async def answer(request):
        assert request.raw_path.startswith("/"), "it was asked as a proxy"
        secrets = request.headers.get("cookie") or request.headers.get("authorization")
        fetch.asked.append((request.path, secrets))
        response = web.Response(body=b"clip", headers={"set-cookie": "session=1"})
        if "to" in request.query:
            response = web.Response(status=302, headers={"location": request.query["to"]})
        elif len(fetch.asked) <= int(request.query.get("failures", 0)):
            response = web.Response(status=503)
        elif request.path == "/packed":
            response = web.Response(body=bytes(2000))
            response.enable_compression()
        response.force_close()
        return response

    async def run(urls, allowed, domains):
        app = web.Application()
        app.router.add_get("/{path}", answer)
        settings = Settings(allowed_clip_networks=allowed, max_clip_bytes=1000)
        model = SimpleNamespace(allowed_local_media_path="", allowed_media_domains=domains)
        fetcher, mock = MediaFetcher(model, settings), TestServer(app, host=HOME)
        await mock.start_server(access_log=None)
        async with mock, fetcher.session:
            monkeypatch.setenv("http_proxy", f"http://{HOME}:{mock.port}")
            return [await fetcher.download(url.replace("PORT", str(mock.port))) for url in urls]

    def fetch(*urls, allowed=(), domains=None):
        return asyncio.run(run(urls, allowed, domains))

    fetch.asked = []
    return fetch


@pytest.fixture
def first_is_public(monkeypatch):
    """The first socket's address passes for a public one."""
    verdicts = iter([True])
    monkeypatch.setattr(media, "may_reach", lambda *args: next(verdicts, may_reach(*args)))


@pytest.mark.parametrize("host", [HOME, "clips.test", "twice.test", f"public.test@{HOME}"])
def test_a_private_address_is_never_asked(fetch, host):
    with pytest.raises(InvalidRequestError, match=r"private, loopback.*allowed_clip_networks"):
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


def test_a_name_is_fetched_from_the_address_that_is_allowed(fetch, monkeypatch):
    verdicts = iter([False, True])
    monkeypatch.setattr(media, "may_reach", lambda *_: next(verdicts))
    assert fetch("http://twice.test:PORT/clip") == [b"clip"]


def test_an_allowed_network_is_fetched_from_with_no_cookies_proxy_or_netrc(fetch):
    url = "http://clips.test:PORT/hop?to=/clip"
    assert fetch(url, url, allowed=[HOME]) == [b"clip"] * 2
    assert fetch.asked == [("/hop", None), ("/clip", None)] * 2


def test_a_redirect_stays_in_the_allowed_domains(fetch):
    with pytest.raises(InvalidRequestError, match="allowed domains"):
        url = "http://clips.test:PORT/hop?to=http://other.test:PORT/clip"
        fetch(url, allowed=[HOME], domains=["clips.test"])
    assert fetch.asked == [("/hop", None)]


def test_a_password_goes_to_its_own_host_alone(fetch):
    fetch("http://a:b@clips.test:PORT/hop?to=http://other.test:PORT/clip", allowed=[HOME])
    assert fetch.asked == [("/hop", "Basic YTpi"), ("/clip", None)]


def test_a_failure_that_passes_is_tried_again(fetch):
    assert fetch("http://clips.test:PORT/clip?failures=2", allowed=[HOME]) == [b"clip"]


def test_vllms_switch_for_redirects_applies(fetch, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_URL_ALLOW_REDIRECTS", "0")
    with pytest.raises(InvalidRequestError, match="HTTP 302"):
        fetch("http://clips.test:PORT/hop?to=/clip", allowed=[HOME])


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("PORT/clip?failures=9", "HTTP 503"),
        ("PORT/no/clip?", "HTTP 404"),
        ("PORT/hop?to=file:///secret", "not a valid http"),
        ("PORT/packed?", "maximum is 1000 bytes"),
        ("port/clip?", "not a valid http"),
    ],
)
def test_a_failure_has_its_reason_and_shows_no_secret(fetch, caplog, monkeypatch, rest, reason):
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InvalidRequestError, match=reason) as refusal:
        fetch(f"http://user:secret@clips.test:{rest}&sig=secret", allowed=[HOME])
    assert "secret" not in f"{refusal.value} {caplog.text}"
