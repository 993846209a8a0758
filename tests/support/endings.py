"""The ways in which a server ends, each with what must then happen. Each uses its server up."""

import base64
import http.client
import json
import os
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.entrypoints.api import (
    SPEECH,
    VOICES,
    Api,
    audio_in,
    decode,
    frames_of,
    from_pcm,
    prose,
    read_events,
    refusal,
    wait_for,
)
from tests.support.tiny import RATE, hear
from vllm_voxtalker.engine.shared import lifetime

# Two pieces, where `piece_words` is 8: the second reaches the engine after the signal.
TEXT, WORDS = prose(10)
# More audio than the buffers of a narrow connection hold.
ENDLESS = {"input": TEXT * 500, "response_format": "pcm", "sample_rate": RATE}


def family_of(server):
    root = psutil.Process(server.process.pid)
    return [root, *root.children(recursive=True)]


def engines_of(server):
    engines = lifetime.engines_of(server.process.pid)
    assert engines, "vLLM names its engines otherwise"
    return engines


def wait_for_lines(server, words, count):
    wait_for(lambda: server.log.read_text().count(words) >= count)


def wait_until_stopping(server):
    """Every API worker has had the signal."""
    workers = server.log.read_text().count("Application startup complete")
    wait_for(lambda: server.log.read_text().count("Stopping: ") >= workers)


def terminate(server):
    server.process.terminate()


def press_ctrl_c(server):
    os.killpg(server.process.pid, signal.SIGINT)


def terminate_every_process(server):
    """As systemd does."""
    for process in family_of(server):
        process.terminate()


@contextmanager
def held(server):
    """No speech is made, so that what is open stays open."""
    engines = engines_of(server)
    for engine in engines:
        engine.suspend()
    try:
        yield
    finally:
        for engine in engines:
            with suppress(psutil.NoSuchProcess):
                engine.resume()


@contextmanager
def ending(server, statuses):
    """After the block, the server exits with one of `statuses`, and leaves no process behind."""
    family = family_of(server)
    assert any("encoders.worker" in " ".join(process.cmdline()) for process in family)
    yield family
    assert server.process.wait(60) in statuses, server.log.read_text()[-3000:]
    deadline = time.monotonic() + 20
    while left := [process.cmdline() for process in family if _is_alive(process)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Open(ExitStack):
    """Requests that the server is known to have let in."""

    def __init__(self, server):
        super().__init__()
        self.api = self.enter_context(Api(server))

    def post(self, body, path=SPEECH, *, is_narrow=False, share=1):
        """The reply, not yet begun. The server asks for the body once it has admitted it."""
        data = json.dumps({"seed": 0} | body).encode()
        connection = self.enter_context(
            self.api.narrow_connection()
            if is_narrow
            else socket.create_connection(("127.0.0.1", self.api.server.port), 300)
        )
        headers = self.api.auth_header | {"host": "test", "expect": "100-continue"}
        headers |= {"content-type": "application/json", "content-length": len(data)}
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(data[: int(share * len(data))])
        return self.enter_context(http.client.HTTPResponse(connection))

    def stalled_reader(self):
        reply = self.post(ENDLESS, is_narrow=True)
        reply.begin()
        reply.read(1)
        # Enough to fill the buffers comes in the time that the engine takes for this.
        self.api.samples(TEXT)

    def half_sent_upload(self):
        return self.post({"name": "x" * 1000}, VOICES, share=0.5)

    def socket(self, text=None):
        """With `text`, an utterance is open on it."""
        session = self.enter_context(self.api.socket({"stream_audio": True}, max_queue=None))
        if text is None:
            session.say("Red.")
        else:
            session.send("input.text", text=text)
            session.send("nonsense")
            session.early = session.until("error")[:-1]  # so the server has read the text
        return session


def read(reply, status=200):
    reply.begin()
    body = reply.read()
    assert reply.status == status, body[:500]
    return body


def last_event(reply):
    """Of a stream that must be broken off."""
    reply.begin()
    with pytest.raises(http.client.IncompleteRead) as broken:
        reply.read()
    return read_events(broken.value.partial.decode())[-1]


def rest_of(session):
    """The messages up to the close, and its code."""
    messages = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            messages.append(session.receive())
    return messages, closed.value.rcvd and closed.value.rcvd.code


def words_in(data, format):
    return hear(*decode(data, format))[0]


def assert_refuses_new_work(api):
    wait_until_stopping(api.server)
    for path in ("/health", "/health_generate", "/ping"):
        refusal(api.get(path), 503)
    for reply in (api.speech("Red."), api.upload("late", bytes(1 << 20))):
        assert "stopping" in refusal(reply, 503)["message"]
        assert (reply.headers["retry-after"], reply.headers["connection"]) == ("1", "close")
    with pytest.raises(InvalidStatus, match="503"), api.socket():
        pass


def assert_drains(server, stop, meanwhile=lambda: None):
    """Everything that is open at the signal is said to its end."""
    with ending(server, [0]) as family, Open(server) as clients:
        idle = clients.socket()
        with held(server):
            wav = clients.post({"input": TEXT, "response_format": "wav"})
            events = clients.post({"input": TEXT, "stream_format": "sse"})
            unread = clients.post({"input": "Red blue.", "response_format": "pcm"}, is_narrow=True)
            items = [{"input": "Red blue.", "response_format": "flac"}] * 2
            batch = clients.post({"items": items}, f"{SPEECH}/batch")
            talking = clients.socket(TEXT[:12])
            stop(server)
            assert rest_of(idle) == ([], 1012)
            assert_refuses_new_work(clients.api)
            assert all(map(_is_alive, family))
            talking.send("input.text", text=TEXT[12:])
            talking.send("input.done")
            talking.send("input.text", text="Too late.")
            meanwhile()
        assert words_in(read(wav), "wav") == WORDS
        assert words_in(audio_in(read_events(read(events).decode())), "mp3") == WORDS
        files = [
            base64.b64decode(item["audio_data"]) for item in json.loads(read(batch))["results"]
        ]
        assert [words_in(file, "flac") for file in files] == [["red", "blue"]] * 2
        messages, code = rest_of(talking)
        assert hear(from_pcm(b"".join(frames_of(talking.early + messages))))[0] == WORDS
        (error,) = (message for message in messages if message["type"] == "error")
        assert "stopping" in error["message"]
        assert (messages[-1]["finish_reason"], code) == ("stop", 1012)
        time.sleep(1)
        refusal(clients.api.get("/health"), 503)  # it still waits for the slowest listener
        assert hear(from_pcm(read(unread)), 24_000)[0] == ["red", "blue"]
    assert "Traceback" not in server.log.read_text()


def assert_cuts_off(server, stop):
    """Past the timeout, each request ends with an error, and no client holds the server up."""
    with Open(server) as clients, ending(server, [0]):
        clients.stalled_reader()
        events = clients.post(ENDLESS | {"stream_format": "sse"})
        events.fp.peek(1)
        with held(server):
            upload = clients.half_sent_upload()
            wav = clients.post({"input": TEXT, "response_format": "wav"})
            batch = clients.post({"items": [{"input": TEXT}]}, f"{SPEECH}/batch")
            talking = clients.socket("Red blue")
            stop(server)
            errors = [last_event(events)["error"]]
            errors += [json.loads(read(reply, 503))["error"] for reply in (upload, wav, batch)]
        messages, code = rest_of(talking)
        assert code == 1012
        for error in [*errors, messages[-1]]:
            assert "stopped before this request was finished" in error["message"]
    assert "Traceback" not in server.log.read_text()


def assert_dies_with_its_engine(server):
    with Open(server) as clients, ending(server, [1]):
        clients.stalled_reader()
        clients.half_sent_upload()
        clients.socket("Red blue")
        wav = clients.post(ENDLESS | {"response_format": "wav"})
        engines_of(server)[-1].kill()
        server.process.wait(10)
        assert "engine failed" in json.loads(read(wav, 500))["error"]["message"]


def assert_leaves_nothing_when_killed(server):
    with Open(server) as clients, ending(server, [-signal.SIGKILL]):
        clients.post(ENDLESS).begin()
        server.process.kill()
