"""A server with tenants and two API workers."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from benchmarks.random_adapter import write_adapter
from tests.entrypoints.api import (
    FLAGS,
    Api,
    settings_flag,
    wait_for,
)
from tests.support.server import serve
from tests.support.tiny import TINY

TENANTS = {
    "acme": {"keys": ["acme-secret", "acme-secret-2"], "max_voices": 2, "adapters": ["ann"]},
    "other": {"keys": ["other-secret"]},
    "small": {"keys": ["small-secret"], "max_open_requests": 3},
    "early": {"keys": ["early-secret"]},
}
STORED_BEFORE = Path(__file__).parents[2] / "voices" / "format-1"
TENANTS_BEFORE = Path(__file__).parents[2] / "tenants" / "stored-by-0.1.0"


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    (folder / "tenants.yaml").write_text(yaml.safe_dump(TENANTS))
    shutil.copytree(STORED_BEFORE, folder / "voices")
    shutil.copytree(TENANTS_BEFORE, folder / "voices", dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def server(folder):
    settings = settings_flag(
        tenants_file=folder / "tenants.yaml",
        voices_folder=folder / "voices",
        usage_folder=folder / "usage",
    )
    adapters = (f"{n}={write_adapter(folder / n, TINY, i)}" for i, n in enumerate(("ann", "bob")))
    flags = "--api-server-count", "2", "--block-size", "16", "--served-model-name", "base"
    lora = "--enable-lora", "--max-loras", "2", "--lora-modules", *adapters
    with serve(*FLAGS, *settings, *flags, *lora) as server:
        wait_for(lambda: server.log.read_text().count("Application startup complete") == 2)
        yield server
        log = server.log.read_text()
        assert "Traceback" not in log
        assert "secret" not in log


@pytest.fixture(scope="session")
def client(server):
    """Each request takes a new connection, which either worker may accept."""
    with ExitStack() as stack:

        def client(key):
            api = stack.enter_context(Api(server))
            api.auth_header = {"authorization": f"Bearer {key}"}
            api.headers.update(api.auth_header | {"connection": "close"})
            return api

        yield client


@pytest.fixture
def edit(server, folder):
    """Writes the usual tenants and some more, and waits for both workers."""

    def edit(more, message="tenants have keys"):
        before = server.log.read_text().count(message)
        (folder / "tenants.yaml").write_text(yaml.safe_dump(TENANTS) + more)
        wait_for(lambda: server.log.read_text().count(message) == before + 2)

    return edit
