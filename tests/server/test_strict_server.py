"""A second server on the same voices folder.

It has vllm-omni's dialect, tight limits, a model that never stops, and neither PyAV nor sentencex.
The last test kills its engine.
"""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
import safetensors.numpy
import safetensors.torch
from websockets.exceptions import ConnectionClosed

from tests.server.api import (
    FLAGS,
    KEY,
    SPEECH,
    VOICES,
    Api,
    data_url,
    read_events,
    refusal,
    settings_flag,
    wait_for,
    wav_of,
)
from tests.support.server import serve
from tests.support.tiny import PATCH, TINY, hear

LONG = "red " * 8  # one piece, which runs on for 58 patches


@pytest.fixture(scope="module")
def strict(api, low, high, voices_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    model = shutil.copytree(TINY, folder / "model", copy_function=shutil.copyfile)
    weights = safetensors.torch.load_file(f"{TINY}/model.safetensors")
    weights["stop_head.weight"].zero_()
    safetensors.torch.save_file(weights, model / "model.safetensors")
    for name in ("av", "sentencex"):
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    omni = {"name": "imported", "sample_rate": "48000", "consent": "given"}
    safetensors.numpy.save_file({"audio": high}, folder / "voice.safetensors", omni)
    api.upload("earlier", wav_of(low), ref_text="Red blue.")
    flags = settings_flag(
        dialect="vllm-omni",
        voices_folder=voices_folder,
        import_voices_from=folder,
        piece_words=8,
        max_clip_bytes=200_000,
        max_body_bytes=400_000,
        max_voices=len(api.get(VOICES).json()["uploaded_voices"]) + 1,
        max_open_requests=5,
        stall_seconds=3,
    )
    flags += ("--max-num-queued-reqs", "3", "--enable-server-load-tracking")
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    with (
        serve(*FLAGS, *flags, model=str(model), env={"PYTHONPATH": path}) as server,
        Api(server) as client,
    ):
        yield client


def load(strict):
    return strict.get("/load").json()["server_load"]


@contextmanager
def raw_request(strict, body, length):
    """A connection that has sent a request, and reads only when it is told to."""
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        # Small segments keep the server's send buffer small too.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", strict.base_url.port))
        head = f"POST {SPEECH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n"
        head += f"content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection


def test_a_healthy_server_has_already_spoken(strict):
    assert strict.metric("request_success_total") >= 2


def test_vllm_omni_defaults(strict):
    assert strict.speech("Red", max_new_tokens=1).headers["content-type"] == "audio/wav"
    assert len(strict.speech("Red", response_format="pcm", max_new_tokens=1).content) == 2 * PATCH
    assert {"default", "alloy", "earlier"} <= set(strict.get(VOICES).json()["voices"])


def test_voices_are_shared_and_imported(strict, api, low, high):
    def voice_of(name):
        return hear(strict.samples("Tiger.", voice=name, max_new_tokens=4)).voices

    assert (voice_of("earlier"), voice_of("imported")) == (["low"], ["high"])
    api.upload("earlier", wav_of(high))
    assert voice_of("earlier") == ["high"]
    assert "limit" in refusal(strict.upload("one too many", wav_of(low)))["message"]
    api.delete(f"{VOICES}/earlier")
    assert refusal(strict.speech("Tiger.", voice="earlier"))["param"] == "voice"


def test_a_runaway_is_cut_and_only_whole_files_retake_it(strict):
    def takes(request):
        before = strict.patches_made()
        reply = request()
        return (strict.patches_made() - before) / 16, reply  # the cap for one token

    count, events = takes(lambda: strict.events("red", response_format="pcm"))
    assert (count, events[-1]["finish_reason"]) == (1, "length")
    count, whole = takes(lambda: strict.speech("red"))
    assert (count, whole.headers["x-finish-reason"]) == (3, "length")
    assert len(whole.content) == 44 + 2 * 16 * PATCH
    count, _ = takes(lambda: strict.post(f"{SPEECH}/batch", json={"items": [{"input": "red"}]}))
    assert count == 3


def test_size_limits(strict, low):
    error = refusal(strict.speech("Red", ref_audio=data_url(wav_of(low) * 2)), 413)
    assert error["param"] == "ref_audio"
    with raw_request(strict, b"", 10**10) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    refusal(strict.post(SPEECH, content=iter([b" " * 100_000] * 5)), 413)


def test_a_body_or_a_config_that_never_comes(strict):
    with raw_request(strict, b"{", 100) as connection, strict.socket() as session:
        assert connection.recv(12) == b"HTTP/1.1 408"
        assert "session.config" in session.receive()["message"]


def test_too_many_open_requests(strict):
    with ExitStack() as sessions:
        for _ in range(5):
            sessions.enter_context(strict.socket({}))
        wait_for(lambda: load(strict) == 5)
        response = strict.speech("Red")
        refusal(response, 503)
        assert response.headers["retry-after"] == "1"
        with strict.socket() as extra:
            assert "full" in extra.receive()["message"]
            with pytest.raises(ConnectionClosed, match="1013"):
                extra.receive()
    wait_for(lambda: load(strict) == 0)


def test_vllms_queue_limit_turns_newcomers_away_but_cuts_no_speech(strict, low):
    fields = {"ref_audio": data_url(wav_of(low)), "max_new_tokens": 36}
    with ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(strict.open_stream(LONG))
        # Its second piece is made ahead, and meets a full queue.
        with strict.socket({"stream_audio": True, **fields}) as session:
            session.send("input.text", text="red red red! red red red! ")
            session.until("audio.start")
            refusal(strict.speech("Red"), 503)
            end = session.say("")[-1]
    assert (end["finish_reason"], end["total_sentences"]) == ("length", 2)
    wait_for(lambda: load(strict) == 0)


def test_leaving_before_any_answer_frees_the_engine(strict):
    before = strict.patches_made()
    body = json.dumps({"input": LONG}).encode()
    with raw_request(strict, body, len(body)):
        wait_for(lambda: strict.metric("generation_tokens_total") > before)
    assert strict.patches_made() - before < 20


def test_a_stalled_reader_is_dropped(strict):
    body = json.dumps({"input": LONG * 1000, "response_format": "pcm"}).encode()
    with raw_request(strict, body, len(body)) as connection:
        wait_for(lambda: load(strict) == 1)
        wait_for(lambda: load(strict) == 0)
        sent = b"".join(iter(lambda: connection.recv(1 << 20), b""))
    assert sent.startswith(b"HTTP/1.1 200")
    assert not sent.endswith(b"0\r\n\r\n")
    strict.patches_made()


def test_if_the_engine_dies_every_stream_ends_in_an_error(strict):
    assert "Traceback" not in strict.server.log.read_text()

    def read(response):
        data = b""
        with pytest.raises(httpx.RemoteProtocolError):
            for part in response.iter_bytes():
                data += part
        return data

    with (
        strict.open_stream(LONG) as raw,
        strict.open_stream(LONG, stream_format="sse") as events,
        strict.socket({"stream_audio": True}) as session,
        ThreadPoolExecutor(2) as pool,
    ):
        session.send("input.text", text=LONG)
        session.send("input.done")
        session.until("audio.start")
        children = psutil.Process(strict.server.process.pid).children()
        (core,) = (child for child in children if "EngineCore" in " ".join(child.cmdline()))
        core.kill()
        _, text = pool.map(read, (raw, events))
        *_, done, error, _ = session.until("session.done")
    last = read_events(text.decode())[-1]
    assert (last["type"], last["error"]["code"]) == ("speech.audio.error", 500)
    assert (done["error"], error["type"]) == (True, "error")
