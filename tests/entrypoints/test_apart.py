"""One client can't hurt another. `voxtalker load --unruly` measures by how much."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from tests.audio.clips import with_soundfile
from tests.entrypoints.api import KEY, SPEECH, VOICES, frames_of, refusal, wait_for
from tests.support.metrics import scrape
from tests.support.tiny import RATE

BATCH = f"{SPEECH}/batch"


@pytest.fixture
def silent_host():
    with socket.create_server(("127.0.0.1", 0)) as host:
        host.settimeout(60)
        yield host, f"http://127.0.0.1:{host.getsockname()[1]}/clip.wav"


@contextmanager
def unanswered(api, path, body):
    """A request whose client leaves at the end of the block."""
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as connection:
        head = f"POST {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n"
        head += f"content-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        yield


@contextmanager
def full_disk(api):
    """The API's process can't make a file longer than a megabyte."""
    process = psutil.Process(api.server.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


def test_others_are_answered_in_the_midst_of_a_flood(api):
    with api.socket({}) as flooded, ThreadPoolExecutor(1) as pool:
        cancelled = pool.submit(flooded.until, "audio.cancelled")
        with flooded.raw.send_context():  # all in one write
            for message in [{"type": "input.text", "text": " "}] * 5000 + [
                {"type": "input.cancel"}
            ]:
                flooded.raw.protocol.send_text(json.dumps(message).encode())
        answers = 0
        while not cancelled.done():
            answers += api.get("/health").is_success
    assert answers > 10


def test_a_batch_is_answered_while_a_large_one_runs(api):
    before = api.patches_made()
    with unanswered(api, BATCH, {"items": [{"input": "Red blue green."}] * 64, "seed": 0}):
        wait_for(api.running)
        reply = api.post(BATCH, json={"items": [{"input": "Red."}], "seed": 0}).json()
    assert reply["succeeded"] == 1
    each = api.usage("Red blue green.")["output_tokens"]
    assert api.patches_made() - before < 32 * each


def test_a_batch_that_waits_for_its_clips_holds_no_slot(api, silent_host):
    host, url = silent_host
    with unanswered(api, BATCH, {"items": [{"input": "Red."}] * 64, "ref_audio": url}):
        fetches = [host.accept()[0] for _ in range(4)]  # as many as there are slots for batches
        assert api.post(BATCH, json={"items": [{"input": "Red."}]}).json()["succeeded"] == 1
    for fetch in fetches:
        with fetch:
            assert_given_up(fetch)


def assert_given_up(fetch):
    fetch.settimeout(5)  # well within the fetch's own deadline
    while fetch.recv(4096):
        pass


@pytest.mark.parametrize("is_first", [True, False])
def test_a_socket_that_closes_during_its_config_gives_up_the_fetch(api, silent_host, is_first):
    host, url = silent_host
    with api.socket(None if is_first else {}) as session:
        session.send("session.config", ref_audio=url)
        session.send("input.text", text="Red.")
        fetch, _ = host.accept()
    with fetch:
        assert_given_up(fetch)


def test_text_that_came_during_a_config_is_said(api, silent_host, low):
    host, url = silent_host
    clip = with_soundfile(low, RATE)
    with api.socket({"ref_audio": url}) as session, host.accept()[0] as fetch:
        for text in ("Red ", "blue."):
            session.send("input.text", text=text)
        session.send("input.done")
        api.get("/health")
        fetch.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(clip), clip))
        messages = session.until("session.done")
    assert (messages[0]["sentence_text"], len(frames_of(messages))) == ("Red blue.", 1)


def test_a_fetch_and_an_idle_socket_have_their_deadlines(strict, silent_host):
    with strict.socket({}) as idle, strict.socket({}) as unfinished:
        unfinished.send("input.text", text="Red")
        error = refusal(strict.speech("Red.", ref_audio=silent_host[1]))
        assert (error["param"], "did not arrive in 1 s" in error["message"]) == ("ref_audio", True)
        for session in (idle, unfinished):
            assert "idle for 8 s" in session.receive()["message"]
            with pytest.raises(ConnectionClosed, match="1008"):
                session.receive()
    wait_for(lambda: strict.load() == 0)


@pytest.mark.slow
def test_a_full_temporary_folder_fails_only_what_needs_it(api, low):
    large = {"input": "Red blue green. " * 6, "response_format": "wav", "speed": 0.25, "seed": 0}
    wide = with_soundfile(np.tile(low[:, None], (2, 8)), RATE, subtype="DOUBLE")
    assert len(wide) > 2 << 20
    errors = scrape(api.server)["finished_total error"]
    with full_disk(api):
        assert "temporary folder" in refusal(api.post(SPEECH, json=large), 507)["message"]
        failed, said = api.post(BATCH, json={"items": [large, {"input": "Red."}]}).json()["results"]
        assert api.upload("wide", wide).status_code == 200
    api.delete(f"{VOICES}/wide")
    assert scrape(api.server)["finished_total error"] == errors + 2
    assert "temporary folder" in failed["error"]
    assert base64.b64decode(said["audio_data"])
