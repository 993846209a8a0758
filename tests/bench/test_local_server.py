import psutil

from tests.support.tiny import TINY
from vllm_voxtalker.bench.local_server import launch


def test_a_checks_own_server_does_not_take_the_users_key(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-another-server")
    with launch(TINY, []) as server:
        variables = psutil.Process(server.process.pid).environ()
    assert variables["VLLM_HOST_IP"] == "127.0.0.1"
    assert "VLLM_API_KEY" not in variables
