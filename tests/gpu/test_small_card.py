"""The full-size model in the memory that a card of 8 GB has free, and in int8 one of 6."""

import base64
import io

import httpx
import numpy as np
import pytest
import soundfile
import uvloop

from benchmarks.ballast import leaving_free
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.local_server import serve
from vllm_voxtalker.bench.speed import command as speed
from vllm_voxtalker.engine.compat import INT8

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("free", "flags"), [(7.5, []), (5.5, [f"--quantization={INT8}"])])
def test_it_serves_a_crowd_and_the_longest_clip(checkpoint, free, flags):
    clip = io.BytesIO()
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 60 * 16_000)
    soundfile.write(clip, noise, 16_000, format="WAV")
    body = {
        "input": "A minute to clone.",
        "ref_audio": f"data:audio/wav;base64,{base64.b64encode(clip.getvalue()).decode()}",
        "max_new_tokens": 8,
    }
    with leaving_free(free), serve(str(checkpoint), flags) as server:
        cloned = httpx.post(f"{server.url}/v1/audio/speech", json=body, timeout=60)
        figures = uvloop.run(speed.run(server.url, ["new-clips:32:mp3"]))
        log = server.log.read_text()
    print(*(line for line in log.splitlines() if "GPU memory is free" in line), figures)
    assert cloned.status_code == 200
    assert figures["new-clips:32:mp3"]["requests"] > 32
    assert "GiB of GPU memory is free: running" in log


def test_too_little_memory_says_how_much_is_needed(checkpoint):
    needs = pytest.raises(CheckError, match=r"VoxCPM2 needs \d\.\d\d GiB of GPU memory")
    with leaving_free(5), needs, serve(str(checkpoint), []):
        pass
