"""Usage, rates, tokens and voices with a LoRA, on a server with two API workers."""

import base64
import csv
import hashlib
import json
import re
import socket as tcp
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.entrypoints.api import (
    KEY,
    SPEECH,
    VOICES,
    Socket,
    audio_in,
    data_url,
    frames_of,
    from_pcm,
    refusal,
    wait_for,
    wav_of,
)
from tests.entrypoints.cartesia.test_socket import FORMAT, Cartesia, samples_in
from tests.support.metrics import scrape
from tests.support.tiny import PATCH, RATE, hear
from tests.support.usage import records_in
from vllm_voxtalker.entrypoints.cli.main import main

CARTESIA = "/cartesia/tts/websocket"
PCM = {"response_format": "pcm", "sample_rate": RATE}
LONG = "Red blue green. " * 100


@contextmanager
def opened(api, path, kind=Socket, **options):
    url = api.server.url.replace("http", "ws") + path
    with connect(url, proxy=None, open_timeout=120, max_size=None, **options) as raw:
        yield kind(raw)


def cartesia_body(text, **fields):
    return {"transcript": text, "voice": "default", "output_format": FORMAT, "seed": 0} | fields


def usage_of(folder, tenant, count):
    def own():
        return [record for record in records_in(folder / "usage") if record["tenant"] == tenant]

    wait_for(lambda: len(own()) >= count)
    assert len(own()) == count
    return own()


def hang_up(api, text):
    """The seconds that reach a client which leaves in mid-stream, and reads all that was sent."""
    body = json.dumps({"input": text, "seed": 0, **PCM})
    head = f"POST {SPEECH} HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
    head += f"authorization: {api.auth_header['authorization']}\r\ncontent-length: {len(body)}"
    with tcp.create_connection(("127.0.0.1", api.server.port), timeout=120) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        with connection.makefile("rb") as reply:
            while reply.readline().strip():
                pass
            size = 0
            while line := reply.readline():
                is_first, size = not size, size + len(reply.read(int(line, 16) + 2)) - 2
                if is_first:
                    connection.shutdown(tcp.SHUT_WR)
    return size / 2 / RATE


def test_the_sums_are_what_clients_received_under_load_with_hang_ups(client, edit, folder, capsys):
    edit("b1: {keys: [b1-secret]}\nb2: {keys: [b2-secret]}")

    def seconds(*parts):
        return sum(map(len, parts)) / 2 / RATE

    def file(api):
        wav = api.speech("Purple tiger.", response_format="wav", sample_rate=RATE, speed=2)
        return [(13, seconds(wav.content[44:]))]

    def events(api):
        return [(17, seconds(audio_in(api.events("Red blue. Yellow.", **PCM))))]

    def batch(api):
        items = [{"input": "Red."}, {"input": "Lion.", "voice": "purple"}, {"input": "Blue."}]
        results = api.post(f"{SPEECH}/batch", json={"items": items, **PCM}).json()["results"]
        sizes = (seconds(base64.b64decode(each.get("audio_data", ""))) for each in results)
        return list(zip((4, 0, 5), sizes, strict=True))

    def utterances(api):
        with api.socket(PCM | {"stream_audio": True}) as socket:
            first = frames_of(socket.say("Tiger."))
            socket.send("input.text", text=LONG)
            messages = socket.until("")
            socket.send("input.cancel")
            messages += socket.until("audio.cancelled")
        return [(6, seconds(*first)), (len(LONG), seconds(*frames_of(messages)))]

    def context(api):
        with opened(api, CARTESIA, Cartesia, additional_headers=api.auth_header) as socket:
            socket.write("a", "Yellow monkey.", False, voice="default", speed="slow")
            return [(14, len(samples_in(socket.until("done"), "a")) / RATE)]

    def leaving(api):
        return [(len(LONG), hang_up(api, LONG))]

    kinds = [file, events, batch, utterances, context, leaving] * 2
    with ThreadPoolExecutor(8) as pool:
        runs = {
            n: [pool.submit(kind, client(f"{n}-secret")) for kind in kinds] for n in ("b1", "b2")
        }
    received = {name: [each for run in runs[name] for each in run.result()] for name in runs}
    records = {name: usage_of(folder, name, len(received[name])) for name in runs}
    month = records["b1"][0]["time"][:7]
    assert main(["usage", str(folder / "usage"), "--month", month, "--csv"]) == 0
    sums = {row["tenant"]: row for row in csv.DictReader(capsys.readouterr().out.splitlines())}
    for name, (characters, heard) in ((n, zip(*received[n], strict=True)) for n in runs):
        row = sums[name]
        assert (row["requests"], row["failed"]) == ("18", "2")
        assert int(row["characters"]) == sum(characters)
        # Each of the two hang-ups may cross one chunk that is on its way.
        assert -0.02 < float(row["delivered_seconds"]) - sum(heard) < 2 * PATCH / RATE + 0.02
        assert sum(each["outcome"] == "abort" for each in records[name]) == 4
        key = hashlib.sha256(f"{name}-secret".encode()).hexdigest()[:8]
        assert {(r["key"], r["model"], r["voice"]) for r in records[name]} == {(key, "base", None)}
        fast = next(each for each in records[name] if each["characters"] == 13)
        assert fast["made_seconds"] == pytest.approx(2 * fast["delivered_seconds"], abs=0.01)
    written = "".join(file.read_text() for file in (folder / "usage").iterdir())
    assert not re.search("purple|tiger|secret", written, re.IGNORECASE)


def test_a_rate_holds_over_all_workers_and_its_retry_after_is_true(server, client, edit, folder):
    edit("slow: {keys: [slow-secret], max_characters_per_minute: 20}")
    api, before = client("slow-secret"), scrape(server)
    for _ in range(3):  # these cost nothing
        refusal(api.speech(LONG, voice="missing"))
    began = time.monotonic()
    assert api.samples("Red blue." + " " * 191).size
    replies = [api.speech("Red.") for _ in range(6)]
    replies.append(api.post(f"{SPEECH}/batch", json={"items": [{"input": "Red."}]}))
    replies.append(api.post("/cartesia/tts/sse", json=cartesia_body("Red.")))
    replies.append(api.post(VOICES, data={"name": "a", "speaker_description": "low voice"}))
    for reply in replies:
        assert "20 characters a minute" in refusal(reply, 429)["message"]
        assert 540 - (time.monotonic() - began) <= int(reply.headers["retry-after"]) <= 540
    with api.socket({}) as socket:
        error, done = socket.say("Red.")
    assert "20 characters a minute" in error["message"] and done["finish_reason"] == "error"
    with opened(api, CARTESIA, Cartesia, additional_headers=api.auth_header) as socket:
        socket.write("a", "Red.", False, voice="default")
        assert socket.receive()["status_code"] == 429
    assert (scrape(server) - before)["refused_total tenant_rate"] == 11
    assert client("other-secret").samples("Red.").size
    assert sum(record["characters"] for record in usage_of(folder, "slow", 14)) == 200


def test_a_text_that_has_begun_is_finished_past_the_rate(client, edit):
    edit("".join(f"r{n}: {{keys: [r{n}-secret], max_characters_per_minute: 1}}\n" for n in "12"))
    items = [{"input": "Red blue."}] * 6
    reply = client("r1-secret").post(f"{SPEECH}/batch", json={"items": items, "seed": 0})
    assert reply.json()["succeeded"] == 6
    api = client("r2-secret")
    with opened(api, CARTESIA, Cartesia, additional_headers=api.auth_header) as socket:
        socket.write("a", "Yellow monkey. ", voice="default", flush=True)
        socket.until("flush_done")
        refusal(api.speech("Red."), 429)
        socket.write("a", "Purple tiger.", False, voice="default", generation_config={"volume": 2})
        assert hear(samples_in(socket.until("done"), "a")).text == "purple tiger"


def token_of(api, **fields):
    reply = api.post("/cartesia/access-token", json={"grants": {"tts": True}, **fields})
    return reply.raise_for_status().json()["token"]


def test_a_token_speaks_for_its_tenant_on_every_worker_and_dies_with_its_key(
    server, client, edit, folder
):
    edit("web: {keys: [web-secret, app-secret]}")
    token, sibling = token_of(client("web-secret")), token_of(client("app-secret"))
    page = client(token)
    page.headers["origin"] = "https://shop.test"
    for _ in range(6):
        reply = page.speech("Red.", max_new_tokens=1).raise_for_status()
        assert reply.headers["access-control-allow-origin"] in ("*", "https://shop.test")
    browser = {"origin": "https://shop.test", "user_agent_header": "Mozilla/5.0"}
    with opened(page, f"{CARTESIA}?access_token={token}", Cartesia, **browser) as socket:
        socket.write("a", "Tiger.", False, voice="default")
        assert hear(samples_in(socket.until("done"), "a")).text == "tiger"
    with opened(page, f"{SPEECH}/stream?access_token={token}", **browser) as socket:
        socket.send("session.config")
        assert frames_of(socket.say("Red."))
        edit("web: {keys: [app-secret]}")
        with pytest.raises(ConnectionClosed, match=r"1008.*revoked"):
            socket.say("Red.")
    assert {page.speech("Red.").status_code for _ in range(6)} == {401}
    with pytest.raises(InvalidStatus, match="401"), opened(page, f"{CARTESIA}?api_key={token}"):
        pass
    assert client(sibling).samples("Red.", max_new_tokens=1).size
    assert len({record["key"] for record in usage_of(folder, "web", 9)}) == 2
    assert token.rpartition(".")[2] not in server.log.read_text()


def test_even_the_operators_token_can_only_speak(server, client):
    page = client(token_of(client(KEY)))
    for method, path in [
        *(
            ("GET", path)
            for path in (VOICES, f"{VOICES}/Zoë/audio", "/cartesia/voices", "/v1/models")
        ),
        *(("POST", path) for path in (VOICES, "/cartesia/access-token", "/v1/load_lora_adapter")),
        ("DELETE", f"{VOICES}/Zoë"),
    ]:
        assert "can only speak" in refusal(page.request(method, path), 403)["message"]
    assert "voxtalker_tenant_requests_total{" not in page.get("/metrics").text
    assert "Zoë" not in refusal(page.speech("Red.", voice="missing"))["message"]
    assert "bob" not in refusal(page.speech("Red.", model="missing"), 404)["message"]
    for url in ("file:///clip.wav", f"{server.url}/health"):
        assert "must be a data: URL" in refusal(page.speech("Red.", ref_audio=url))["message"]


@pytest.mark.parametrize(
    "fields",
    [{"expires_in": 3601}, {"grants": {"tts": False}}, {"grants": {"tts": True, "stt": True}}],
)
def test_a_token_that_cannot_be_given_is_refused(client, fields):
    reply = client("other-secret").post("/cartesia/access-token", json=fields)
    assert [refusal(reply)["param"]] == list(fields)


def test_a_voice_speaks_with_its_adapter_or_not_at_all(client, edit, folder):
    edit("tuned: {keys: [tuned-secret], adapters: [ann]}")
    api = client("tuned-secret")
    clip = wav_of(api.samples("(low voice)Red blue.", seed=1))
    for name, model in (("Tied", "ann"), ("Plain", "tts-1")):
        api.upload(name, clip, model=model, prepare="false").raise_for_status()
    own, base = (api.samples("Red.", ref_audio=data_url(clip), model=m) for m in ("ann", "base"))
    assert own[:PATCH] != pytest.approx(base[:PATCH], abs=1e-3)
    body = cartesia_body("Red.", voice="Tied", model_id="sonic-3")
    with opened(api, CARTESIA, Cartesia, additional_headers=api.auth_header) as socket:
        socket.raw.send(json.dumps(body | {"context_id": "a"}))
        for samples in (
            samples_in(socket.until("done"), "a"),
            from_pcm(api.post("/cartesia/tts/bytes", json=body).content),
            api.samples("Red.", voice="Tied", model="tts-1"),
        ):
            np.testing.assert_allclose(samples, own, atol=1e-3)
    dialogue = 'Blue. <voice name="Tied">Red.</voice>'
    api.samples(dialogue, voice="Plain")
    assert [(each["model"], each["voice"]) for each in usage_of(folder, "tuned", 7)[1:]] == [
        *(("ann", "(clip)"), ("base", "(clip)"), *[("ann", "tied")] * 3, ("base,ann", "plain"))
    ]
    with api.socket({"voice": "Tied"}) as socket:
        assert frames_of(socket.say("Red."))
        edit("tuned: {keys: [tuned-secret]}")
        messages = socket.say("Red.")
    assert not frames_of(messages) and "'ann', which does not exist" in str(messages[0]["message"])
    for reply in (api.speech(dialogue, voice="Plain"), api.post("/cartesia/tts/bytes", json=body)):
        assert "'ann', which does not exist" in refusal(reply, 404)["message"]
