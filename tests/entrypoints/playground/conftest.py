from urllib.parse import quote

import pytest

from tests.entrypoints.api import VOICES, wav_of
from tests.entrypoints.playground.browser import Playground, chromium, stored_voices


@pytest.fixture(scope="module")
def browser(high, tmp_path_factory):
    microphone = tmp_path_factory.mktemp("microphone") / "high.wav"
    microphone.write_bytes(wav_of(high))
    with chromium(
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
    ) as browser:
        yield browser


@pytest.fixture
def ui(browser, api):
    before = stored_voices(api)
    with Playground(browser, api.server.url, permissions=["clipboard-read"]) as ui:
        ui.connect()
        yield ui
    for name in stored_voices(api).keys() - before.keys():
        api.delete(f"{VOICES}/{quote(name)}")
