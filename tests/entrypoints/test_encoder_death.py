"""A real server loses its encoder processes in mid-stream."""

import psutil
import pytest

from tests.entrypoints.api import frames_of, read_events
from tests.support.metrics import scrape

LONG = "Red blue green yellow. " * 30


def kill_encoders(api):
    children = psutil.Process(api.server.process.pid).children()
    encoders = [child for child in children if child.cmdline()[-1].endswith("encoders.worker")]
    assert encoders
    for encoder in encoders:
        encoder.kill()


@pytest.fixture(autouse=True)
def counts_as_an_error(api):
    api.patches_made()  # other tests' requests have ended
    before = scrape(api.server)
    yield
    counted = scrape(api.server) - before
    assert (counted["finished_total error"], counted["finished_total abort"]) == (1, 0)


def test_a_stream_ends_in_an_error_and_the_server_goes_on(api):
    before = api.speech("Red.").content
    with api.open_stream(LONG, response_format="mp3", stream_format="sse") as reply:
        parts = reply.iter_text()
        start = next(parts)
        kill_encoders(api)
        text = start
        while "speech.audio.error" not in text:
            text += next(parts)
    error = read_events(text)[-1]["error"]
    assert (error["code"], "encoding this audio died" in error["message"]) == (500, True)
    while (after := api.speech("Red.")).status_code == 503:  # a busy host may take seconds
        pass
    assert (after.status_code, len(after.content)) == (200, len(before))


def test_a_socket_reports_it_and_stays_open(api):
    with api.socket({"stream_audio": True, "response_format": "opus"}) as session:
        session.send("input.text", text=LONG)
        session.send("input.done")
        session.until("")  # the first audio
        kill_encoders(api)
        *_, error, done = session.until("session.done")
        assert "encoding this audio died" in error["message"]
        assert done["finish_reason"] == "error"
        while api.speech("Red.").status_code == 503:
            pass
        assert frames_of(session.say("Red."))[0].startswith(b"OggS")
