"""What keeps tenants apart, on a server with two API workers."""

import json
import re
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.entrypoints.api import (
    KEY,
    SPEECH,
    VOICES,
    data_url,
    frames_of,
    from_pcm,
    refusal,
    wait_for,
    wav_of,
)
from tests.entrypoints.playground.browser import Playground, chromium
from tests.support.metrics import scrape
from tests.support.tiny import RATE, TINY
from vllm_voxtalker.entrypoints.cli.main import main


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
    assert "retry-after" not in refused.headers and refused.headers["x-should-retry"] == "false"
    before = scrape(acme.server, KEY)
    refusal(acme.post(VOICES, data={"name": "third", "speaker_description": "low voice"}), 429)
    assert not (scrape(acme.server, KEY) - before)["tenant_characters_total acme"]
    acme.delete(f"{VOICES}/second").raise_for_status()


def is_cached(api, clip):
    asked, before = (api.metric(f"prefix_cache_{n}_total") for n in ("queries", "hits"))
    api.samples("red blue green " * 4, ref_audio=data_url(clip), max_new_tokens=1)
    wait_for(lambda: api.metric("prefix_cache_queries_total") > asked)
    return api.metric("prefix_cache_hits_total") > before


def test_cached_prefixes_are_not_shared(acme, other, clips):
    found = [is_cached(api, clips["high"]) for api in (acme, acme, other, other)]
    assert found == [False, True, False, True]


def test_a_folder_of_the_first_release_opens_whole(client):
    early = client("early-secret")
    assert uploads(early) == ["Narrator", "Zoë"]
    assert early.samples("Red.", voice="narrator", max_new_tokens=2).size


def on_cartesias_socket(api, model):
    url = f"{api.server.url.replace('http', 'ws')}/cartesia/tts/websocket"
    with connect(url, additional_headers=api.auth_header, proxy=None, open_timeout=120) as socket:
        socket.send(json.dumps(cartesia_body(model)))
        return json.loads(socket.recv(120))


def cartesia_body(model):
    format = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16000}
    fields = {"model_id": model, "voice": "default", "output_format": format, "seed": 0}
    return {"transcript": "Red.", **fields}


def test_anothers_adapter_is_one_that_does_not_exist(client, acme, other):
    def answers(api, name):
        with api.socket({"model": name}) as socket:
            on_socket = socket.receive(), on_cartesias_socket(api, name)["message"]
        batch = api.post(f"{SPEECH}/batch", json={"items": [{"input": "Red.", "model": name}]})
        replies = (
            api.speech("Red.", model=name),
            api.post(f"{SPEECH}/batch", json={"items": [{"input": "Red."}], "model": name}),
            api.post("/cartesia/tts/bytes", json=cartesia_body(name)),
            api.get("/v1/audio/fingerprint", params={"model": name}),
            api.post(VOICES, data={"name": "a", "speaker_description": "Low", "model": name}),
        )
        found = on_socket, batch.json()["results"], [(r.status_code, r.text) for r in replies]
        return str(found).replace(f"'{name}\\'", "NAME").replace(f"'{name}'", "NAME")

    for api, name in ((other, "ann"), (acme, "bob")):
        assert answers(api, name) == answers(api, "missing")
        assert "404" in answers(api, name) and name not in answers(api, "missing")

    def over_http(api, model):
        reply = api.post("/cartesia/tts/bytes", json=cartesia_body(model))
        return from_pcm(reply.raise_for_status().content)

    base, adapted = over_http(other, "base"), over_http(acme, "ann")
    assert adapted[:2000] != pytest.approx(base[:2000], abs=1e-3)
    assert on_cartesias_socket(acme, "ann")["type"] == "chunk"


def test_a_tenant_lists_only_its_own_models_and_no_path(client, acme, other, folder):
    for api, names in ((other, ["base"]), (acme, ["base", "ann"])):
        cards = api.get("/v1/models")
        assert [card["id"] for card in cards.json()["data"]] == names
        assert str(folder) not in cards.text and str(TINY) not in cards.text
        assert [each["id"] for each in api.get("/v1/audio/models").json()["models"]] == names
    assert str(folder / "bob") in client(KEY).get("/v1/models").text


def test_only_the_operator_sees_names_in_the_metrics(client, acme):
    acme.samples("Red.", model="ann", max_new_tokens=4)
    names = 'tenant="acme"', "vllm:lora_requests_info"
    wait_for(lambda: all(name in client(KEY).get("/metrics").text for name in names))
    for key in ("acme-secret", "unknown-secret", None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        for path in ("/metrics", "/metrics/", "/metrics/?name[]=voxtalker_tenant_requests_total"):
            text = httpx.get(f"{acme.server.url}{path}", headers=headers, trust_env=False).text
            assert not re.search(r'"acme"|[",]ann[",]|lora_requests_info', text)
            assert "voxtalker_audio_seconds_total" in text and "vllm:num_requests_running" in text


def test_a_key_in_a_query_is_not_logged(other):
    other.get("/v1/models?api_key=other-secret")
    wait_for(lambda: "/v1/models?api_key=hidden" in other.server.log.read_text())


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
    before = scrape(server, KEY)
    body = {"input": "Purple tiger.", "voice": "PRIVATE", "response_format": "pcm", "seed": 0}
    body |= {"sample_rate": RATE, "speed": 2}
    pcm = acme.post(SPEECH, json=body, headers={"x-request-id": "one"})
    line = logged(server, pcm.headers["x-request-id"])
    assert 0 < float(line.pop("first_audio_seconds")) <= float(line.pop("seconds"))
    assert line == {
        **{"tenant": "acme", "method": "POST", "route": SPEECH, "status": "200", "outcome": "ok"},
        **{"voice": '"private"', "characters": "13"},
        "audio_seconds": f"{len(pcm.content) / RATE:.2f}",
        "delivered_seconds": f"{len(pcm.content) / 2 / RATE:.2f}",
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
    changed = scrape(server, KEY) - before
    assert {name: n for name, n in changed.items() if re.match(r"tenant_\w+_total", name)} == {
        "tenant_requests_total ok acme": 2,
        "tenant_requests_total refused acme": 1,
        "tenant_characters_total acme": 35,
        "tenant_audio_seconds_total acme": pytest.approx(changed["audio_seconds_total"]),
        "tenant_delivered_seconds_total acme": pytest.approx(
            changed["audio_seconds_total"] - len(pcm.content) / 2 / RATE, abs=0.01
        ),
    }
    assert "purple" not in server.log.read_text().lower()


def test_a_designed_voice_is_charged_as_speech(server, other):
    before = scrape(server, KEY)
    fields = {"speaker_description": "low voice", "ref_text": "Purple tiger.", "seed": 0}
    other.post(VOICES, data={"name": "Designed", **fields}).raise_for_status()
    (voice,) = other.get(VOICES).json()["uploaded_voices"]
    other.delete(f"{VOICES}/Designed").raise_for_status()
    changed = scrape(server, KEY) - before
    assert changed["tenant_characters_total other"] == 13
    assert changed["tenant_audio_seconds_total other"] == pytest.approx(voice["duration"], abs=0.01)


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


def statuses(api):
    return {api.get("/v1/models").status_code for _ in range(10)}


def test_every_worker_drops_a_key_even_from_a_bad_file(server, client, edit):
    edit("new: {keys: [new-secret, next-secret]}")
    assert scrape(server)["tenants_file_bad"] == 0
    with client("new-secret").socket({}) as socket:
        edit("new: {keys: [next-secret, later-secret}", "Until it is mended")
        assert statuses(client("next-secret")) == statuses(client("other-secret")) == {200}
        assert statuses(client("new-secret")) == statuses(client("later-secret")) == {401}
        assert scrape(server)["tenants_file_bad"] == 1
        with pytest.raises(ConnectionClosed, match=r"1008.*revoked"):
            socket.say("Red.")
    edit("")
    assert statuses(client("next-secret")) == {401}
    assert scrape(server)["tenants_file_bad"] == 0


def test_an_open_socket_loses_an_adapter_with_its_tenant(client, edit):
    edit("loan: {keys: [loan-secret], adapters: [bob]}")
    with client("loan-secret").socket({"model": "bob", "max_new_tokens": 2}) as socket:
        assert frames_of(socket.say("Red."))
        edit("loan: {keys: [loan-secret]}")
        messages = socket.say("Red.")
        assert not frames_of(messages) and "'bob' does not exist" in str(messages)


def test_a_name_given_to_another_starts_empty(client, clips, edit, folder):
    first, second, third = (client(f"{n}-secret") for n in ("first", "second", "third"))
    edit("shop: {keys: [first-secret]}")
    first.upload("Boss", clips["low"]).raise_for_status()
    assert [is_cached(first, clips["high"]) for _ in range(2)] == [False, True]
    edit("")
    edit("shop: {keys: [second-secret]}")
    assert not any(uploads(second) for _ in range(10))
    assert "Unknown voice" in refusal(second.speech("Red.", voice="Boss"))["message"]
    assert not is_cached(second, clips["high"])
    edit("shop: {keys: [first-secret]}")
    edit("shop: {keys: [third-secret]}")
    assert all(uploads(third) == ["Boss"] for _ in range(10))
    assert is_cached(third, clips["high"])

    where = [str(folder / "tenants.yaml"), "--voices-folder", str(folder / "voices")]
    assert main(["tenants", "erase", *where, "shop@1", "--yes"]) == 0
    assert uploads(third) == []
    wait_for(lambda: not is_cached(third, clips["high"]))
