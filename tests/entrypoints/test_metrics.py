"""Each test reads how a request changed the `voxtalker_*` series."""

from collections import Counter
from contextlib import contextmanager

import pytest

from tests.entrypoints.api import wait_for
from tests.support.metrics import scrape
from tests.support.tiny import RATE


@contextmanager
def changes(client):
    wait_for(lambda: client.live_streams() == 0)
    before, changed = scrape(client.server), Counter()
    yield changed
    wait_for(lambda: client.live_streams() == 0)
    changed.update(scrape(client.server) - before)


def test_a_stream_is_counted_once(api):
    with changes(api) as changed:
        seconds = len(api.samples("Red blue.")) / RATE
    assert changed["audio_seconds_total"] == pytest.approx(seconds)
    assert changed["finished_total stop"] == changed["real_time_factor_count"] == 1
    assert changed["first_audio_seconds_count streamed"] == 1
    # First audio comes well before the end of the piece.
    whole = changed["real_time_factor_sum"] * seconds
    assert 0 < changed["first_audio_seconds_sum streamed"] < whole
    assert not changed["retakes_total"]


def test_an_utterance_on_a_socket_is_a_request(api):
    with changes(api) as changed, api.socket({"max_new_tokens": 2}) as socket:
        socket.say("Red blue.")
    assert changed["finished_total length"] == changed["first_audio_seconds_count whole"] == 1
    assert changed["audio_seconds_total"] == pytest.approx(0.32)


def test_a_listener_who_leaves_is_live_until_then(api):
    with changes(api) as changed, api.held_engine() as engine:
        with engine.open_stream("Red blue green yellow purple."):
            assert api.live_streams() == 1
        engine.assert_freed()
    assert changed["finished_total abort"] == 1
    assert not changed["finished_total stop"]


def test_only_delivered_takes_count_as_audio(strict):
    with changes(strict) as changed:
        strict.speech("red")
    assert (changed["retakes_total"], changed["finished_total length"]) == (2, 1)
    assert changed["audio_seconds_total"] == pytest.approx(16 * 0.16)
    assert not changed["dry_streams_total"]
