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

from tests.entrypoints.api import SPEECH, VOICES, refusal
from tests.support.device import HAS_GPU

OURS = [
    ("POST", SPEECH),
    ("POST", f"{SPEECH}/batch"),
    ("GET", "/v1/audio/models"),
    ("GET", "/v1/audio/fingerprint"),
    ("GET", VOICES),
    ("POST", VOICES),
    ("GET", VOICES + "/{name}/audio"),
    ("DELETE", VOICES + "/{name}"),
    *(("POST", f"/cartesia/{path}") for path in ("tts/bytes", "tts/sse", "voices/clone")),
    ("POST", "/cartesia/access-token"),
    ("GET", "/cartesia/voices"),
    *((method, "/cartesia/voices/{id}") for method in ("GET", "DELETE")),
]
# None of these passes a caller's input to the engine.
HARMLESS = {
    *("/docs", "/docs/oauth2-redirect", "/openapi.json", "/redoc"),
    *("/health", "/health_generate", "/ping", "/load", "/metrics", "/version"),
    *("/kv_event_sources", "/v1/models", "/playground", "/playground/{name}"),
}
OPEN = HARMLESS - {"/v1/models"}


def test_every_route_is_ours_or_harmless_or_refused(api):
    routes = re.findall(r"Route: (\S+), Methods", api.server.log.read_text())
    others = {
        path for path in routes if not path.startswith(("/v1/audio/", "/cartesia/"))
    } - HARMLESS
    assert {"/v1/completions", "/v1/chat/completions", "/invocations", "/tokenize"} <= others
    for path in others:
        response = api.post(re.sub("{.*}", "x", path), json={"prompt": "Red."})
        assert SPEECH in refusal(response)["message"]
    for path in HARMLESS - {"/health_generate", "/playground/{name}"}:
        assert api.get(path).status_code == 200, path


def test_the_log_warns_of_a_cpu_and_says_why(api):
    warning = re.search("WARNING .* on the CPU.*: NVIDIA's driver", api.server.log.read_text())
    assert bool(warning) != HAS_GPU


@pytest.mark.parametrize("headers", [{}, {"x-api-key": "wrong"}, {"authorization": "Bearer no"}])
def test_only_the_open_routes_answer_with_no_key(api, headers):
    """vLLM logs every route of its application. One that is turned off answers nobody."""
    listed = re.findall(r"Route: (\S+), (?:Methods: (.*)|Endpoint)", api.server.log.read_text())
    assert sum(not methods for _, methods in listed) == 2  # the sockets
    for path, methods in listed:
        if path in OPEN:
            continue
        url = api.server.url + re.sub("{.*?}", "x", path)
        if not methods:
            with pytest.raises(InvalidStatus, match="401"):
                connect(url.replace("http", "ws"), additional_headers=headers, proxy=None)
        for method in set(re.findall(r"\w+", methods)) - {"HEAD"}:
            response = httpx.request(method, url, headers=headers, trust_env=False)
            assert response.status_code == 401 or "turned off" in refusal(response)["message"], path


def test_the_openapi_page_shows_what_works(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert {(m.upper(), p) for p in paths for m in paths[p] if p not in HARMLESS} == set(OURS)


@pytest.mark.slow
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
