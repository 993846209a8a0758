"""Joins a Ray cluster or starts a private one, and spreads a step over its GPUs.

Ray reads some of its variables as it is imported, so this module imports it late.
"""

import logging
import math
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any
from unittest import mock

from vllm_voxtalker.client.outcome import CommandError, tell
from vllm_voxtalker.client.own_engine import diverted

if TYPE_CHECKING:
    from ray.data import Dataset

# An engine takes rows from several batches at once, so it stays full while one of them ends.
BATCHES_AT_ONCE = 8
MOST_BATCH_ROWS = 128

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "RAY_worker_niceness": "0",  # or any other program would starve the engines
}
# Only texts pass through Ray. They are read by a task or two, and an engine asks for no core.
_LOCAL: dict[str, Any] = {"num_cpus": 2, "object_store_memory": 1 << 30, "include_dashboard": False}


@contextmanager
def keeping_private() -> Iterator[None]:
    """A Ray that starts in here listens on 127.0.0.1, wants a token, and contacts nobody.

    Even with no dashboard and no usage statistics, Ray starts the dashboard's process, which then
    asks the clouds' metadata services where it is. No option prevents that.
    """
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    with (
        mock.patch.dict(os.environ, _PRIVATE | token),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def connected(address: str | None, is_verbose: bool) -> Iterator[None]:
    """With no address, to a private Ray that ends with the block."""
    # Ray's core prints a false alarm about each actor's arguments, which Ray Data does keep.
    quiet = {} if is_verbose else {"RAY_BACKEND_LOG_LEVEL": "fatal"}
    with mock.patch.dict(os.environ, quiet), nullcontext() if address else keeping_private():
        import ray.data

        if address:
            tell(f"Joining the Ray cluster at {address}.")
        level = logging.INFO if is_verbose else logging.CRITICAL
        options = {
            "logging_level": level,
            "log_to_driver": is_verbose,
            **({} if address else _LOCAL),
        }
        try:
            with TemporaryFile("w") as unseen, diverted(sys.stderr if is_verbose else unseen):
                ray.init(address or "local", **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise CommandError(f"Ray can't be reached or started: {error}") from error
        try:
            logging.getLogger("ray.data").setLevel(level)
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            context.use_datasource_v2 = False  # which starts three more processes for one file
            context.raise_original_map_exception = True
            context.execution_no_progress_timeout_s = -1  # a batch of chapters can take hours
            yield
        finally:
            ray.shutdown()


def count_gpus() -> int:
    import ray

    return int(ray.cluster_resources().get("GPU", 0))


def batch_rows(rows: int, gpus: int) -> int:
    """Small enough that every engine gets its share."""
    return min(MOST_BATCH_ROWS, math.ceil(rows / (max(1, gpus) * BATCHES_AT_ONCE)))


def spread(
    rows: "Dataset", step: type, arguments: tuple[Any, ...], gpus: int, size: int
) -> "Dataset":
    """One `step` for each GPU, or one in all on a CPU. Each is called from several threads."""
    from ray.data import ActorPoolStrategy

    pool = ActorPoolStrategy(
        size=max(1, gpus),
        max_concurrent_calls_per_actor=BATCHES_AT_ONCE,
        max_tasks_in_flight_per_actor=BATCHES_AT_ONCE,
        enable_true_multi_threading=True,
    )
    # Ray hands out whole blocks, and works through a block's batches one after another.
    return rows.repartition(target_num_rows_per_block=size, strict=True).map_batches(
        step,
        fn_constructor_args=arguments,
        batch_size=size,
        batch_format="pyarrow",
        compute=pool,
        num_cpus=0,
        num_gpus=min(1, gpus),
    )
