import gc

import pytest

from vllm_voxtalker.allocator import OBJECTS_BETWEEN_COLLECTIONS, tune_allocator


@pytest.mark.parametrize(
    ("before", "after"), [(700, OBJECTS_BETWEEN_COLLECTIONS), (0, 0), (10**6, 10**6)]
)
def test_the_collector_never_runs_more_often_than_it_was_told_to(before, after):
    usual = gc.get_threshold()
    try:
        gc.set_threshold(before)
        tune_allocator()
        assert gc.get_threshold() == (after, *usual[1:])
    finally:
        gc.set_threshold(*usual)
