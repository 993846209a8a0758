"""The page's transcripts, words, statuses and sounds agree with what has happened."""

import base64
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.entrypoints.api import KEY, VOICES, wav_of
from tests.entrypoints.playground.browser import Playground, stored_voices
from tests.entrypoints.playground.proxy import proxy_to

PLAY = "audio => (audio.loop = true, audio.play())"
SOUNDING = "[...document.querySelectorAll('audio')].filter(a => !a.paused).map(a => a.id)"
WATCH_WORDS = """() => {
  window.lit = [];
  new MutationObserver((changes) => {
    for (const { target } of changes) if (target.ariaCurrent) lit.push(target.textContent);
  }).observe(words, { subtree: true, attributes: true });
}"""
BUFFER = """async (encoded) => {
  const data = Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0));
  const source = new MediaSource();
  const audio = new Audio(URL.createObjectURL(source));
  await new Promise((resolve) => (source.onsourceopen = resolve));
  const buffer = source.addSourceBuffer("audio/mpeg");
  for (let at = 0; at < data.length; at += 1000) {
    buffer.appendBuffer(data.slice(at, at + 1000));
    await new Promise((resolve) => (buffer.onupdateend = resolve));
  }
  return audio.error?.message ?? buffer.buffered.end(0);
}"""


def design(ui, text):
    ui.choose("Design")
    ui.field("Description").fill("low voice")
    ui.speak(text)
    assert ui.outcome() == "Finished"


def pick(ui, name):
    ui["voice"].select_option(name)
    expect(ui["stored-audio"]).to_have_attribute("src", re.compile("blob:"))


def test_a_design_is_saved_with_its_words_only_if_the_clip_has_them_all(ui, api):
    for text, transcript in [
        ("**Yellow** monkey, [pause:1s] purple tiger.", "Yellow monkey, purple tiger."),
        ("Yellow monkey. [pause:10s] Red. [pause:5s] Purple tiger.", None),
    ]:
        design(ui, text)
        ui.save_voice(name := f"Design {len(text)}")
        expect(ui["voice"]).to_have_value(name)
        assert stored_voices(api)[name].get("ref_text") == transcript


@pytest.mark.slow
def test_a_voice_saved_on_a_server_with_a_listener_says_every_word(browser, listening_api):
    text = "Green forest, orange river, black computer."
    with Playground(browser, listening_api.server.url) as ui:
        ui.connect()
        design(ui, "Yellow monkey, purple tiger.")
        clip = ui.download()
        ui.save_voice("Designed")
        expect(ui["stored-transcript"]).to_have_text("Yellow monkey, purple tiger.")
        assert ui["stored-guess"].is_hidden()
        assert ui.hear(text) == (re.findall(r"\w+", text.lower()), ["low"] * 6)

        ui.upload(clip)
        ui.save_voice("Guessed", consent="given")
        expect(ui["stored-guess"]).to_be_visible()
        assert ui.hear(text) == (re.findall(r"\w+", text.lower()), ["low"] * 6)
    for name in ("Designed", "Guessed"):
        listening_api.delete(f"{VOICES}/{name}")


def test_a_typed_transcript_outlasts_another_file_or_recording(ui, low, high):
    ui.upload(wav_of(low))
    ui["transcript"].fill("Red blue.")
    for data in (b"", wav_of(high)):
        ui.upload(data, "other.wav")
        assert ui["transcript"].input_value() == "Red blue."
    expect(ui["voice-status"]).to_contain_text("Check that the transcript matches")

    ui.choose("Record")
    ui["transcript"].fill("Tiger.")
    for _ in range(2):
        ui.press("Start recording")
        expect(ui["record-note"]).to_have_text(re.compile(r"Recording: (0\.[5-9]|[1-9])"))
        ui.press("Stop recording")
        expect(ui["clip"]).to_be_visible()
        assert ui["transcript"].input_value() == "Tiger."
    ui.choose("Upload")
    assert ui["transcript"].input_value() == "Red blue."


def test_words_light_up_before_their_piece_has_ended(browser, api):
    with proxy_to(api) as proxy, Playground(browser, proxy.url) as ui:
        ui.field("Seed").fill("0")
        ui.page.evaluate(WATCH_WORDS)
        proxy.is_open.clear()
        ui.speak("(low voice)**Yellow** monkey, <break/> purple tiger.")
        expect(ui["status"]).to_have_text("Streaming…")
        assert ui["words"].inner_text() == "Yellow monkey, purple tiger."
        expect(ui["words"].locator(".estimated[aria-current]")).to_have_count(1, timeout=10_000)
        assert ui.page.evaluate("lit[0]") == "Yellow"
        proxy.is_open.set()
        assert ui.outcome() == "Finished"
        assert ui["words"].inner_text() == "Yellow monkey, purple tiger."
        assert ui["words"].locator(".estimated").count() == 0


def test_estimates_go_on_from_the_last_timed_word(ui):
    lit = ui.page.evaluate("""async () => {
      const { Words } = await import("./playground/words.js");
      const shown = new Words(words);
      shown.expect("Red blue. Red 一二");
      shown.add([{ word: "Red", start: 0, end: 4 }, { word: "blue.", start: 4, end: 9 }]);
      shown.light(9.4);
      return words.querySelector("[aria-current]").textContent;
    }""")
    assert (lit, ui["words"].inner_text()) == ("一", "Red blue. Red 一二")


def test_a_voice_that_another_client_replaced_is_shown_as_it_is_now(ui, api, low):
    def assert_shown(voice):
        expect(ui["stored-transcript"]).to_have_text(voice["ref_text"], timeout=20_000)
        expect(ui["stored-warnings"].locator("li")).to_have_count(len(voice["warnings"]))
        expect(ui["stored-audio"]).to_have_js_property("duration", voice["duration"])

    api.upload("Shared", wav_of(low), ref_text="Red blue.")
    ui.enter_key(KEY)
    expect(ui["voice"]).to_contain_text("Shared")
    harsh = wav_of(np.clip(np.tile(low, 2) * 20, -0.3, 0.3))
    replaced = api.upload("Shared", harsh, ref_text="Red blue red blue.").json()
    assert replaced["warnings"]
    pick(ui, "Shared")
    assert_shown(replaced)

    replaced = api.upload("Shared", wav_of(low), ref_text="Red, blue.").json()
    ui.hear("Tiger.")
    assert_shown(replaced)


def test_the_status_and_errors_are_those_of_the_last_action(ui):
    def shown():
        return [ui[id].inner_text() for id in ("status", "speech-error", "voice-error")]

    design(ui, "Red.")
    ui.speak("[pause:999s]")
    expect(ui["speech-error"]).to_contain_text("999s")
    assert shown()[0] == "Failed"
    ui.save_voice(" ")
    assert shown() == ["Finished", "", "Give the voice a name."]
    ui.hear("Blue.")
    assert shown() == ["Finished", "", ""]

    ui.enter_key("wrong")
    ui.speak("Red.")
    expect(ui["speech-error"]).to_contain_text("refused")
    ui.connect()
    assert [*shown(), ui["server-error"].inner_text()] == ["Finished", "", "", ""]


def test_a_bad_number_is_named_in_the_pages_own_words(ui):
    for label, value, message in [
        ("Guidance", "11", "Guidance must be a number from 0 to 10."),
        ("Steps", "2.5", "Steps must be a whole number from 2 to 50."),
        ("Seed", "1e30", "Seed must be a whole number"),
        ("Seed", "1.5", "Seed must be a whole number"),
    ]:
        ui.page.locator("#speech-form").evaluate("form => form.reset()")
        ui.field(label).fill(value)
        ui.speak("Red.")
        ui.assert_failed(message)
    ui.choose("Design")
    ui.field("Description").fill("low voice")
    ui.save_voice("Halved")
    expect(ui["voice-error"]).to_contain_text("Seed must be a whole number")
    assert all(request.method == "GET" for request in ui.requests)


def test_one_sound_plays_at_a_time_and_stop_stops_it(ui, api, low):
    def assert_takes_turns(*ids):
        for id in ids:
            ui[id].evaluate(PLAY)
            assert ui.page.evaluate(SOUNDING) == [id]
            assert ui["stop"].is_enabled()
        ui.press("Stop")
        assert ui.page.evaluate(SOUNDING) == []
        expect(ui["stop"]).to_be_disabled()

    api.upload("Stored", wav_of(low))
    ui.enter_key(KEY)
    pick(ui, "Stored")
    ui.hear("Red.")
    assert_takes_turns("stored-audio", "replay", "stored-audio")
    with api.held_engine():
        ui.speak("Red blue.")
        assert_takes_turns("stored-audio")
        assert ui.outcome() == "Stopped before the end"
    ui.upload(wav_of(low))
    assert_takes_turns("clip-audio", "replay", "clip-audio")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (360, 640), (640, 320)])
def test_on_a_phone_download_is_in_view_and_a_transcript_labelled(browser, api, low, width, height):
    api.upload("Pocket", wav_of(low), ref_text="Red blue.")
    phone = {"viewport": {"width": width, "height": height}, "is_mobile": True, "has_touch": True}
    with Playground(browser, api.server.url, **phone) as ui:
        ui.connect()
        pick(ui, "Pocket")
        group = ui.page.get_by_role("group", name="Transcript", exact=True)
        assert group.inner_text().split() == ["Transcript", "Red", "blue."]
        ui.field("Seed").fill(str(2**53 - 1))
        ui.speak("Red blue.")
        assert ui.outcome() == "Finished"
        expect(ui["download"]).to_be_in_viewport(ratio=1, timeout=5000)
    api.delete(f"{VOICES}/Pocket")


def test_a_media_source_takes_labelled_mp3s_end_to_end(ui, api):
    joined = 3 * api.speech("Red blue.", response_format="mp3").content
    seconds = ui.page.evaluate(BUFFER, base64.b64encode(joined).decode())
    assert seconds == pytest.approx(3 * 1.12, abs=0.2)
