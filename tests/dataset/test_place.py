"""Where the command would run and write. No Ray starts."""

import os
from pathlib import Path
from unittest import mock

import pytest

from tests.client.running import voxtalker
from tests.dataset.outputs import distinct_rows, write_rows
from tests.support.tiny import TINY
from vllm_voxtalker.client.outcome import CommandError

__all__ = ["voxtalker"]


@pytest.fixture
def run(voxtalker, monkeypatch):
    """Gives the result, and the arguments and environment of each `ray.init`."""
    starts = []
    monkeypatch.setattr("ray.init", lambda _, **options: starts.append(options | dict(os.environ)))
    monkeypatch.setattr("ray.cluster_resources", dict)
    monkeypatch.setattr("ray.data.read_parquet", mock.Mock(side_effect=CommandError("Enough.")))

    def run(*flags):
        file = write_rows(Path("rows.jsonl"), distinct_rows(2))
        where = "-o", "out", "--model", TINY, "--voices-folder", "voices"
        return voxtalker("dataset", file, *where, *flags), starts

    return run


def test_the_address_local_starts_the_private_ray(run):
    _, (start,) = run("--ray-address", "local")
    assert (start["include_dashboard"], start["RAY_AUTH_MODE"]) == (False, "token")


def test_gpus_that_ray_lacks_are_an_error_here_and_a_wait_on_a_cluster(run):
    assert "this machine has 0" in run("--gpus", 2)[0].err
    assert "the cluster has now: 0" in run("--gpus", 2, "--ray-address", "auto")[0].err


def test_a_bucket_is_not_taken_for_a_folder_of_that_name(run):
    assert "must be a folder" in run("-o", "s3://speech/out")[0].complaint()
    assert not Path("s3:").exists()
