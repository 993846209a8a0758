import pytest

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.server.admission import Admission
from vllm_voxtalker.settings import Settings


def test_open_requests_share_one_budget_of_bytes():
    load = []
    admission = Admission(Settings(max_body_bytes=10), load.append)
    for _ in range(2):  # the second round needs all that the first one held
        with admission.hold() as first:
            first(319)
            with pytest.raises(OverloadedError), admission.hold() as second:
                second(2)
            assert sum(load) == 1
