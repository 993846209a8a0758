import math
from types import SimpleNamespace

import pytest

from vllm_voxtalker.engine.front.service import SpeechEngine


@pytest.mark.parametrize(
    ("unfinished", "latest_wait", "budget", "wanted"),
    [
        (3, 0.05, 0.128, True),
        (4, 0.05, 0.128, False),
        (1, 0.2, 0.128, False),
        (1, 9, math.inf, True),
    ],
)
def test_pieces_are_made_ahead_only_with_slots_and_time_to_spare(
    unfinished, latest_wait, budget, wanted
):
    readings = SimpleNamespace(
        slots=8,
        _client=SimpleNamespace(get_num_unfinished_requests=lambda: unfinished),
        _latest_wait=[latest_wait],
        _step_budget=budget,
    )
    assert SpeechEngine.is_half_idle.fget(readings) is wanted
