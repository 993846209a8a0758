"""Tokens on applications with no engine, each of which stands for a replica."""

import asyncio
import time
from unittest import mock

import pytest
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from fastapi.testclient import TestClient

from vllm_voxtalker.entrypoints.server import tokens
from vllm_voxtalker.entrypoints.server.authentication import SOCKET_GRACE_SECONDS, Authentication
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import RequestLog
from vllm_voxtalker.entrypoints.server.tokens import make_token


async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


@pytest.fixture
def replica(tmp_path_factory):
    def replica(tenants="a.b: {keys: [key-1, key-2]}\nc: {keys: [key-3]}"):
        app, folder = FastAPI(), tmp_path_factory.mktemp("replica")
        app.post("/v1/audio/speech")(lambda: None)
        app.websocket("/v1/audio/speech/stream")(echo)
        (file := folder / "tenants.yaml").write_text(tenants)
        return TestClient(RequestLog(Authentication(app, Keys([], file, folder))))

    return replica


@pytest.fixture
def token():
    return asyncio.run(make_token("a.b", "key-2", 60))


def speak(client, token):
    return client.post("/v1/audio/speech", headers={"authorization": f"Bearer {token}"})


def test_a_replica_takes_a_token_if_its_tenant_has_its_key_there(replica, token):
    assert speak(replica(), token).status_code == 200
    assert speak(replica("a.b: {keys: [key-1]}\nc: {keys: [key-2]}"), token).status_code == 401
    assert replica().post(f"/v1/audio/speech?access_token={token}").status_code == 401


def test_a_token_with_any_character_changed_is_refused(replica, token):
    client = replica()
    changed = [token[:i] + "10"[old == "1"] + token[i + 1 :] for i, old in enumerate(token)]
    changed += [token.replace("a.b", "c"), token[:-1], f"{token}0"]
    assert {speak(client, each).status_code for each in changed} == {401}


def test_a_socket_outlives_its_token_but_not_for_ever(replica, token, monkeypatch):
    client, now = replica(), time.time()
    with client.websocket_connect(f"/v1/audio/speech/stream?access_token={token}") as socket:
        monkeypatch.setattr(time, "time", lambda: now + 62)
        refused = speak(client, token)
        assert "expired" in refused.text and refused.headers["access-control-allow-origin"] == "*"
        socket.send_text("a")
        assert socket.receive_text() == "a"
        monkeypatch.setattr(time, "time", lambda: now + 62 + SOCKET_GRACE_SECONDS)
        socket.send_text("b")
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_text()
    assert (closed.value.code, closed.value.reason) == (1008, "The token has expired.")


def test_a_crowd_on_a_new_replica_waits_for_one_slow_hash(token, monkeypatch):
    async def crowd():
        await asyncio.gather(*(tokens.read_token(token, lambda _: ["key-2"]) for _ in range(20)))

    monkeypatch.setattr(tokens, "_secrets", {})
    monkeypatch.setattr(tokens, "slow_hash", mock.Mock(wraps=tokens.slow_hash))
    asyncio.run(crowd())
    assert tokens.slow_hash.call_count == 1
