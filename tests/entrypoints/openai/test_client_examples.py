"""The examples for cloning and for an LLM's answer, each as its own process."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import soundfile

from tests.entrypoints.api import KEY, wav_of
from tests.support.stand_in import stand_in
from tests.support.tiny import hear

EXAMPLES = Path(__file__).parents[3] / "examples"


def command(api, example, *arguments):
    server = ["--url", f"{api.server.url}/v1", "--api-key", KEY, "--seed", "0"]
    return [sys.executable, EXAMPLES / example, *arguments, *server]


@contextmanager
def chat_server(answer):
    """Yields the URL of an endpoint that streams `answer(request)` as OpenAI's chat API does."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/chat/completions"
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.send_chunk({"delta": {"role": "assistant"}})
            for text in answer(request):
                self.send_chunk({"delta": {"content": text}})
            self.send_chunk({"delta": {}, "finish_reason": "stop"})
            self.send_chunk()  # the one that carries usage has no choices
            self.wfile.write(b"data: [DONE]\n\n")

        def send_chunk(self, *choices):
            chunk = {"object": "chat.completion.chunk", "choices": choices}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    with stand_in(Handler) as url:
        yield f"{url}/v1"


@pytest.mark.parametrize("options", [[], ["--transcript", "Red blue."]])
def test_clone_voice(api, high, tmp_path, options):
    clip, out = tmp_path / "clip.wav", tmp_path / "out.wav"
    clip.write_bytes(wav_of(high))
    subprocess.run(command(api, "clone_voice.py", clip, "Tiger.", out, *options), check=True)
    assert hear(*soundfile.read(out)) == (["tiger"], ["high"])


def test_live_text_speaks_before_the_llm_has_finished(api, tmp_path):
    requests, has_spoken = [], threading.Event()

    def answer(request):
        requests.append(request)
        yield from ["(low voice)Red bl", "ack white", " six.", " Tiger", " six"]
        if has_spoken.wait(60):
            yield from [" two", " red", "."]

    out = tmp_path / "out.wav"
    with chat_server(answer) as url:
        arguments = command(api, "live_text.py", "Any words?", out, "--llm", "x", "--llm-url", url)
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as example:
            assert "Red black white six." in example.stdout.readline()
            has_spoken.set()
            assert example.wait() == 0

    question = {"role": "user", "content": "Any words?"}
    assert requests == [{"model": "x", "messages": [question], "stream": True}]
    heard = hear(*soundfile.read(out))
    assert (heard.text, set(heard[1])) == ("red black white six tiger six two red", {"low"})
