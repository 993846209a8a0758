"""A client of a running server, and readers for what it sends."""

import base64
import io
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import av
import httpx
import numpy as np
import psutil
from websockets.sync.client import connect

from tests.audio.clips import with_soundfile
from tests.support.metrics import scrape
from tests.support.tiny import RATE, hear, vocabulary

SPEECH = "/v1/audio/speech"
VOICES = "/v1/audio/voices"
KEY = "test-key"
FLAGS = ("--dtype", "float32", "--max-num-seqs", "8", "--api-key", KEY)
# The samples that a decoder gives before the first one that was encoded.
CODEC_DELAY = {"mp3": 1105, "aac": 1024}


def settings_flag(**settings):
    return "--additional-config", json.dumps({"voxtalker": settings}, default=str)


class Api(httpx.Client):
    def __init__(self, server):
        self.server = server
        self.auth_header = {"authorization": f"Bearer {KEY}"}
        super().__init__(
            base_url=server.url, headers=self.auth_header, timeout=180, trust_env=False
        )

    def speech(self, text, **fields):
        """The tiny model slips now and then, so the seed is fixed unless it is set to None."""
        return self.post(SPEECH, json={"input": text, "seed": 0, **fields})

    def samples(self, text, **fields):
        response = self.speech(text, **{"response_format": "pcm", "sample_rate": RATE} | fields)
        assert response.status_code == 200, response.text
        return from_pcm(response.content)

    def hear(self, text, **fields):
        return hear(self.samples(text, **fields))

    def events(self, text, **fields):
        return read_events(self.speech(text, stream_format="sse", **fields).text)

    def usage(self, text, **fields):
        return self.events(text, response_format="pcm", **fields)[-1]["usage"]

    def open_stream(self, text, **fields):
        body = {"input": text, "response_format": "pcm", "seed": 0} | fields
        return self.stream("POST", SPEECH, json=body)

    def upload(self, name, clip, mime_type="audio/wav", **fields):
        data = {"name": name, "consent": "given", **fields}
        return self.post(VOICES, data=data, files={"audio_sample": ("clip", clip, mime_type)})

    @contextmanager
    def narrow_connection(self):
        """A TCP connection whose buffers hold little, so that the server soon has to wait."""
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            # Small segments keep the server's send buffer small too.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", self.base_url.port))
            yield connection

    @contextmanager
    def socket(self, config=None, **options):
        url = f"{self.server.url.replace('http', 'ws')}{SPEECH}/stream"
        options |= {"additional_headers": self.auth_header, "max_size": None, "proxy": None}
        with connect(url, open_timeout=120, ping_interval=None, **options) as raw:
            session = Socket(raw)
            if config is not None:
                session.send("session.config", **{"seed": 0} | config)
            yield session

    def load(self):
        """How many requests and sockets are open, on a server that tracks that."""
        return self.get("/load").json()["server_load"]

    def metric(self, name):
        lines = re.findall(rf"^vllm:{name}{{.*}} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        assert lines, f"vLLM reports no {name}"
        return sum(map(float, lines))

    def running(self):
        return self.metric("num_requests_running") + self.metric("num_requests_waiting")

    def live_streams(self):
        return scrape(self.server)["live_streams"]

    def patches_made(self):
        """By the engine since it started, once it has no work left."""
        wait_for(lambda: not self.live_streams() and not self.running())
        return self.metric("generation_tokens_total")

    def engine_core(self):
        children = psutil.Process(self.server.process.pid).children()
        (core,) = (child for child in children if "EngineCore" in " ".join(child.cmdline()))
        return core

    def listener(self):
        children = psutil.Process(self.server.process.pid).children()
        (found,) = (child for child in children if "listener.worker" in " ".join(child.cmdline()))
        return found

    @contextmanager
    def held_listener(self):
        process = self.listener()
        process.suspend()
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    @contextmanager
    def held_engine(self):
        """Stops the idle engine's process, so that it can't outrun a test on a busy machine."""
        engine = HeldEngine(self)
        engine.core.suspend()
        try:
            yield engine
        finally:
            with suppress(psutil.NoSuchProcess):
                engine.core.resume()


class HeldEngine:
    """It works only inside `run_until`. The front end goes on as usual."""

    def __init__(self, api):
        self._api = api
        self._before = api.patches_made()
        self.core = api.engine_core()

    def patches(self):
        """Since it was held."""
        return self._api.metric("generation_tokens_total") - self._before

    def run_until(self, condition):
        def is_met_after_a_moment():
            self.core.resume()
            time.sleep(0.03)
            self.core.suspend()
            self._api.get("/version")  # the front end keeps up
            return condition()

        wait_for(is_met_after_a_moment, pause=0)

    def run_for(self, call, *arguments):
        """The result of a call that waits for the engine."""
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(call, *arguments)
            self.run_until(result.done)
        return result.result()

    @contextmanager
    def open_stream(self, text, **fields):
        """A response whose first audio has been made."""
        with ExitStack() as stack:
            response = self.run_for(stack.enter_context, self._api.open_stream(text, **fields))
            yield response.raise_for_status()

    def assert_freed(self):
        """After a client has left: the server notices by itself, and asks for nothing more."""
        wait_for(lambda: not self._api.live_streams())
        made = self.patches()
        self.run_until(lambda: not self._api.running())
        assert self.patches() == made


class Socket:
    def __init__(self, raw):
        self.raw = raw

    def send(self, type, **fields):
        self.raw.send(json.dumps({"type": type, **fields}))

    def receive(self):
        message = self.raw.recv(120)
        return json.loads(message) if isinstance(message, str) else {"type": "", "data": message}

    def until(self, type):
        messages = [self.receive()]
        while messages[-1]["type"] != type:
            messages.append(self.receive())
        return messages

    def say(self, text):
        self.send("input.text", text=text)
        self.send("input.done")
        return self.until("session.done")


def frames_of(messages):
    return [message["data"] for message in messages if "data" in message]


def wait_for(condition, pause=0.05):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def refusal(response, code=400):
    assert response.status_code == code, response.text[:500]
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["code"] == code
    return error


def read_events(text):
    *blocks, rest = text.split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        name, data = re.fullmatch(r"event: (\S+)\ndata: (.*)", block).groups()
        events.append(json.loads(data))
        assert events[-1]["type"] == name
    return events


def audio_in(events):
    return b"".join(base64.b64decode(event["audio"]) for event in events if "audio" in event)


def from_pcm(data):
    return np.frombuffer(data, "<i2").astype(np.float32) / 32768


def decode(data, format):
    """Samples that start where the speech does, and the rate that the file states."""
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(audio=0))
    floats = av.AudioResampler(format="flt")
    parts = [part.to_ndarray()[0] for frame in frames for part in floats.resample(frame)]
    return np.concatenate(parts)[CODEC_DELAY.get(format, 0) :], frames[0].sample_rate


def data_url(data, mime_type="audio/wav"):
    return f"data:{mime_type};base64,{base64.b64encode(data).decode()}"


def wav_of(samples, rate=RATE):
    return with_soundfile(samples, rate)


def assert_same(actual, expected):
    """Equal but for rounding, which depends on what else was in the batch."""
    np.testing.assert_allclose(actual, expected, atol=3 / 32768, rtol=0)


def prose(count):
    """`count` words in sentences of five, no two sentences alike: the text, and its words."""
    words = [str(word) for word in np.random.default_rng(0).choice(vocabulary(), count)]
    sentences = (" ".join(words[start : start + 5]) for start in range(0, count, 5))
    return " ".join(f"{sentence.capitalize()}." for sentence in sentences), words
