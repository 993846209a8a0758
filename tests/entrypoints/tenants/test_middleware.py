"""Keys, ids and the log line on vLLM's own application. No engine is started."""

import logging
import re
from functools import partial

import pytest
from fastapi import Request
from fastapi.testclient import TestClient

from tests.engine.front.test_app import build, own_environment  # noqa: F401
from vllm_voxtalker.engine.front.app import (
    ALLOWED,
    GUARDED_PREFIX,
    OPERATOR_PATHS,
    api_keys,
    install_middleware,
)
from vllm_voxtalker.entrypoints.server import request_log
from vllm_voxtalker.entrypoints.server.authentication import Authentication
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import caller_of


def who(request: Request):
    return caller_of(request.scope).tenant_name


@pytest.fixture
def client_of(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(request_log, "logger", logging.getLogger("test"))
    caplog.set_level(logging.INFO, "test")

    def client_of(*flags, tenants="acme: {keys: [key-1]}"):
        app, file = build(*flags), tmp_path / "tenants.yaml"
        file.write_text(tenants or "")
        app.get("/v1/who")(who)
        app.get("/v1/crash/{text}")(lambda: 1 / 0)
        keys = Keys(api_keys(app), tenants and file, tmp_path)
        install_middleware(app, request_log.RequestLog, partial(Authentication, keys=keys))
        return TestClient(app, raise_server_exceptions=False)

    return client_of


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_the_api_key_is_the_default_tenants(client_of):
    client = client_of("--api-key", "boss", "--root-path", "/tts", "--allowed-origins", '["*"]')
    for headers, name in [
        (bearer("boss"), "default"),
        (bearer("key-1"), "acme"),
        ({"x-api-key": "key-1"}, "acme"),
    ]:
        assert client.get("/tts/v1/who", headers=headers).json() == name
    for headers in ({}, bearer(""), bearer("key-2"), {"authorization": "Basic key-1"}):
        for path in ("/v1/who", "/tts/v1/who", "/v1/models", "/v1/none", "/inference/v1/generate"):
            assert client.get(path, headers=headers).json()["error"]["code"] == 401
    assert client.post("/v1/load_lora_adapter", headers=bearer("key-1")).status_code == 403
    assert client.post("/v1/load_lora_adapter", headers=bearer("boss")).status_code == 400
    asking = {"origin": "http://page.test", "access-control-request-method": "POST"}
    assert client.options("/v1/who", headers=asking).status_code == 200
    assert client.get("/version").status_code == 200


def test_each_of_vllms_routes_that_needs_a_key_is_the_operators_but_the_models():
    guarded = {path for path in ALLOWED if path.startswith(GUARDED_PREFIX)}
    assert {path for path in guarded if not path.startswith(OPERATOR_PATHS)} == {"/v1/models"}


def test_with_no_file_keys_work_as_in_vllm(client_of):
    client = client_of("--api-key", "a", "b", tenants=None)
    assert client.get("/v1/who").json() == {"error": "Unauthorized"}
    assert client.get("/v1/who", headers=bearer("b")).json() is None
    assert client_of(tenants=None).get("/v1/who").status_code == 200


def test_every_reply_has_one_id_and_only_a_harmless_one_is_taken(client_of, caplog):
    client = client_of("--enable-request-id-headers")
    for path in ("/version", "/none", "/v1/who", "/v1/crash/x"):
        for key in ("key-1", "wrong"):
            headers = bearer(key) | {"x-request-id": "Root=1-a/b:c"}
            assert client.get(path, headers=headers).headers["x-request-id"] == "Root=1-a/b:c"
    unusable = [b"", b"a b", b"a\x1b[2J", b'a"', b"\xe9", b"a\n", b"a" * 201]
    made = {
        client.get("/v1/who", headers={"x-request-id": given}).headers["x-request-id"]
        for given in unusable
    }
    assert len(made) == len(unusable)
    assert all(re.fullmatch("[0-9a-f]{32}", name) and f"id={name} " in caplog.text for name in made)


def test_a_crash_logs_its_route_but_not_its_path(client_of, caplog):
    client = client_of()
    client.get("/version")
    assert client.get("/v1/crash/my%1Btext?a=b", headers=bearer("key-1")).status_code == 500
    (line,) = (record.message for record in caplog.records if record.name == "test")
    assert "tenant=acme method=GET route=/v1/crash/{text} status=500 outcome=error " in line
