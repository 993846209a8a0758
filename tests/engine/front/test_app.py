"""Which routes stay, on vLLM's own application. No engine is started."""

import pytest
from fastapi import Response
from fastapi.testclient import TestClient

from vllm_voxtalker.engine.front.app import ALLOWED, install_routes
from vllm_voxtalker.entrypoints.server.failures import refuse_stock_route


def build(*flags):
    from vllm.entrypoints.launchers.app import build_app

    from vllm_voxtalker.engine.front.in_process import parse_flags

    return build_app(parse_flags(list(flags)), ("generate",))


class Neighbour:
    async def answer(self):
        return Response("mine")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    from vllm import envs

    envs.disable_envs_cache()
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")
    monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")


def test_a_route_that_vllm_adds_later_is_refused_but_another_plugins_stays():
    app, neighbour = build(), Neighbour()
    version = next(route for route in app.routes if route.path == "/version")
    app.get("/brand_new")(version.endpoint)
    app.get("/neighbour")(neighbour.answer)
    app.mount("/mounted", Response("mine too"))
    app.state.endpoint_plugins.append(neighbour)
    install_routes(app, [], refuse_stock_route)
    client = TestClient(app)
    assert client.get("/version").status_code == 200
    assert "/v1/audio/speech" in client.get("/brand_new").json()["error"]["message"]
    assert client.get("/neighbour").text == "mine"
    assert client.get("/mounted/").text == "mine too"


def test_vllm_has_each_route_that_is_allowed():
    app = build(
        *("--enable-offline-docs", "--enable-tokenizer-info-endpoint", "--enable-fault-tolerance"),
        *("--profiler-config", '{"profiler": "cuda"}'),
    )
    assert ALLOWED - {route.path for route in [*app.routes, *build().routes]} == set()
