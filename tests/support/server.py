"""A real `vllm serve` of the test checkpoint, for as long as a `with` block lasts."""

from contextlib import contextmanager

from tests.support.tiny import TINY
from vllm_voxtalker.bench.local_server import launch

# Or a client could reuse an idle connection just as the server closes it.
KEEP_ALIVE = {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "3600"}


@contextmanager
def serve(*flags, model=TINY, env=None):
    with launch(str(model), list(flags), env=KEEP_ALIVE | (env or {})) as server:
        server.wait_until_healthy()
        yield server
