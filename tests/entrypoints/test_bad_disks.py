"""Speech goes on, and nothing stored is lost, whatever happens to the voices folder."""

import fcntl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.entrypoints.api import VOICES, assert_same, refusal, wav_of
from vllm_voxtalker.voices.file import read_voice, read_voice_info


def file_of(folder, name):
    (path,) = (p for p in folder.glob("*.voice") if read_voice_info(p).name.split("@")[0] == name)
    return path


@contextmanager
def a_file_in_place_of(folder):
    """Unlike a change of permissions, this stops root too."""
    aside = folder.rename(folder.with_suffix(".aside"))
    folder.touch()
    try:
        yield
    finally:
        folder.unlink()
        aside.rename(folder)


@pytest.mark.slow
def test_uploads_time_out_on_a_held_lock_while_speech_goes_on(api, voices_folder, low, high):
    api.upload("held", wav_of(low)).raise_for_status()
    with (voices_folder / "lock").open("ab") as lock, ThreadPoolExecutor(12) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        uploads = [pool.submit(api.upload, "held", wav_of(high)) for _ in range(12)]
        for format in ("mp3", "wav"):
            assert api.speech("Tiger.", voice="held", response_format=format).status_code == 200
        assert api.speech("Tiger.", voice="cedar").status_code == 200
        assert file_of(voices_folder / "builtin", "cedar")
        for upload in uploads:
            assert "stayed locked for 10 s" in refusal(upload.result(), 503)["message"]
    api.upload("after", wav_of(low)).raise_for_status()
    assert api.hear("Tiger.", voice="held").voices == ["low"]
    for name in ("held", "after"):
        api.delete(f"{VOICES}/{name}").raise_for_status()


@pytest.mark.slow
def test_a_damaged_builtin_is_made_again_and_a_damaged_upload_says_what_to_do(
    api, voices_folder, low
):
    before = api.samples("Tiger.", voice="nova")
    path = file_of(voices_folder / "builtin", "nova")
    path.write_bytes(path.read_bytes()[:1000])
    assert_same(api.samples("Tiger.", voice="nova"), before)
    assert read_voice(path) and path.with_suffix(".damaged").stat().st_size == 1000

    api.upload("nova", wav_of(low))
    file_of(voices_folder / "uploaded", "nova").write_bytes(b"")
    assert "again, or delete it" in refusal(api.speech("Tiger.", voice="nova"), 500)["message"]
    api.delete(f"{VOICES}/nova").raise_for_status()
    assert_same(api.samples("Tiger.", voice="nova"), before)


def test_a_builtin_never_stands_in_for_an_upload_that_cannot_be_read(api, voices_folder, low):
    api.upload("nova", wav_of(low))
    with a_file_in_place_of(voices_folder / "uploaded"):
        assert "voices_folder" in refusal(api.speech("Tiger.", voice="nova"), 500)["message"]
    api.delete(f"{VOICES}/nova").raise_for_status()


def test_a_builtin_speaks_with_no_folder_and_is_designed_once(api, voices_folder, low):
    with a_file_in_place_of(voices_folder):
        first = api.samples("Tiger.", voice="verse")
        assert_same(api.samples("Tiger.", voice="verse"), first)
        assert api.server.log.read_text().count("verse is kept in memory only") == 1
        assert {"id": "verse", "name": "verse"} in api.get(VOICES).json()["voices"]
        for reply in (api.upload("new", wav_of(low)), api.speech("Tiger.", voice="old")):
            assert "voices_folder: Not a directory" in refusal(reply, 500)["message"]
