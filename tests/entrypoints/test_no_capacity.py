"""What each kind of client gets from an engine that can run one request, and is running it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.entrypoints.api import FLAGS, SPEECH, Api, frames_of, refusal, settings_flag, wait_for
from tests.support.server import serve
from tests.support.tiny import never_stopping

pytestmark = pytest.mark.slow

ENDLESS = "red " * 200  # one piece, which runs on for 1,210 patches


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    flags = settings_flag(
        max_step_seconds=1e-6, max_wait_seconds=1, piece_words=200, voices_folder=folder
    )
    with (
        serve(*FLAGS, *flags, model=never_stopping(folder / "model")) as server,
        Api(server) as api,
    ):
        yield api
        assert "Traceback" not in server.log.read_text()


def occupy(api):
    wait_for(lambda: not api.running())
    return api.open_stream(ENDLESS, inference_timesteps=50)


def test_a_new_request_is_told_to_retry(narrow):
    with occupy(narrow):
        for fields in ({}, {"stream": True}, {"stream": False}, {"input": "Red. " * 300}):
            response = narrow.speech("Red.", **fields)
            assert "no capacity" in refusal(response, 503)["message"]
            assert response.headers["retry-after"] == "1"


@pytest.mark.parametrize("stream_audio", [True, False])
def test_a_socket_outlives_a_refused_utterance(narrow, stream_audio):
    with narrow.socket({"stream_audio": stream_audio, "max_new_tokens": 2}) as socket:
        with occupy(narrow):
            error, done = socket.say("Red.")
        assert ("no capacity" in error["message"], done["finish_reason"]) == (True, "error")
        wait_for(lambda: not narrow.running())
        assert frames_of(socket.say("Red."))


def test_a_batch_waits(narrow):
    body = {"items": [{"input": "Red."}], "max_new_tokens": 2}
    with ThreadPoolExecutor(1) as pool:
        with occupy(narrow):
            batch = pool.submit(narrow.post, f"{SPEECH}/batch", json=body)
            wait_for(lambda: narrow.running() == 2 or batch.done())
            refusal(narrow.speech("Red."), 503)  # which came later, so both have waited too long
        assert batch.result().json()["succeeded"] == 1
