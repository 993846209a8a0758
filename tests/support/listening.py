"""The Whisper model that tests listen with, and a check of word times against the known ones."""

import numpy as np

from vllm_voxtalker.bench.templates import PATCH, RATE

WHISPER = "openai/whisper-base"


def assert_timed(words, slots, speed=1):
    """Each word lies in its slot, which is a start and an end in patches of the test checkpoint."""
    found = np.array([(word["start"], word["end"]) for word in words])
    wanted = np.array(slots) * PATCH / RATE / speed
    np.testing.assert_allclose(found[:, 0], wanted[:, 0], atol=0.15)
    assert (found[:, 1] > found[:, 0] + 0.1 / speed).all()
    assert (found[:, 1] <= wanted[:, 1] + 0.1).all()
