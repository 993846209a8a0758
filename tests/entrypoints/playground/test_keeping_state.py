"""What the page shows and keeps while its user changes their mind, or others change the server."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.entrypoints.api import KEY, VOICES, assert_same, decode, wait_for, wav_of
from tests.entrypoints.playground.browser import Playground, stored_voices

pytestmark = pytest.mark.slow

WATCH_WORDS = """() => {
  window.lit = [];
  new MutationObserver((changes) => {
    for (const { target } of changes) {
      if (target.hasAttribute("aria-current")) lit.push([target.textContent, replay.currentTime]);
    }
  }).observe(words, { subtree: true, attributes: true });
  replay.playbackRate = 0.5;
  return replay.play().then(() => new Promise((resolve) => (replay.onended = resolve)));
}"""


def test_each_word_is_lit_as_it_is_heard(ui):
    ui.hear("**Yellow** monkey, purple tiger.")
    assert ui["words"].inner_text() == "Yellow monkey, purple tiger."
    expect(ui["stop"]).to_be_disabled()
    ui.page.evaluate(WATCH_WORDS)
    words, times = zip(*ui.page.evaluate("lit"), strict=True)
    assert " ".join(words) == "Yellow monkey, purple tiger."
    assert [int((time + 0.1) // 0.64) for time in times] == [0, 1, 2, 3]
    expect(ui["words"].locator("[aria-current]")).to_have_count(0)


def test_a_stored_voice_shows_its_clip_transcript_and_warnings(ui, api, low):
    clipped = wav_of(np.clip(low * 20, -0.3, 0.3))
    voice = api.upload("Harsh", clipped, ref_text="<b>Red</b> blue.").json()
    ui.enter_key(KEY)
    ui["voice"].select_option("Harsh")
    expect(ui["stored-transcript"]).to_have_text("<b>Red</b> blue.")
    shown = ui["stored-warnings"].locator("li").all_inner_texts()
    assert shown == [warning["message"] for warning in voice["warnings"]] != []
    expect(ui["stored-audio"]).to_have_attribute("src", re.compile("blob:"))
    play = "audio => (audio.loop = true, audio.play().then(() => audio.duration))"
    assert ui["stored-audio"].evaluate(play) == pytest.approx(voice["duration"], abs=0.001)
    ui.page.keyboard.press("Escape")
    assert ui["stored-audio"].evaluate("audio => audio.paused")

    api.delete(f"{VOICES}/Harsh")
    ui.speak("Red.")
    expect(ui["speech-error"]).to_have_text("The voice “Harsh” is no longer on the server.")
    assert "Harsh" not in ui["voice"].inner_text() and ui["stored"].is_hidden()


def test_a_transcript_outlasts_a_save_and_the_server_says_what_is_taken(ui, api, low, high):
    ui.choose("Upload")
    ui["transcript"].fill("Red blue.")
    ui.upload(wav_of(low))
    ui.save_voice("Straße", consent="given")
    expect(ui["voice"]).to_have_value("Straße")
    ui.choose("Upload")
    assert ui["transcript"].input_value() == "Red blue."
    ui.upload(wav_of(high))
    with ui.page.expect_event("dialog") as asked:
        ui.page.once("dialog", lambda dialog: dialog.accept())
        ui.save_voice("Strasse", consent="given")
    assert "is taken" in asked.value.message
    expect(ui["voice"]).to_have_value("Strasse")


def test_a_design_that_was_stopped_is_saved_as_it_was_heard(ui, api):
    ui.field("Seed").fill("")
    ui.choose("Design")
    ui.field("Description").fill("calm")
    with api.held_engine() as engine:
        ui.speak("Red blue tiger green. " * 3)
        engine.run_until(lambda: ui["status"].inner_text() == "Streaming…")
        ui.press("Stop")
    sent = []
    ui.page.route(f"**{VOICES}", lambda route: (sent.append(route.request), route.abort()))
    ui.save_voice("Stopped")
    expect(ui["voice-error"]).to_contain_text("can't be reached")
    assert f'name="seed"\r\n\r\n{ui["seed-used"].inner_text()}\r\n' in sent[0].post_data
    assert "Red blue tiger green." in sent[0].post_data
    expect(ui["save"]).to_be_focused()


def test_a_take_outlasts_a_refusal_and_its_snippet_repeats_it(ui, low, tmp_path):
    def run_snippet():
        env = os.environ | {"VLLM_API_KEY": KEY, "no_proxy": "127.0.0.1"}
        command = ["sh", "-c", ui["snippet"].inner_text()]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=False)

    (tmp_path / "speech.wav").write_bytes(clip := wav_of(low))
    ui.upload(clip, "speech.wav")
    ui.field("Seed").fill("")
    ui.hear("Tiger.")
    take, seed = ui.download(), ui["seed-used"].inner_text()
    assert run_snippet().returncode == 0

    for text, cause in ((" ", "Type something"), ("[pause:999s]", "999s")):
        ui.speak(text)
        expect(ui["speech-error"]).to_contain_text(cause)
        assert (ui.download(), ui["seed-used"].inner_text()) == (take, seed)
    refused = run_snippet()
    assert refused.returncode and "999s" in json.loads(refused.stdout)["error"]["message"]
    assert (tmp_path / "speech.wav").read_bytes() == clip
    repeated = (tmp_path / "speech-2.wav").read_bytes()
    assert_same(decode(repeated, "wav")[0], decode(take, "wav")[0])


def test_going_back_shows_one_mode(ui, api):
    ui.choose("Design")
    ui.page.goto(f"{api.server.url}/version")
    ui.page.go_back()
    expect(ui.page.get_by_role("radio", name="Design")).to_be_checked()
    expect(ui["description"]).to_be_visible(timeout=10_000)
    assert ui["voice"].is_hidden()


def test_a_slow_save_can_be_cancelled_and_erases_nothing(ui, api):
    ui.choose("Design")
    ui.field("Description").fill("low voice")
    with api.held_engine():
        ui.save_voice("Cancelled")
        ui.choose("Pick")
        ui.press("Cancel")
        wait_for(lambda: not api.live_streams())
        ui.choose("Design")
        ui.save_voice("Slow")
        ui.field("Save as").fill("The next")
    expect(ui["voice-status"]).to_have_text("Saved “Slow”.")
    assert ui.field("Save as").input_value() == "The next" and ui["description"].is_visible()
    assert "Cancelled" not in stored_voices(api)


def test_mistakes_are_named_in_the_pages_own_words(ui, low, tmp_path):
    (long := tmp_path / "long.wav").write_bytes(bytes(40_000_000))
    ui.choose("Upload")
    ui["file"].set_input_files(long)
    expect(ui["voice-error"]).to_contain_text("long.wav is 40 MB, and the most is 33.6 MB.")
    ui.upload(wav_of(low))
    for name, message in (("  ", "Give the voice a name."), ("Default", "stands for no voice")):
        ui.save_voice(name, consent="given")
        expect(ui["voice-error"]).to_contain_text(message)
    assert all(request.method == "GET" for request in ui.requests)


def test_on_a_phone_the_player_is_in_view_and_controls_fit_a_finger(browser, api):
    phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    with Playground(browser, api.server.url, **phone) as ui:
        ui.connect()
        ui.speak("Red blue.")
        assert ui.outcome() == "Finished"
        expect(ui["replay"]).to_be_in_viewport(ratio=1, timeout=5000)
        assert ui["replay"].bounding_box()["width"] >= 256  # or it has no room for its slider
        assert ui["snippet"].evaluate("code => code.scrollWidth <= code.clientWidth")
        controls = ui.page.locator(":is(button, input, select, summary, audio, .button):visible")
        for mode in ("Pick", "Design", "Record", "Upload"):
            ui.choose(mode)
            assert min(each.bounding_box()["height"] for each in controls.all()) >= 44
