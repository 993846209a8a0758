"""Chromium, and the playground as its user sees it."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.entrypoints.api import KEY, VOICES, decode
from tests.support.tiny import hear

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# A name for this machine that the browser does not trust as it does localhost.
PLAIN_HOST = "playground.test"
OFFLINE = (
    f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--no-proxy-server", "--disable-quic", "--disable-gpu", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)

expect.set_options(timeout=120_000)


@contextmanager
def chromium(*flags):
    """Playwright keeps an event loop running in this thread, so close it before other modules."""
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        give_up(f"The playground's tests need one of these on PATH: {', '.join(BROWSERS)}.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=[*OFFLINE, *flags]) as browser,
    ):
        yield browser


class Playground:
    """Fails at its end if the page threw, broke its policy, or asked for anything elsewhere."""

    def __init__(self, browser, base_url, **options):
        self.base_url = base_url
        self.page = browser.new_page(**options)
        self.page.set_default_timeout(120_000)
        self.requests = []
        self._faults = []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self._faults.append(error.message))
        self.page.on("console", self._note_console)

    def __enter__(self):
        self.response = self.page.goto(f"{self.base_url}/playground")
        return self

    def __exit__(self, kind, *_):
        self.page.close()
        if kind is None:
            assert self._faults == []
            for request in self.requests:
                assert request.url.startswith((f"{self.base_url}/", "blob:", "data:"))
                assert KEY not in request.url

    def _note_console(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self._faults.append(message.text)

    def __getitem__(self, id):
        return self.page.locator(f"#{id}")

    def field(self, label):
        return self.page.get_by_label(label)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, name):
        self.page.get_by_role("radio", name=name).check()

    def enter_key(self, key):
        self.field("API key").fill(key)
        self.field("API key").press("Enter")

    def connect(self):
        """The tiny model slips now and then, so this also fixes the seed."""
        self.enter_key(KEY)
        expect(self["voice"]).to_contain_text("alloy")
        self.field("Seed").fill("0")

    def upload(self, data, name="clip.wav"):
        self.choose("Upload")
        file = {"name": name, "mimeType": "audio/wav", "buffer": data}
        self.field("Audio file").set_input_files(file)

    def speak(self, text):
        self["text"].fill(text)
        self.press("Speak")

    def outcome(self):
        expect(self["status"]).not_to_contain_text("…")
        return self["status"].inner_text()

    def download(self, name="Download"):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name=name, exact=True).click()
        return download.value.path().read_bytes()

    def hear(self, text):
        self.speak(text)
        assert self.outcome() == "Finished", self["speech-error"].inner_text()
        return hear(*decode(self.download(), "wav"))

    def save_voice(self, name, consent=None):
        if not self.field("Save as").is_visible():
            self.page.get_by_text("Save this voice").click()
        self.field("Save as").fill(name)
        if consent:
            self.field("consent").fill(consent)
        self.press("Save")

    def assert_failed(self, message):
        assert self.outcome() == "Failed"
        assert message in self["speech-error"].inner_text()
        assert self["download"].is_hidden()


def stored_voices(api):
    return {voice["name"]: voice for voice in api.get(VOICES).json()["uploaded_voices"]}
