"""What a proxy, a full server or the wrong server may send, from a script of replies."""

import tempfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.client.running import no_file_over
from tests.support.stand_in import stand_in
from vllm_voxtalker.audio.write.file import encode_file

FLAC = encode_file(np.zeros(4_800, np.float32), "flac", 48_000, 48_000)
WHOLE = {"x-finish-reason": "stop", "content-length": len(FLAC)}


@pytest.fixture
def say(voxtalker):
    def say(*replies):
        script = iter(replies)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                status, headers, body = next(script)
                self.send_response_only(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        with stand_in(Handler) as url:
            return voxtalker("say", "Red.", "-o", "a.wav", "--url", url)

    return say


@pytest.mark.parametrize(("size", "full"), [(10, tempfile.gettempdir()), (1000, "a.wav")])
def test_a_full_disk_is_named(say, size, full):
    with no_file_over(size):
        assert say((200, WHOLE, FLAC)).complaint() == f"voxtalker: {full}: File too large."


@pytest.mark.parametrize("status", [503, 429])
def test_a_full_server_is_asked_again(say, status):
    assert say((status, {}, b""), (200, WHOLE, FLAC)).status == 0
    assert soundfile.info("a.wav").frames == 4_800


def test_a_rate_is_waited_for_past_the_patience_for_a_full_server(say, monkeypatch):
    monkeypatch.setattr("vllm_voxtalker.client.api._PATIENCE_SECONDS", 0.9)
    assert say((429, {"retry-after": 2}, b""), (503, {}, b""), (200, WHOLE, FLAC)).status == 0


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, WHOLE, FLAC[:-9]), "without sending complete message body"),
        ((200, WHOLE, bytes(len(FLAC))), "audio is damaged"),
        ((200, {}, b"<html>"), "has no speech API"),
        ((404, {}, b'{"detail": "Not Found"}'), "`voxtalker serve`"),
        ((429, {"x-should-retry": "false"}, b""), "HTTP 429"),
        ((502, {}, b"<html>\nBad gateway"), "HTTP 502"),
    ],
    ids=["cut off", "not audio", "a web page", "no plugin", "a quota", "a proxy's error"],
)
def test_a_bad_reply_leaves_no_file(say, reply, said):
    assert said in say(reply).complaint()
    assert not list(Path().iterdir())
