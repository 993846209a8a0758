"""JSON that is within the body's limit, but would be slow to check or costly to hold."""

import psutil
import pytest

from tests.entrypoints.api import SPEECH, refusal

CLIP = "x" * 8_000_000


def fields(count):
    return {f"field{index}": 0 for index in range(count)}


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("", lambda: {"input": "Red."} | fields(101), "too many fields"),
        ("", lambda: {"input": "Red.", "extra_params": fields(101)}, "too many fields"),
        ("", lambda: {"input": "Red.", "speaker_embedding": [[]] * 400_000}, "too many values"),
        ("/batch", lambda: {"items": [{"input": "a"}] * 5_000}, "at most 4096 items"),
    ],
)
def test_it_is_refused_by_its_size(api, path, body, reason):
    assert reason in refusal(api.post(SPEECH + path, json=body()))["message"]


def test_a_socket_refuses_it_too(api):
    with api.socket({}) as socket:
        socket.send("session.config", **fields(101))
        assert "too many fields" in socket.receive()["message"]
        socket.send("session.config", speaker_embedding=[[]] * 400_000)
        assert "too many values" in socket.receive()["message"]


def assert_flat(api, be_refused):
    server, sizes = psutil.Process(api.server.process.pid), []
    for _ in range(40):
        be_refused()
        sizes.append(server.memory_info().rss)
    assert max(sizes) - max(sizes[:10]) < 100 * 2**20


def test_refused_bodies_do_not_pile_up(api):
    body = {"input": "Red.", "ref_audio": CLIP, "misspelt": 1}
    assert_flat(api, lambda: refusal(api.post(SPEECH, json=body)))


def test_refused_messages_do_not_pile_up(api):
    def be_refused():
        socket.send("session.config", ref_audio=CLIP, speaker_embedding=[0.1])
        assert "speaker_embedding" in socket.receive()["message"]

    with api.socket({}) as socket:
        assert_flat(api, be_refused)
