"""The fixtures of the one server that tests in any folder may use."""

import pytest

from tests.support.server import serve


@pytest.fixture(scope="session")
def voices_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("voices")


@pytest.fixture(scope="session")
def media_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="session")
def api(voices_folder, media_folder):
    """The server that most tests share."""
    from tests.server.api import FLAGS, Api, settings_flag  # the GPU's tests need none of it

    with (
        serve(
            *FLAGS,
            *("--served-model-name", "tiny"),
            *("--allowed-media-domains", "127.0.0.1"),
            *("--allowed-local-media-path", str(media_folder)),
            *settings_flag(voices_folder=voices_folder, piece_words=8),
        ) as server,
        Api(server) as client,
    ):
        yield client
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="session")
def low(api):
    """Samples of "red blue" in the low voice."""
    return api.samples("(low voice)Red blue.", seed=1)


@pytest.fixture(scope="session")
def high(api):
    return api.samples("(high voice)Red blue.", seed=1)
