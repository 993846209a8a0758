"""Clips as people bring them, by every kind of URL."""

import base64
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soxr

from tests.audio.clips import tone, with_ffmpeg, with_soundfile
from tests.entrypoints.api import data_url, refusal, wav_of
from tests.support.tiny import RATE


def _stereo_96k(samples):
    wide = soxr.resample(samples, RATE, 96_000)
    return with_soundfile(np.stack([wide, wide], axis=1), 96_000, subtype="PCM_24")


def _no_length(samples):
    wav = wav_of(samples)
    return wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]


FORMS = {
    "8 kHz": lambda s: data_url(with_soundfile(soxr.resample(s, RATE, 8000), 8000)),
    "8 bits": lambda s: data_url(with_soundfile(s, RATE, subtype="PCM_U8")),
    "stereo 96 kHz": lambda s: data_url(_stereo_96k(s)),
    "no length": lambda s: data_url(_no_length(s)),
    "flac, no type": lambda s: data_url(with_soundfile(s, RATE, "FLAC"), ""),
    "mp3, wrong type": lambda s: data_url(with_ffmpeg(s, RATE, "mp3", "libmp3lame")),
    "ogg": lambda s: data_url(with_soundfile(s, RATE, "OGG"), "audio/ogg"),
    "m4a": lambda s: data_url(with_ffmpeg(s, RATE, "ipod", "aac", "stereo"), "audio/x-m4a"),
    "webm": lambda s: data_url(with_ffmpeg(s, RATE, "webm", "libopus"), "audio/webm;codecs=opus"),
    "line breaks": lambda s: (
        "data:audio/wav;base64," + base64.encodebytes(wav_of(s)).decode().replace("\n", "\r\n")
    ),
    "URL-safe": lambda s: "DATA:;base64," + base64.urlsafe_b64encode(wav_of(s)).decode().strip("="),
}


@pytest.fixture
def site(media_folder):
    """A web server for the media folder. `asked` lists what it was asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

        def copyfile(self, source, output):
            with suppress(ConnectionError):  # a download that is too large is broken off
                super().copyfile(source, output)

    handler = partial(Handler, directory=media_folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def four_words(api):
    """From two words at 8 kHz the tiny model takes the wrong voice, in the reference too."""
    return api.samples("(high voice)Red blue yellow monkey.")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_clips_voice(api, four_words, form):
    assert api.hear("Red.", ref_audio=FORMS[form](four_words)) == (["red"], ["high"])


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        (lambda: data_url(wav_of(np.zeros(RATE))), "silent"),
        (lambda: data_url(wav_of(tone(0.2))), "too short"),
        (lambda: data_url(wav_of(tone(61, 8000), 8000)), "too long"),
        (lambda: data_url(with_soundfile(np.zeros(8000 * 3600, "i2"), 8000, "FLAC")), "too long"),
        (lambda: data_url(b"Hello, this is text."), "not audio"),
        (lambda: "data:audio/wav;base64,", "not audio"),
        (lambda: "data:audio/wav;base64,é*", "base64"),
        (lambda: "clip.wav", "must be a URL"),
    ],
)
def test_a_bad_clip_gets_its_reason(api, url, reason):
    error = refusal(api.speech("Tiger.", ref_audio=url()))
    assert reason in error["message"]
    assert error["param"] == "ref_audio"


def test_clips_that_differ_in_one_sample_are_not_confused(api, high):
    broken = high.copy()
    broken[len(high) // 2 + 1] = np.nan
    good, bad = (data_url(with_soundfile(s, RATE, subtype="FLOAT")) for s in (high, broken))
    assert api.hear("Tiger.", ref_audio=good).voices == ["high"]
    assert "not finite" in refusal(api.speech("Tiger.", ref_audio=bad))["message"]


@pytest.mark.parametrize("scheme", ["http", "file"])
def test_a_url_is_read_anew_each_time(api, site, media_folder, low, high, scheme):
    path = media_folder / "voice.wav"
    url = path.as_uri() if scheme == "file" else f"http://127.0.0.1:{site.server_port}/voice.wav"
    for voice, samples in {"low": low, "high": high}.items():
        path.write_bytes(wav_of(samples))
        assert api.hear("Tiger.", ref_audio=url).voices == [voice]
    path.unlink()
    assert refusal(api.speech("Tiger.", ref_audio=url))["param"] == "ref_audio"


def test_vllms_media_restrictions_apply(api, site, media_folder, tmp_path, low):
    for folder in (media_folder, tmp_path):
        (folder / "other.wav").write_bytes(wav_of(low))
    (media_folder / "link.wav").symlink_to(tmp_path / "other.wav")
    for url, reason in {
        f"http://localhost:{site.server_port}/other.wav": "allowed domains",
        (tmp_path / "other.wav").as_uri(): "--allowed-local-media-path",
        (media_folder / "link.wav").as_uri(): "--allowed-local-media-path",
    }.items():
        assert reason in refusal(api.speech("Tiger.", ref_audio=url))["message"]
    assert site.asked == []


def test_a_playlist_opens_nothing(api, site):
    entry = f"http://127.0.0.1:{site.server_port}/part.mp3"
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{entry}\n#EXT-X-ENDLIST\n"
    error = refusal(api.speech("Tiger.", ref_audio=data_url(playlist.encode())))
    assert "not audio" in error["message"]
    assert site.asked == []


@pytest.mark.parametrize("scheme", ["http", "file"])
def test_a_fetched_clip_has_a_size_limit(api, site, media_folder, scheme):
    path = media_folder / "huge.wav"
    with path.open("wb") as file:
        file.truncate(33 << 20)
    url = path.as_uri() if scheme == "file" else f"http://127.0.0.1:{site.server_port}/huge.wav"
    error = refusal(api.speech("Tiger.", ref_audio=url), 413 if scheme == "file" else 400)
    assert "maximum" in error["message"].lower()
