"""Which requests count as another origin's, on vLLM's own application. No engine is started."""

from pathlib import Path

import pytest
from fastapi import WebSocket
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

from tests.engine.front.test_app import build, own_environment  # noqa: F401
from vllm_voxtalker.engine.front.app import allowed_origins, api_keys, install_middleware
from vllm_voxtalker.entrypoints.server.authentication import Authentication
from vllm_voxtalker.entrypoints.server.browsers import BrowserGuard
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import RequestLog

HOME, PAGE, NAMED = "127.0.0.1:8000", "http://page.test", "http://named.test:81"
BROWSER = {"user-agent": "Mozilla/5.0", "accept-language": "en"}
REBOUND = {"host": "page.test:8000"}


def client_of(*flags, address=HOME):
    """It opens no socket: `address` is only what the application is told."""
    app = build("--allowed-origins", f'["*", "{NAMED}"]', *flags)

    @app.websocket("/v1/socket")
    async def greet(socket: WebSocket):
        await socket.accept()

    keys, origins = Keys(api_keys(app), None, Path("unused")), allowed_origins(app)

    def guards(inner):
        return Authentication(BrowserGuard(inner, origins, keys.are_needed), keys)

    install_middleware(app, RequestLog, guards)
    return TestClient(app, base_url=f"http://{address}")


def fetch_metadata(site, dest="empty"):
    return {"sec-fetch-site": site, "sec-fetch-dest": dest, "sec-fetch-mode": "cors"}


def test_what_is_refused():
    client = client_of()
    for headers in [
        *({"origin": PAGE}, {"origin": "null"}, {"origin": "*"}, {"origin": "http://[:"}),
        *({"origin": "http://127.0.0.1:8001"}, {"origin": f"{NAMED}1"}, {"origin": ""}),
        {"origin": PAGE, "authorization": "Bearer anything"},
        *(fetch_metadata("cross-site", "audio"), fetch_metadata("same-site", "iframe")),
        *(REBOUND | BROWSER, REBOUND | {"origin": "http://page.test:8000"}),
        # What a page can add to its own origin's requests, or change in them.
        REBOUND | BROWSER | {"x-forwarded-host": "localhost", "x-voxtalker-playground": "1"},
        REBOUND | {"user-agent": "curl", "accept-language": ""},
        {"host": "localhost.page.test"} | BROWSER,
    ]:
        reply = client.get("/version", headers=headers)
        assert reply.status_code == 403, headers
        assert "--allowed-origins" in reply.json()["error"]["message"]
        assert "access-control-allow-origin" not in reply.headers
    form = fetch_metadata("cross-site", "document")
    assert client.post("/reset_prefix_cache", headers=form).status_code == 403
    asking = {"origin": PAGE, "access-control-request-method": "POST"}
    assert client.options("/v1/models", headers=asking).status_code == 403


def test_what_is_served():
    client = client_of()
    for headers in [
        *({}, {"origin": f"http://{HOME}"}, {"origin": NAMED}, fetch_metadata("none")),
        *({"host": host} for host in ("localhost:1", "a.localhost", "[::1]:1", "named.test")),
        fetch_metadata("cross-site", "document"),  # a link
        fetch_metadata("cross-site", "audio") | {"referer": f"{NAMED}/page"},
        # Behind proxies, over HTTPS and over plain HTTP.
        fetch_metadata("same-origin") | {"origin": "https://tts.test", "host": "speech"},
        {"origin": "http://tts.test", "x-voxtalker-playground": "1"},
        {"origin": "http://tts.test:81", "x-forwarded-host": "tts.test:81, inner"},
        {"origin": "http://tts.test", "host": "tts.test", "via": "1.1 proxy"},
        {"host": "tts.test", "connection": "close"},
    ]:
        assert client.get("/version", headers=BROWSER | headers).status_code == 200, headers
    node = {"accept-language": "*", "sec-fetch-mode": "cors", "user-agent": "node"}
    for headers in ({}, node):
        assert client.get("/version", headers=REBOUND | headers).status_code == 200
    assert client_of(address="192.0.2.1").get("/version", headers=REBOUND | BROWSER).is_success


def test_a_library_may_open_a_socket_with_any_origin():
    client = client_of()
    for sign in ({"user-agent": "Mozilla/5.0"}, {"accept-language": "en"}):
        with pytest.raises(WebSocketDenialResponse) as denial:
            client.websocket_connect("/v1/socket", headers=sign | {"origin": PAGE}).__enter__()
        assert denial.value.status_code == 403
    library = {"origin": "http://localhost/", "user-agent": "websocket-sharp/1.0"}
    with client.websocket_connect("/v1/socket", headers=library):
        pass


def test_a_key_admits_any_origin_and_nothing_else_does():
    client = client_of("--api-key", "boss")
    reply = client.get("/version", headers={"origin": PAGE, "x-api-key": "boss"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")
    # Here any page's preflight passes, so it can set these.
    forged = {"x-forwarded-host": "page.test", "x-voxtalker-playground": "1", "x-api-key": "no"}
    assert client.get("/version", headers={"origin": PAGE} | forged).status_code == 403
    assert client.get("/version", headers=REBOUND | BROWSER).status_code == 403
