"""Checked speech. The test checkpoint skips any word that it doesn't know, in every take."""

import json

from tests.entrypoints.api import SPEECH, assert_same, from_pcm
from tests.support.metrics import scrape
from tests.support.tiny import RATE, hear

GOOD, BAD = "Yellow monkey, purple tiger.", "Blue elephant chicken forest."
PCM = {"response_format": "pcm", "sample_rate": RATE}
COUNTS = ("verified_pieces_total", "retaken_pieces_total", "doubtful_pieces_total")


def test_a_good_first_take_is_unchanged(api):
    response = api.speech(GOOD, verify=True, **PCM)
    assert_same(from_pcm(response.content), api.samples(GOOD))
    report = json.loads(response.headers["x-verification"])
    assert report == {"pieces": 1, "retaken": 0, "in_doubt": 0, "passages": []}


def test_a_piece_that_lacks_a_word_is_taken_three_times_and_reported(api):
    before, patches = scrape(api.server), api.patches_made()
    events = api.events(f"{GOOD}[pause:1s]{BAD}", verify=True, word_timestamps=True, **PCM)
    passage = {"text": BAD, "start": 3.56, "end": 5.48, "takes": 3}
    passage["doubts"] = [{"fault": "missing", "word": "elephant"}]
    report = {"pieces": 2, "retaken": 1, "in_doubt": 1, "passages": [passage]}
    assert events[-1]["verification"] == report
    assert events[-1]["usage"]["output_tokens"] == 16 + 12
    assert api.patches_made() - patches == 16 + 3 * 12
    after = scrape(api.server)
    assert [after[name] - before[name] for name in COUNTS] == [2, 1, 1]
    assert sum(event["type"] == "speech.audio.timestamps" for event in events) == 2


def test_a_take_that_the_callers_cap_cut_is_not_said_again(api):
    item = {"input": GOOD, "max_new_tokens": 8, "verify": True, "seed": 0}
    (result,) = api.post(f"{SPEECH}/batch", json={"items": [item]}).json()["results"]
    assert (result["verification"]["retaken"], result["verification"]["in_doubt"]) == (0, 1)


def test_a_stream_can_be_checked(api):
    assert hear(api.samples(GOOD, verify=True, stream_format="audio")).words == [
        *("yellow", "monkey", "purple", "tiger")
    ]


def test_a_piece_that_the_listener_cant_check_is_said_once_and_reported(api):
    events = api.events("Yellow monkey, ສະບາຍດີ tiger.", verify=True, word_timestamps=True, **PCM)
    (passage,) = events[-1]["verification"]["passages"]
    assert (passage["takes"], passage["doubts"]) == (1, [{"fault": "unchecked", "word": "Yellow"}])
    (times,) = (event for event in events if event["type"] == "speech.audio.timestamps")
    assert times["estimated"] and len(times["words"]) == 4
