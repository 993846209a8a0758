"""A server with tenants and two API workers."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.server.api import (
    FLAGS,
    KEY,
    SPEECH,
    VOICES,
    Api,
    data_url,
    refusal,
    settings_flag,
    wait_for,
    wav_of,
)
from tests.server.playground.browser import Playground, chromium
from tests.support.metrics import scrape
from tests.support.server import serve
from tests.support.tiny import RATE
from vllm_voxtalker.cli.main import main

TENANTS = {
    "acme": {"keys": ["acme-secret", "acme-secret-2"], "max_voices": 2},
    "other": {"keys": ["other-secret"]},
    "small": {"keys": ["small-secret"], "max_open_requests": 3},
}
STORED_BEFORE = Path(__file__).parents[2] / "voices" / "format-1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    (folder / "tenants.yaml").write_text(yaml.safe_dump(TENANTS))
    shutil.copytree(STORED_BEFORE, folder / "voices")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    settings = settings_flag(tenants_file=folder / "tenants.yaml", voices_folder=folder / "voices")
    with serve(*FLAGS, *settings, "--api-server-count", "2", "--block-size", "16") as server:
        wait_for(lambda: server.log.read_text().count("Application startup complete") == 2)
        yield server
        log = server.log.read_text()
        assert "Traceback" not in log
        assert "secret" not in log


@pytest.fixture(scope="module")
def client(server):
    """Each request takes a new connection, which either worker may accept."""
    with ExitStack() as stack:

        def client(key):
            api = stack.enter_context(Api(server))
            api.auth_header = {"authorization": f"Bearer {key}"}
            api.headers.update(api.auth_header | {"connection": "close"})
            return api

        yield client


@pytest.fixture(scope="module")
def acme(client):
    return client("acme-secret")


@pytest.fixture(scope="module")
def other(client):
    return client("other-secret")


@pytest.fixture(scope="module")
def clips(acme):
    """acme stores the low one as "Private"."""
    clips = {v: wav_of(acme.samples(f"({v} voice)Red blue.", seed=1)) for v in ("low", "high")}
    acme.upload("Private", clips["low"]).raise_for_status()
    return clips


def uploads(api):
    return [voice["name"] for voice in api.get(VOICES).json()["uploaded_voices"]]


def logged(server, request_id):
    wait_for(lambda: f" id={request_id} " in server.log.read_text())
    (line,) = re.findall(f" request id={request_id} (.*)", server.log.read_text())
    return dict(field.split("=") for field in line.split())


def test_an_unknown_key_is_refused_everywhere(client):
    stranger = client("unknown-secret")
    for path in (SPEECH, f"{SPEECH}/batch", VOICES, "/v1/audio/models", "/v1/models"):
        refusal(stranger.post(path), 401)
    with pytest.raises(InvalidStatus, match="401") as error, stranger.socket():
        pass
    assert logged(stranger.server, error.value.response.headers["x-request-id"])["status"] == "401"
    for path in ("/health", "/metrics", "/playground"):
        assert stranger.get(path).status_code == 200
    assert client("other-secret").get("/v1/models").status_code == 200


def test_anothers_voice_is_one_that_does_not_exist(client, acme, other, clips):
    def answers(name):
        with other.socket({"voice": name}) as socket:
            on_socket = socket.receive()
        batch = other.post(f"{SPEECH}/batch", json={"items": [{"input": "Red.", "voice": name}]})
        replies = other.speech("Red.", voice=name), other.delete(f"{VOICES}/{name}")
        found = on_socket, batch.json()["results"], [(r.status_code, r.text) for r in replies]
        return str(found).replace(name, "NAME")

    assert client("acme-secret-2").hear("Tiger.", voice="private") == (["tiger"], ["low"])
    assert answers("Private") == answers("Missing")
    assert "Private" not in answers("Missing") + other.get(VOICES).text + other.get("/metrics").text
    other.upload("Private", clips["high"]).raise_for_status()
    assert other.hear("Tiger.", voice="Private").voices == ["high"]
    other.delete(f"{VOICES}/Private").raise_for_status()
    assert acme.hear("Tiger.", voice="Private").voices == ["low"]


def test_voices_from_before_are_the_operators_and_built_in_ones_are_for_all(client, other, clips):
    assert (uploads(client(KEY)), uploads(other)) == (["Zoë"], [])
    assert "Unknown voice" in refusal(other.speech("Red.", voice="Zoë"))["message"]
    before = other.samples("Tiger.", voice="nova")
    client(KEY).upload("nova", clips["high"]).raise_for_status()
    assert other.samples("Tiger.", voice="nova") == pytest.approx(before, abs=1e-3)


def test_a_tenants_limit_on_voices(acme, clips):
    acme.upload("second", clips["low"]).raise_for_status()
    refused = acme.upload("third", clips["low"])
    assert "limit of 2" in refusal(refused, 429)["message"]
    assert refused.headers["retry-after"]
    acme.delete(f"{VOICES}/second").raise_for_status()


def test_cached_prefixes_are_not_shared(acme, other, clips):
    text = "red blue green " * 4

    def hits(api):
        fields = {"ref_audio": data_url(clips["high"]), "max_new_tokens": 1}
        asked, before = (api.metric(f"prefix_cache_{n}_total") for n in ("queries", "hits"))
        api.samples(text, **fields)
        wait_for(lambda: api.metric("prefix_cache_queries_total") > asked)
        return api.metric("prefix_cache_hits_total") - before

    assert [bool(hits(api)) for api in (acme, acme, other, other)] == [False, True, False, True]


def test_a_private_address_is_refused(acme):
    url = f"{acme.server.url}/health"
    assert "private" in refusal(acme.speech("Red.", ref_audio=url))["message"]


def test_the_limit_on_open_requests_holds_over_all_workers(client, other):
    small = client("small-secret")
    with ExitStack() as stack:
        sockets = [stack.enter_context(small.socket({})) for _ in range(3)]
        for _ in range(8):
            refused = small.speech("Red.")
            assert "limit of 3" in refusal(refused, 429)["message"]
            assert refused.headers["retry-after"] == "1"
        with pytest.raises(InvalidStatus, match="429"), small.socket():
            pass
        assert other.hear("Tiger.").words == ["tiger"]
        sockets[0].raw.close()
        wait_for(lambda: small.get(VOICES).status_code == 200)


def test_each_request_is_counted_and_logs_one_line(server, acme, clips):
    before = scrape(server)
    body = {"input": "Purple tiger.", "voice": "PRIVATE", "response_format": "pcm", "seed": 0}
    pcm = acme.post(SPEECH, json=body | {"sample_rate": RATE}, headers={"x-request-id": "one"})
    line = logged(server, pcm.headers["x-request-id"])
    assert 0 < float(line.pop("first_audio_seconds")) <= float(line.pop("seconds"))
    assert line == {
        **{"tenant": "acme", "method": "POST", "route": SPEECH, "status": "200", "outcome": "ok"},
        **{"voice": '"private"', "characters": "13"},
        "audio_seconds": f"{len(pcm.content) / 2 / RATE:.2f}",
    }
    items = [{"input": "Red."}, {"input": "Blue."}, {"input": "Lion.", "voice": "purple"}]
    batch = acme.post(f"{SPEECH}/batch", json={"items": items, "seed": 0})
    with acme.socket({"ref_audio": data_url(clips["low"])}) as socket:
        socket.say("Purple.")
        socket.say("Tiger.")
    lines = [
        logged(server, reply.headers["x-request-id"]) for reply in (batch, socket.raw.response)
    ]
    assert [(line["outcome"], line["characters"], line["voice"]) for line in lines] == [
        *(("refused", "9", "-"), ("ok", "13", '"(clip)"'))
    ]
    changed = scrape(server) - before
    assert {name: n for name, n in changed.items() if re.match(r"tenant_\w+_total", name)} == {
        "tenant_requests_total ok acme": 2,
        "tenant_requests_total refused acme": 1,
        "tenant_characters_total acme": 35,
        "tenant_audio_seconds_total acme": pytest.approx(changed["audio_seconds_total"]),
    }
    assert "purple" not in server.log.read_text().lower()


def test_a_client_that_leaves_is_logged_as_such(server, other):
    with other.open_stream("Red blue green. " * 200) as stream:
        request_id = stream.raise_for_status().headers["x-request-id"]
    assert logged(server, request_id)["outcome"] == "abort"


def test_the_commands_send_a_tenants_key(server, clips, capsys):
    for key, is_listed in (("acme-secret", True), ("other-secret", False)):
        assert main(["voices", "list", "--url", server.url, "--api-key", key]) == 0
        assert ("Private" in capsys.readouterr().out) == is_listed


def test_the_playground_shows_only_the_keys_own_voices(server, clips):
    with chromium() as browser, Playground(browser, server.url) as ui:
        ui.enter_key("acme-secret")
        expect(ui["voice"]).to_contain_text("Private")
        ui.enter_key("unknown-secret")
        expect(ui["server-error"]).to_contain_text("refused")
        assert "Private" not in ui.page.content()
        ui.enter_key("other-secret")
        expect(ui["voice"]).to_contain_text("alloy")
        assert "Private" not in ui.page.content()


def test_every_worker_follows_the_file(server, folder, client):
    def write(text, message):
        before = server.log.read_text().count(message)
        (folder / "tenants.yaml").write_text(text)
        wait_for(lambda: server.log.read_text().count(message) == before + 2)

    def statuses(key):
        api = client(key)
        return {api.get("/v1/models").status_code for _ in range(10)}

    write(yaml.safe_dump(TENANTS | {"new": {"keys": ["new-secret"]}}), "4 tenants have keys")
    with client("new-secret").socket({}) as socket:
        write("new: {keys: [new-secret, broken-secret}", "The last good one stays")
        assert statuses("new-secret") == statuses("other-secret") == {200}
        write(yaml.safe_dump(TENANTS), "3 tenants have keys")
        assert statuses("new-secret") == {401}
        with pytest.raises(ConnectionClosed, match=r"1008.*revoked"):
            socket.say("Red.")
