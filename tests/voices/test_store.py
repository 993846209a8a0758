import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.voices.file import ClipWarning, read_safetensors
from vllm_voxtalker.voices.store import Voice, VoiceFileError, VoiceInfo, VoiceStore


def voice(name, level=0.5):
    info = VoiceInfo(name=name, ref_text=str(level))
    return Voice(info, Audio(np.full(4000, level, np.float32), 16_000))


def level_of(voice):
    assert (voice.audio.samples == float(voice.info.ref_text)).all()
    return voice.audio.samples[0]


def names(store):
    return [info.name for info in store.list().voices]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "voices"


@pytest.fixture
def store(folder):
    return VoiceStore(folder, max_voices=3)


def test_format_1_opens_whole():
    """The fixture stands for users' stored voices: never regenerate it."""
    store = VoiceStore(Path(__file__).parent / "format-1", max_voices=1)
    stored = store.load("ZOË")
    assert stored.info == VoiceInfo(
        name="Zoë",
        consent="consent-1",
        created_at=1_790_000_000,
        file_size=1234,
        mime_type="audio/flac",
        ref_text="Hello, 世界.",
        speaker_description="A low voice",
        duration=0.006,
    )
    assert stored.audio.sample_rate == 22_050
    expected = np.arange(-64, 64, dtype=np.float32) / 64
    np.testing.assert_array_equal(stored.audio.samples, expected, strict=True)
    assert store.list().voices == [stored.info]


def stored_with(store, **notes):
    """The voice as it is read back, and its file's version and `info`."""
    plain = voice("a")
    store.save(replace(plain, info=replace(plain.info, **notes)))
    (path,) = (store.folder / "uploaded").iterdir()
    metadata = read_safetensors(path, with_audio=False).metadata
    return store.load("a").info, metadata["version"], json.loads(metadata["info"])


def test_a_guess_is_no_transcript_to_an_earlier_release(store):
    info, version, written = stored_with(store, ref_text_guessed=True)
    assert (info.ref_text, info.ref_text_guessed, info.is_transcript_sure) == ("0.5", True, False)
    assert (version, written["ref_text"]) == ("1", None)


def test_a_guess_that_an_earlier_release_stored_in_a_transcripts_place_is_marked(store):
    message = "The listener heard “0.5” That was stored in its place."
    info, _, _ = stored_with(store, warnings=(ClipWarning("transcript_mismatch", message),))
    assert (info.ref_text_guessed, info.is_transcript_sure) == (True, False)


def test_an_earlier_release_refuses_a_voice_whose_lora_it_would_leave_out(store):
    info, version, _ = stored_with(store, model="ann")
    assert (info.model, version) == ("ann", "2")


def test_reading_an_empty_store_creates_nothing(store, folder):
    assert (store.load("a"), store.stamp("a"), store.delete("a")) == (None, None, False)
    assert names(store) == []
    assert not folder.exists()


def test_voice_survives_a_restart(store, folder):
    saved = store.save(voice("  Straße É "))
    loaded = VoiceStore(folder, 3).load("STRASSE e\u0301")
    assert loaded.info == saved.info
    assert (loaded.info.name, level_of(loaded)) == ("Straße É", 0.5)


@pytest.mark.parametrize("name", ["../../out", "a/b", "...", "a\\b", "*", "声" * 256, "🙂"])
def test_name_is_never_a_path(store, folder, tmp_path, name):
    store.save(voice(name))
    files = {path.parent for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {folder, folder / "uploaded"}
    assert names(store) == [name]
    assert store.delete(name)
    assert store.load(name) is None


@pytest.mark.parametrize("name", ["", "  ", "a\0b", "\ud800", "x" * 257, "Default", ".", " .. "])
def test_bad_name(store, name):
    with pytest.raises(InvalidRequestError, match="name"):
        store.save(voice(name))
    assert store.load(name) is None


def test_an_upload_and_a_builtin_of_one_name_are_apart(store):
    store.save_builtin(voice("alloy", 0.25))
    assert (names(store), store.load("alloy"), store.stamp("alloy")) == ([], None, None)
    store.save(voice("Alloy", 0.75))
    assert level_of(store.load("alloy")) == 0.75
    assert level_of(store.load("alloy", is_builtin=True)) == 0.25
    assert store.delete("alloy")
    assert not store.delete("alloy")
    assert level_of(store.load("alloy", is_builtin=True)) == 0.25


def test_stamp_follows_another_writer(store, folder):
    other = VoiceStore(folder, 3)
    stamps = [store.stamp("a")]
    for _ in range(10):
        other.save(voice("a"))
        stamps.append(store.stamp("a"))
    assert len(set(stamps)) == 11
    assert store.stamp("A") == stamps[-1]
    other.delete("a")
    assert store.stamp("a") == stamps[0]


def test_racing_processes_agree_on_a_builtin_and_keep_to_the_limit(store, folder):
    script = """
import pathlib, sys
import numpy as np
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.voices.store import Voice, VoiceInfo, VoiceStore
store, me = VoiceStore(pathlib.Path(sys.argv[1]), 3), sys.argv[2]
audio = Audio(np.zeros(50_000, np.float32), 16_000)
print(flush=True)
input()
for n in range(5):
    try:
        store.save(Voice(VoiceInfo(name=f"{me}{n}"), audio))
    except InvalidRequestError:
        pass
    store.save_builtin(Voice(VoiceInfo(name=str(n), consent=me), audio))
    print(store.load(str(n), is_builtin=True).info.consent)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", script, folder, me], **pipes) for me in "abc"
    ]
    for worker in workers:
        worker.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda worker: worker.communicate("\n")[0].split(), workers))
    assert outputs == [[store.load(str(n), is_builtin=True).info.consent for n in range(5)]] * 3
    assert len(names(store)) == 3


def test_reader_never_sees_half_an_overwrite(store):
    store.save(voice("a", 0.0))
    with ThreadPoolExecutor(2) as pool:
        writes = [pool.submit(store.save, voice("a", n / 64)) for n in range(40)]
        while not writes[-1].done():
            assert 0 <= level_of(store.load("a")) < 1
    assert [write.exception() for write in writes] == [None] * 40


def test_limit_allows_overwrites_and_builtins(store):
    for name in "abc":
        store.save(voice(name))
    with pytest.raises(InvalidRequestError, match="limit of 3"):
        store.save(voice("d"))
    store.save(voice("A"))
    store.save_builtin(voice("alloy"))
    assert names(store) == ["A", "b", "c"]


def test_failed_write_keeps_the_old_voice(store, monkeypatch):
    store.save(voice("a", 0.25))

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        store.save(voice("a", 0.75))
    assert level_of(store.load("a")) == 0.25


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[:-8], "damaged"),
        (lambda data: data.replace(b"created_at", b"created_on"), "incomplete"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"3"'), "version 3.*Upgrade"),
    ],
)
def test_bad_file_spares_the_others(store, folder, spoil, message):
    store.save(voice("bad"))
    (path,) = (folder / "uploaded").iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    store.save(voice("good"))
    with pytest.raises(VoiceFileError, match=message) as error:
        store.load("bad")
    assert names(store) == ["good"]
    assert store.list().problems == [str(error.value)]
    assert store.delete("bad")


def test_damaged_audio_is_noticed(store, folder):
    store.save(voice("a"))
    (path,) = (folder / "uploaded").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(VoiceFileError, match="checksum"):
        store.load("a")


def test_copied_file_is_not_listed_twice(store, folder):
    store.save(voice("a"))
    (path,) = (folder / "uploaded").iterdir()
    shutil.copy(path, path.with_stem("copy"))
    assert names(store) == ["a"]
    assert store.list().problems == [f"copy.voice must be named {path.name}."]
