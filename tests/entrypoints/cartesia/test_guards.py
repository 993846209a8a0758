"""Keys, tenants, deadlines and the drain under /cartesia. The last test stops the server."""

import json
import socket as tcp
import time
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.entrypoints.api import FLAGS, KEY, Api, refusal, settings_flag, wait_for
from tests.entrypoints.cartesia.test_socket import FORMAT, Cartesia
from tests.support.metrics import scrape
from tests.support.server import serve
from tests.support.usage import records_in

STALL_SECONDS = 4
SOCKET = "/cartesia/tts/websocket"
TENANTS = "acme: {keys: [acme-secret]}\nsmall: {keys: [small-secret], max_open_requests: %d}"


@pytest.fixture(scope="module")
def tenants_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("guards") / "tenants.yaml"
    file.write_text(TENANTS % 2)
    return file


@pytest.fixture(scope="module")
def guarded(tenants_file):
    usage = tenants_file.with_name("usage")
    flags = settings_flag(
        tenants_file=tenants_file, usage_folder=usage, stall_seconds=STALL_SECONDS
    )
    flags += ("--enable-server-load-tracking", "--shutdown-timeout", "1")
    flags += ("--uvicorn-log-level", "trace")
    with serve(*FLAGS, *flags) as server, Api(server) as api:
        yield api
        assert "Traceback" not in server.log.read_text()


@pytest.fixture
def open_socket(guarded):
    wait_for(lambda: not guarded.load())
    with ExitStack() as stack:

        def open_socket(key, query=""):
            url = guarded.server.url.replace("http", "ws") + SOCKET + query
            headers = {"x-api-key": key} if key else {}
            raw = connect(url, additional_headers=headers, proxy=None, max_queue=None)
            return Cartesia(stack.enter_context(raw))

        yield open_socket


def write(socket, context, transcript, goes_on=True):
    socket.write(context, transcript, goes_on, voice="default")


def settle(socket):
    """Returns when the server has obeyed all that was sent."""
    socket.raw.send("{")
    socket.until("error")


def test_a_key_in_the_url_is_refused_and_not_logged(guarded, open_socket):
    with pytest.raises(InvalidStatus, match="401") as refused:
        open_socket(None, "?api_key=acme-secret&cartesia_version=1")
    assert b"X-API-Key" in refused.value.response.body
    voices = guarded.get("/cartesia/voices?limit=1&access_token=acme-secret").json()
    assert len(voices["data"]) == 1
    wait_for(lambda: "limit=1" in guarded.server.log.read_text())
    assert "secret" not in guarded.server.log.read_text()


@pytest.mark.parametrize("path", ["/cartesia/tts/bytes", "/v1/audio/speech"])
def test_options_needs_no_key_and_so_takes_no_place(guarded, path):
    with tcp.create_connection(("127.0.0.1", guarded.server.port), timeout=60) as connection:
        connection.sendall(
            f"OPTIONS {path} HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 405"


def test_an_abandoned_context_ends_at_its_deadline(open_socket):
    socket = open_socket("acme-secret")
    time.sleep(0.2)
    write(socket, "a", " ")
    began = time.monotonic()
    socket.until("done")
    assert STALL_SECONDS <= time.monotonic() - began < 1.5 * STALL_SECONDS


def test_only_text_that_got_audio_is_charged(guarded, open_socket):
    before, socket = scrape(guarded.server, KEY), open_socket("acme-secret")
    write(socket, "cancelled", "Red blue ")
    socket.raw.send(json.dumps({"context_id": "cancelled", "cancel": True}))
    write(socket, "refused", '<break time="99s"/>Red.', False)
    write(socket, "said", "Purple. ")
    socket.until("chunk")
    write(socket, "said", "Tiger.", False)
    socket.until("done")
    assert (scrape(guarded.server, KEY) - before)["tenant_characters_total acme"] == 14


def test_a_waiting_context_takes_a_place_that_comes_free(guarded, open_socket):
    socket, other = open_socket("small-secret"), open_socket("small-secret")
    url, key = f"{guarded.server.url}/cartesia/tts/bytes", {"x-api-key": "small-secret"}
    body = {"transcript": "Red.", "voice": "default", "output_format": FORMAT}
    refusal(httpx.post(url, json=body, headers=key, trust_env=False), 429)
    with guarded.held_engine():
        for context in "abc":
            write(socket, context, "Tiger.", False)
        settle(socket)
        time.sleep(0.5)
        assert guarded.live_streams() == 1
        other.raw.close()
        time.sleep(1)
        assert guarded.live_streams() == 2
    assert {socket.until("done")[-1]["context_id"] for _ in "abc"} == set("abc")


def test_a_new_limit_applies_to_an_open_socket(guarded, open_socket, tenants_file):
    socket, log = open_socket("small-secret"), guarded.server.log
    tenants_file.write_text(TENANTS % 1)
    wait_for(lambda: log.read_text().count("tenants have keys") == 2)
    with guarded.held_engine():
        for context in "ab":
            write(socket, context, "Tiger.", False)
        settle(socket)
        time.sleep(0.5)
        assert guarded.live_streams() == 1
    assert {socket.until("done")[-1]["context_id"] for _ in "ab"} == set("ab")


def test_past_the_timeout_each_open_context_gets_the_error(guarded, open_socket, tenants_file):
    """Pipecat and the SDK skip a message that names no context of theirs."""
    socket = open_socket("acme-secret")
    write(socket, "a", "Purple tiger, red blue. ")
    socket.raw.send(json.dumps({"context_id": "a", "continue": True, "flush": True}))
    socket.until("flush_done")
    write(socket, "b", " ")
    settle(socket)
    guarded.server.process.terminate()
    messages = []
    with pytest.raises(ConnectionClosed, match="1012"):
        while True:
            messages.append(socket.receive())
    assert [(m["type"], m["context_id"], m["status_code"]) for m in messages] == [
        *(("error", "a", 503), ("error", "b", 503))
    ]
    assert guarded.server.process.wait(30) == 0
    last = records_in(tenants_file.with_name("usage"))[-1]
    assert (last["characters"], last["outcome"]) == (24, "abort") and last["delivered_seconds"]
