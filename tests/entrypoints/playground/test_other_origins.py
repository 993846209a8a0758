"""Pages of other origins in Chromium, against servers with and without a key."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.deploy.nginx import find_nginx, nginx
from tests.entrypoints.api import KEY, SPEECH, VOICES, Api, wav_of
from tests.entrypoints.playground.browser import PLAIN_HOST, Playground, stored_voices
from tests.support.server import serve

SOCKETS = (f"{SPEECH}/stream", "/cartesia/tts/websocket")
OPENS = """url => new Promise(resolve => Object.assign(new WebSocket(url.replace("http", "ws")),
    {onopen: () => resolve(true), onerror: () => resolve(false)}))"""
STATUS = "([url, options]) => fetch(url, options).then(reply => reply.status, () => 'blocked')"
PLAYS = """url => new Promise(resolve => Object.assign(new Audio(url),
    {onloadedmetadata: () => resolve(true), onerror: () => resolve(false)}))"""
FORM = """<form method="post" enctype="multipart/form-data" action="{}">
    <input name="name" value="Ann"><input name="speaker_description" value="high voice">
    <button>Send</button></form>"""


class _Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title>")


def _site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Blank) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


site = pytest.fixture(_site, scope="module", name="site")
named = pytest.fixture(_site, scope="module", name="named")


def plain(url):
    """Chromium sends no Sec-Fetch headers to this name."""
    return url.replace("127.0.0.1", PLAIN_HOST)


@pytest.fixture(scope="module")
def keyless(named, low):
    flags = "--dtype", "float32", "--max-num-seqs", "2"
    with serve(*flags, "--allowed-origins", json.dumps(["*", named])) as server, Api(server) as api:
        api.upload("Ann", wav_of(low), ref_text="Red blue.").raise_for_status()
        yield api


@pytest.fixture
def proxy(keyless, tmp_path):
    with nginx(find_nginx(), tmp_path, [keyless.server.port] * 2) as proxy:
        yield plain(proxy.url)


@contextmanager
def page_at(browser, url):
    with browser.new_page() as page:
        page.goto(url)
        yield page


def assert_kept_out(page, api, url):
    before = stored_voices(api)
    assert [page.evaluate(OPENS, url + path) for path in SOCKETS] == [False, False]
    for path in (VOICES, "/v1/models", "/metrics"):
        assert page.evaluate(STATUS, [url + path, {}]) == "blocked"
    assert page.evaluate(STATUS, [f"{url}{VOICES}/Ann", {"method": "DELETE"}]) == "blocked"
    assert not page.evaluate(PLAYS, f"{url}{VOICES}/Ann/audio")
    page.set_content(FORM.format(url + VOICES))
    with page.expect_response(url + VOICES) as posted:
        page.get_by_role("button").click()
    assert posted.value.status == 403
    assert stored_voices(api) == before


def test_another_origins_page_gets_nothing(browser, keyless, site):
    with page_at(browser, site) as page:
        assert_kept_out(page, keyless, keyless.server.url)


def test_nor_through_a_proxy_over_plain_http(browser, keyless, site, proxy):
    with page_at(browser, plain(site)) as page:
        assert_kept_out(page, keyless, proxy)


def test_nor_by_a_name_that_resolves_to_loopback(browser, keyless):
    url = plain(keyless.server.url)
    with page_at(browser, f"{url}/version") as page:  # the refusal is a page of that origin
        forged = {"headers": {"x-forwarded-for": "127.0.0.1", "via": "1.1 a", "user-agent": "a"}}
        for options in ({}, forged, {"referrerPolicy": "no-referrer"}):
            assert page.evaluate(STATUS, [url + VOICES, options]) == 403
        assert [page.evaluate(OPENS, url + path) for path in SOCKETS] == [False, False]


def test_a_named_origin_is_served(browser, keyless, named):
    url = keyless.server.url
    with page_at(browser, named) as page:
        assert [page.evaluate(OPENS, url + path) for path in SOCKETS] == [True, True]
        assert page.evaluate(STATUS, [url + VOICES, {}]) == 200
        assert page.evaluate(PLAYS, f"{url}{VOICES}/Ann/audio")


def test_a_key_is_enough_from_any_origin(browser, api, site):
    with page_at(browser, site) as page:
        for key, status in ((KEY, 200), ("wrong", "blocked")):
            options = {"headers": {"authorization": f"Bearer {key}"}}
            for path in (VOICES, "/metrics"):
                assert page.evaluate(STATUS, [api.server.url + path, options]) == status


def assert_speaks(browser, url):
    with Playground(browser, url) as ui:
        expect(ui["voice"]).to_contain_text("Ann")
        ui.field("Seed").fill("0")
        assert ui.hear("Red tiger.").text == "red tiger"


def test_a_link_leads_to_the_playground_which_needs_no_key(browser, keyless, site):
    assert_speaks(browser, keyless.server.url)
    with page_at(browser, site) as page:
        page.set_content(f'<a href="{keyless.server.url}/version">Go</a>')
        with page.expect_response("**/version") as followed:
            page.get_by_role("link").click()
        assert followed.value.status == 200


def test_behind_nginx_its_own_origin_is_served(browser, proxy):
    assert_speaks(browser, proxy)
    with page_at(browser, f"{proxy}/v1/models") as page:
        assert [page.evaluate(OPENS, proxy + path) for path in SOCKETS] == [True, True]
        assert page.evaluate(PLAYS, f"{proxy}{VOICES}/Ann/audio")
