import time

import pytest

from benchmarks.random_adapter import write_adapter
from tests.release.packaging import ROOT, install, uv
from tests.support.device import HAS_GPU
from tests.support.server import serve
from tests.support.tiny import TINY


@pytest.fixture(scope="session")
def adapter_folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return {name: write_adapter(folder / name, TINY, i) for i, name in enumerate(("ann", "bob"))}


@pytest.fixture(scope="session")
def split_server(adapter_folders):
    """Two front ends before two engines of two workers each. A GPU runs one engine, whole."""
    size = "1" if HAS_GPU else "2"
    with serve(
        *("--config", str(ROOT / "stage_configs" / "cpu.yaml")),
        *("--api-server-count", "2", "--shutdown-timeout", "300"),
        *("--data-parallel-size", size),
        *("--tensor-parallel-size", size),
        *("--kv-cache-memory-bytes", "64M"),
        *("--enable-lora", "--max-loras", "2", "--lora-modules"),
        *(f"{name}={folder}" for name, folder in adapter_folders.items()),
    ) as server:
        # The first front end to be ready answers the health check.
        while server.log.read_text().count("Application startup complete") < 2:
            assert server.process.poll() is None
            time.sleep(0.2)
        yield server


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """A folder with the sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return folder


@pytest.fixture(scope="session")
def installed_wheel(dist, tmp_path_factory):
    (wheel,) = dist.glob("*.whl")
    return install(wheel, tmp_path_factory.mktemp("site"))
