"""Whisper on the test checkpoint's speech, set against texts that differ from what it says."""

import numpy as np
import pytest

from tests.support.tiny import RATE
from vllm_voxtalker import Audio
from vllm_voxtalker.workers.listener.heard import FaultAt

SAID = "Yellow monkey, purple tiger, green forest."


@pytest.fixture(scope="module")
def speech(api):
    return api.samples(f"(low voice){SAID}")


def hear(recogniser, samples, text):
    return recogniser.hear([(Audio(samples, RATE), text.split())])[0]


def test_each_fault_is_named_and_scores_below_a_good_take(recogniser, speech):
    good = hear(recogniser, speech, SAID)
    assert good.doubts == []
    twice = np.concatenate([speech[: int(2.56 * RATE)], speech[int(1.92 * RATE) :]])
    for samples, text, doubt in [
        (speech, SAID.replace("purple", "purple elephant"), FaultAt("missing", 3)),
        (speech, f"{SAID} And then they all went home for tea.", FaultAt("missing", 6)),
        (twice, SAID, FaultAt("repeated", 4)),
        (speech, "Yellow monkey, purple tiger.", FaultAt("invented", 3)),
    ]:
        hearing = hear(recogniser, samples, text)
        assert doubt in hearing.doubts and hearing.score < good.score, text


@pytest.mark.parametrize("word", ["{P ER1 P AH0 L}", "[laughing]"])
def test_phonemes_and_tags_raise_no_doubt(recogniser, speech, word):
    words = [word if each == "purple" else each for each in SAID.split()]
    assert recogniser.hear([(Audio(speech, RATE), words)])[0].doubts == []


def test_silence_lacks_every_word_and_marks_alone_lack_none(recogniser, speech):
    silent = hear(recogniser, np.zeros(RATE, np.float32), "Red blue.")
    assert silent.doubts == [FaultAt("missing", 0), FaultAt("missing", 1)]
    assert hear(recogniser, speech, "...").doubts == []


def test_a_batch_changes_no_hearing(recogniser, speech):
    takes = [(Audio(speech, RATE), SAID.split()), (Audio(speech[:RATE], RATE), ["Yellow", "red"])]
    alone = [recogniser.hear([take])[0] for take in takes]
    assert [each[:2] for each in recogniser.hear(takes)] == [each[:2] for each in alone]


@pytest.mark.slow
def test_audio_longer_than_a_window_is_timed_throughout(api, recogniser):
    texts = [SAID, "Hello world.", "Black computer, white chicken.", "Happy summer, silver winter."]
    said = [api.samples(f"(low voice){text}") for text in texts]
    long = np.concatenate([np.pad(each, (0, 9 * RATE - len(each))) for each in said])
    times = hear(recogniser, long, " ".join(texts)).times
    np.testing.assert_allclose([times[at].start for at in (0, 6, 8, 12)], [0, 9, 18, 27], atol=0.15)
