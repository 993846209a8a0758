"""The fixtures of the servers that tests in any folder may use."""

from contextlib import contextmanager

import pytest

from tests.support.listening import WHISPER
from tests.support.server import serve


@pytest.fixture(scope="session")
def voices_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("voices")


@pytest.fixture(scope="session")
def media_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@contextmanager
def _api(*flags, **settings):
    from tests.entrypoints.api import FLAGS, Api, settings_flag  # the GPU's tests need none of it

    with (
        serve(*FLAGS, *flags, *settings_flag(piece_words=8, **settings)) as server,
        Api(server) as client,
    ):
        yield client
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="session")
def api(voices_folder, media_folder):
    """The server that most tests share."""
    with _api(
        *("--served-model-name", "tiny"),
        *("--allowed-media-domains", "127.0.0.1"),
        *("--allowed-local-media-path", str(media_folder)),
        voices_folder=voices_folder,
        allowed_clip_networks=["127.0.0.1"],
    ) as client:
        yield client


@pytest.fixture(scope="session")
def listening_api(tmp_path_factory):
    """A server apart, as on a CPU each upload would wait seconds for its transcript."""
    with _api(listener=WHISPER, voices_folder=tmp_path_factory.mktemp("heard")) as client:
        yield client


@pytest.fixture(scope="session")
def recogniser():
    """That server's listener, in this process and with no engine."""
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

    return Recogniser(WHISPER, "cpu")


@pytest.fixture(scope="session")
def low(api):
    """Samples of "red blue" in the low voice."""
    return api.samples("(low voice)Red blue.", seed=1)


@pytest.fixture(scope="session")
def high(api):
    return api.samples("(high voice)Red blue.", seed=1)
