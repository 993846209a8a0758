import gc

import pytest

from vllm_voxtalker.allocator import OBJECTS_BETWEEN_COLLECTIONS, OLDER_THRESHOLDS, tune_allocator


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (700, (OBJECTS_BETWEEN_COLLECTIONS, *OLDER_THRESHOLDS)),
        (0, (0, 10, 10)),
        (10**6, (10**6, 10, 10)),
    ],
)
def test_the_collector_never_runs_more_often_than_it_was_told_to(before, after):
    usual = gc.get_threshold()
    try:
        gc.set_threshold(before, 10, 10)
        tune_allocator()
        assert gc.get_threshold() == after
    finally:
        gc.set_threshold(*usual)


def test_a_crowd_that_arrives_is_never_walked_in_one_pause():
    walked = []

    def note(phase, info):
        if phase == "start":
            walked.append(sum(len(gc.get_objects(age)) for age in range(info["generation"] + 1)))

    usual = gc.get_threshold()
    try:
        gc.set_threshold(700, 10, 10)
        tune_allocator()
        gc.collect()
        gc.callbacks.append(note)
        crowd = [[] for _ in range(15 * OBJECTS_BETWEEN_COLLECTIONS)]
    finally:
        gc.callbacks.remove(note)
        gc.set_threshold(*usual)
    assert 0 < max(walked) < len(crowd) / 5
