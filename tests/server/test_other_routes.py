"""The server as a whole: vLLM's own routes, the API key and the OpenAPI page."""

import re

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.server.api import SPEECH, VOICES, refusal
from tests.support.device import HAS_GPU

OURS = [
    ("POST", SPEECH),
    ("POST", f"{SPEECH}/batch"),
    ("GET", "/v1/audio/models"),
    ("GET", VOICES),
    ("POST", VOICES),
    ("DELETE", VOICES + "/{name}"),
]
# None of these passes a caller's input to the engine.
HARMLESS = {
    *("/docs", "/docs/oauth2-redirect", "/openapi.json", "/redoc"),
    *("/health", "/health_generate", "/ping", "/load", "/metrics", "/version"),
    *("/kv_event_sources", "/v1/models", "/playground", "/playground/{name}"),
}


def test_every_route_is_ours_or_harmless_or_refused(api):
    routes = re.findall(r"Route: (\S+), Methods", api.server.log.read_text())
    others = {path for path in routes if not path.startswith("/v1/audio/")} - HARMLESS
    assert {"/v1/completions", "/v1/chat/completions", "/invocations", "/tokenize"} <= others
    for path in others:
        response = api.post(re.sub("{.*}", "x", path), json={"prompt": "Red."})
        assert SPEECH in refusal(response)["message"]
    for path in HARMLESS - {"/health_generate", "/playground/{name}"}:
        assert api.get(path).status_code == 200, path


def test_the_log_warns_of_a_cpu_and_says_why(api):
    warning = re.search("WARNING .* on the CPU.*: NVIDIA's driver", api.server.log.read_text())
    assert bool(warning) != HAS_GPU


@pytest.mark.parametrize(("method", "path"), OURS)
def test_the_key_guards_our_routes(api, method, path):
    assert httpx.request(method, api.server.url + path, trust_env=False).status_code == 401


def test_the_key_guards_the_socket(api):
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{api.server.url.replace('http', 'ws')}{SPEECH}/stream", proxy=None)


def test_the_openapi_page_shows_what_works(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert {(m.upper(), p) for p in paths for m in paths[p] if p not in HARMLESS} == set(OURS)


@pytest.mark.parametrize(
    ("method", "path", "mode"),
    [(*route, GenerationMode.POSITIVE) for route in OURS]
    + [(*route, GenerationMode.NEGATIVE) for route in OURS if route[0] == "POST"],
)
def test_schemathesis(api, method, path, mode):
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    checks = [not_a_server_error, content_type_conformance, response_schema_conformance]

    @settings(
        max_examples=40,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check(data):
        case = data.draw(schema[path][method].as_strategy(generation_mode=mode))
        assume(not re.search("https?:|file:", str(case.body), re.IGNORECASE))  # fetch nothing
        case.call_and_validate(api.server.url, headers=api.auth_header, checks=checks)

    check()
    assert api.get("/health").status_code == 200
