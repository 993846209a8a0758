"""The playground in Chromium. test_strict_server.py has what needs a different server."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.client.test_others_text import store_unchecked
from tests.entrypoints.api import KEY, SPEECH, assert_same, decode, wait_for, wav_of
from tests.entrypoints.playground.browser import PLAIN_HOST, Playground, stored_voices
from tests.entrypoints.playground.proxy import proxy_to
from tests.support.tiny import RATE, hear

# Notes all that the page gives the loudspeaker, and when it is to sound.
LISTEN = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push({ when, samples: this.buffer.getChannelData(0) });
  window.speaker = this.context;
  start.call(this, when);
};
void 0;
"""
INK = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .filter((value, index) => index % 4 === 3 && value).length"""


def test_behind_a_proxy_it_plays_while_streaming_and_notices_a_break(browser, api):
    with proxy_to(api) as proxy, Playground(browser, proxy.url) as ui:
        expect(ui["voice"]).to_contain_text("alloy")
        assert ui.field("API key").is_hidden()
        assert "VLLM_API_KEY" not in ui["snippet"].inner_text()
        ui.field("Seed").fill("0")
        ui.page.evaluate(LISTEN)
        proxy.is_open.clear()
        ui.speak("Red tiger.")
        expect(ui["first-audio"]).to_have_text(re.compile(r"[1-9]\d* ms"))
        wait_for(lambda: ui.page.evaluate("speaker.currentTime > played[0].when"))
        wait_for(lambda: ui["waveform"].evaluate(INK) > 0)
        assert ui["status"].inner_text() == "Streaming…"
        assert ui["download"].is_hidden()

        proxy.is_open.set()
        assert ui.outcome() == "Finished"
        samples, rate = decode(ui.download(), "wav")
        assert hear(samples, rate).text == "red tiger"
        assert (ui["length"].inner_text(), ui["seed-used"].inner_text()) == ("1.12 s", "0")
        played = ui.page.evaluate("played.map(part => [part.when, part.samples.join()])")
        parts = [np.array(part.split(","), np.float32) for _, part in played]
        assert_same(np.concatenate(parts), samples)
        starts = np.round(np.array([when for when, _ in played]) * RATE)
        assert all(np.diff(starts) >= [len(part) for part in parts[:-1]]), "parts overlap"
        assert f"{proxy.url}{SPEECH}" in ui["snippet"].inner_text()
        assert ui["replay"].evaluate("audio => audio.play().then(() => audio.duration)") == 1.12

        for proxy.ending in ("polite", "abrupt"):
            ui.speak("Red")
            ui.assert_failed("broke")


def test_the_key_and_the_keyboard(browser, api):
    with Playground(browser, api.server.url) as ui:
        policy = ui.response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert KEY not in ui.response.text()
        expect(ui["server-error"]).to_have_text("The server needs an API key.")
        expect(ui.field("API key")).to_be_focused()
        ui.enter_key("wrong")
        expect(ui["server-error"]).to_contain_text("refused")
        ui.speak("Red")
        ui.assert_failed("refused")

        ui.enter_key(KEY)
        expect(ui["voice"]).to_contain_text("alloy")
        assert ui["server-error"].inner_text() == ""
        assert ui["model"].is_hidden()
        keyboard = ui.page.keyboard
        # Connect, the text, the kind of voice, its description, Save, and the three numbers.
        for keys in ([], ["Control+a", *"Six"], ["ArrowRight"], "low voice", [], "7", "1.5", "6"):
            for key in ("Tab", *keys):
                keyboard.press(key)
        keyboard.press("Control+Enter")
        assert ui.outcome() == "Finished"
        fields = {"instructions": "low voice", "cfg_value": 1.5, "inference_timesteps": 6}
        assert_same(decode(ui.download(), "wav")[0], api.samples("Six", seed=7, **fields))
        assert ui.page.evaluate("[localStorage.length, sessionStorage.length]") == [0, 0]


def test_only_the_pages_own_files_are_served(api):
    script = api.get("/playground/main.js")
    assert "javascript" in script.headers["content-type"]
    assert script.headers["cache-control"] == "no-cache"  # an upgrade never mixes two versions
    for name in ("missing.js", "routes.py", "%2E%2E", "..%2Froutes.py", "%00"):
        assert api.get(f"/playground/{name}").status_code == 404


def test_stopping_silences_the_page_and_frees_the_engine(ui, api):
    ui.page.evaluate(LISTEN)
    with api.held_engine() as engine:
        ui.speak("Red blue tiger. " * 100)
        engine.run_until(lambda: ui["status"].inner_text() == "Streaming…")
        with ui.page.expect_event("requestfailed"):
            ui.press("Stop")
        assert ui.outcome() == "Stopped before the end"
        assert ui["download"].is_hidden()
        wait_for(lambda: ui.page.evaluate("speaker.state") == "closed")
        engine.assert_freed()
        assert engine.patches() < 100  # of 1,100


def test_a_designed_voice_is_saved_as_it_was_heard_and_its_name_is_only_text(ui, api):
    name = "<img src=x onerror=alert(1)> a/b?#"
    ui.choose("Design")
    ui.press("Speak")
    ui.assert_failed("Describe the voice")
    ui.field("Description").fill("high voice")
    assert ui.hear("Red blue.") == (["red", "blue"], ["high", "high"])
    size = len(ui.download())
    ui.save_voice(name)
    expect(ui["voice-status"]).to_have_text(f"Saved “{name}”.")
    assert stored_voices(api)[name]["file_size"] == size
    assert stored_voices(api)[name]["ref_text"] == "Red blue."
    assert ui["voice"].locator(":checked").text_content() == name
    assert ui.page.locator("img").count() == 0
    assert ui.hear("Tiger.") == (["tiger"], ["high"])

    ui.page.once("dialog", lambda dialog: dialog.accept())
    ui.press("Delete")
    expect(ui["voice-status"]).to_contain_text("Deleted")
    assert name not in stored_voices(api)


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_of_dots_from_an_earlier_release_can_be_deleted(
    ui, api, voices_folder, monkeypatch, name
):
    store_unchecked(voices_folder, monkeypatch, name)
    ui.enter_key(KEY)
    ui["voice"].select_option(name)
    ui.page.once("dialog", lambda dialog: dialog.accept())
    ui.press("Delete")
    expect(ui["voice-status"]).to_contain_text("Deleted")
    assert name not in stored_voices(api)


def test_a_design_that_was_not_heard_is_made_by_the_server(ui, api):
    ui.choose("Design")
    ui.field("Description").fill("low voice")
    ui.save_voice("Unheard")
    expect(ui["voice"]).to_have_value("Unheard")
    assert api.hear("Tiger.", voice="Unheard").voices == ["low"]


def test_an_uploaded_voice(ui, api, low, high):
    ui.upload(b"not audio")
    ui.speak("Tiger.")
    refused = api.upload("bad", b"not audio").json()["error"]["message"]
    ui.assert_failed(refused)
    ui.save_voice("Uploaded", consent="form 17")
    expect(ui["voice-error"]).to_have_text(refused)

    ui.upload(wav_of(low))
    ui.field("What the clip says").fill("Red blue.")
    assert ui.hear("Tiger.") == (["tiger"], ["low"])
    assert ui["speech-error"].inner_text() == ""
    ui.save_voice("Uploaded", consent="form 17")
    expect(ui["voice"]).to_have_value("Uploaded")
    saved = stored_voices(api)["Uploaded"]
    assert (saved["consent"], saved["ref_text"]) == ("form 17", "Red blue.")

    ui.upload(wav_of(high))
    questions = []
    ui.page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    ui.save_voice("uploaded", consent="form 18")
    wait_for(lambda: ui["save"].is_enabled() and questions)
    assert "Replace" in questions[0]
    assert stored_voices(api)["Uploaded"] == saved


def test_a_recorded_voice(ui, api):
    ui.choose("Record")
    ui.press("Start recording")
    expect(ui["record-note"]).to_have_text(re.compile(r"Recording: (1\.[3-9]|[2-9]|\d\d)"))
    ui.press("Stop recording")
    clip = ui.download("Download clip")
    assert ui.hear("Tiger.") == (["tiger"], ["high"])
    ui.save_voice("Recorded", consent="my own")
    expect(ui["voice"]).to_have_value("Recorded")
    assert stored_voices(api)["Recorded"]["file_size"] == len(clip)


@pytest.mark.slow
def test_the_copied_requests_run(ui, low, tmp_path):
    text = """Red's "six" $HOME `id` \\n\n世 100%!"""
    env = os.environ | {"VLLM_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    file = tmp_path / "speech.wav"

    def run(language, *interpreter):
        ui.choose(language)
        ui.press("Copy")
        expect(ui["copy"]).to_have_text("Copied")
        code = ui.page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        file.unlink(missing_ok=True)
        subprocess.run([*interpreter, "-c", code], cwd=tmp_path, env=env, check=True)
        return decode(file.read_bytes(), "wav")[0]

    def assert_both_give_what_the_page_does():
        ui.speak(text)
        assert ui.outcome() == "Finished"
        expected = decode(ui.download(), "wav")[0]
        assert_same(run("curl", "sh"), expected)
        assert_same(run("Python", sys.executable), expected)

    assert_both_give_what_the_page_does()
    clip = tmp_path / """Ann's "best" $take.wav"""
    clip.write_bytes(wav_of(low))
    ui.upload(clip.read_bytes(), clip.name)
    assert_both_give_what_the_page_does()


def test_on_a_dark_phone_over_plain_http(browser, api):
    url = api.server.url.replace("127.0.0.1", PLAIN_HOST)
    phone = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "color_scheme": "dark"}
    with Playground(browser, url, **phone) as ui:
        ui.connect()
        ui["text"].fill("red" * 100)
        ui.press("Copy")
        expect(ui["copy"]).to_have_text("Copied")
        ui.choose("Record")
        assert ui["record"].is_disabled()
        assert "HTTPS" in ui["record-note"].inner_text()
        for mode in ("Pick", "Design", "Record", "Upload"):
            ui.choose(mode)
            assert ui.page.evaluate("document.documentElement.scrollWidth") == 320
        colour = ui.page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", colour))) < 64
