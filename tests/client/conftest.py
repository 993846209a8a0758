import pytest

from tests.client.running import voxtalker
from tests.entrypoints.api import KEY, VOICES

__all__ = ["voxtalker"]


@pytest.fixture
def served(api, voxtalker, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    return lambda *arguments: voxtalker(*arguments, "--url", api.server.url)


@pytest.fixture
def name(api):
    """Of a voice that does not outlast the test."""
    yield "cli voice"
    api.delete(f"{VOICES}/cli voice")
