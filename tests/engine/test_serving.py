"""Plain `vllm serve` from start to stop. The other tests' servers are `voxtalker serve`."""

import io

import httpx
import soundfile

from tests.support.tiny import TINY, hear
from vllm_voxtalker.bench.local_server import launch


def test_vllm_serve_speaks_when_the_variable_names_us():
    variables = {"VLLM_PLUGINS": "voxtalker"}
    with launch(TINY, [], env=variables, module="vllm.entrypoints.cli.main") as server:
        server.wait_until_healthy()
        body = {"input": "Red blue.", "seed": 1, "response_format": "flac"}
        reply = httpx.post(f"{server.url}/v1/audio/speech", json=body, timeout=120, trust_env=False)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log.read_text()
    assert hear(*soundfile.read(io.BytesIO(reply.content), dtype="float32"))[0] == ["red", "blue"]
