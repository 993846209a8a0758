"""A real Ray cluster on this machine: a head, and two nodes that each claim one GPU."""

import io
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pandas as pd
import psutil
import pytest
import soundfile

from tests.dataset.outputs import (
    assert_each_said_once,
    audio_files,
    distinct_rows,
    journalled,
    start_command,
    wait_while_running,
    write_rows,
)
from tests.support.device import HAS_GPU
from tests.support.tiny import TINY, hear
from vllm_voxtalker.dataset.cluster import keeping_private

EXAMPLE = Path(__file__).parents[2] / "examples/ray_pipeline.py"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(HAS_GPU, reason="both nodes would take one card"),
]


@contextmanager
def two_nodes():
    # The path of a socket is limited to about 100 bytes, which rules out pytest's folders.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
        keeping_private(),
    ):
        from ray.cluster_utils import Cluster

        cluster = Cluster(True, head_node_args={"include_dashboard": False})
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=0, num_gpus=1)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as started:
        yield started


def processes_of(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


def has_kept_a_row(node):
    with suppress(psutil.Error):
        actors = [each for each in processes_of(node) if "MapWorker" in each.name()]
        files = [file for actor in actors for file in actor.open_files()]
        return any("/.voxtalker/0" in file.path and file.position for file in files)


def test_every_row_is_said_once_though_a_node_is_killed(cluster, tmp_path):
    out, rows = tmp_path / "out", distinct_rows(48)
    file = write_rows(tmp_path / "rows.jsonl", rows)
    flags = "--ray-address", cluster.address, "--vllm-flags=--max-num-seqs=4"
    process = start_command(file, out, *flags)
    try:
        victim, *_ = wait_while_running(
            process, lambda: [*filter(has_kept_a_row, cluster.worker_nodes)]
        )
        for node in cluster.worker_nodes:
            assert sum("MapWorker" in each.name() for each in processes_of(node)) == 1
        for each in processes_of(victim):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        cluster.remove_node(victim, allow_graceful=False)
        finished = journalled(out)
        assert 0 < len(finished) < len(rows)
        assert process.wait() == 0, (tmp_path / "log").read_text()
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert_each_said_once(out, rows)
    assert finished.items() <= audio_files(out).items()


def test_the_example_pipeline_adds_speech_to_its_rows(cluster, tmp_path):
    texts = ["(low voice)Red blue.", "Tiger.", "...", "long " * 100]
    given = pd.DataFrame({"text": texts, "seed": [3, None, None, None], "topic": list("abcd")})
    given.to_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, EXAMPLE, tmp_path / "rows.parquet", tmp_path / "out"]
    subprocess.run([*command, "--model", TINY, "--ray-address", cluster.address], check=True)
    low, plain, empty = pd.read_parquet(tmp_path / "out").sort_values("topic").itertuples()
    samples, rate = soundfile.read(io.BytesIO(low.audio), dtype="float32")
    assert hear(samples, rate) == (["red", "blue"], ["low", "low"])
    assert (rate, low.seed, low.duration, low.finish_reason) == (16_000, 3, 1.12, "stop")
    assert hear(*soundfile.read(io.BytesIO(plain.audio), dtype="float32"))[0] == ["tiger"]
    assert empty.audio is None and "nothing to say" in empty.error
