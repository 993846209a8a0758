import pytest
from starlette.datastructures import State

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.server.admission import Admission
from vllm_voxtalker.settings import Settings


def test_open_requests_share_one_budget_of_bytes():
    state = State({"enable_server_load_tracking": True, "server_load_metrics": 0})
    admission = Admission(Settings(max_body_bytes=10), state)
    for _ in range(2):  # the second round needs all that the first one held
        with admission.hold() as first:
            first(319)
            with pytest.raises(OverloadedError), admission.hold() as second:
                second(2)
            assert state.server_load_metrics == 1
