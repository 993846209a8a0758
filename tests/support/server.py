"""A real `vllm serve` of the test checkpoint, for as long as a `with` block lasts."""

from contextlib import contextmanager

from tests.support.tiny import TINY
from vllm_voxtalker.bench.local_server import launch


@contextmanager
def serve(*flags, model=TINY, env=None):
    with launch(str(model), list(flags), env=env) as server:
        server.wait_until_healthy()
        yield server
