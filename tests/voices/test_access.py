import os
import shutil
import stat
from pathlib import Path

import pytest

from tests.voices.test_store import voice
from vllm_voxtalker.serving.clips.voice_folder import VoiceFolder
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.voices.store import VoiceStore


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in (folder, *folder.rglob("*"))}


def fill(folder):
    VoiceStore(folder / "tenants" / "acme", 9).save(voice("a"))
    VoiceStore(folder, 9).save(voice("a"))
    VoiceStore(folder, 9).save_builtin(voice("alloy"))


def leave_as_released(folder):
    for place in (folder, folder / "tenants" / "acme"):
        shutil.copytree(Path(__file__).parent / "format-1", place)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def test_nothing_that_is_stored_is_open_to_others(tmp_path):
    fill(tmp_path / "a" / "voices")
    assert modes(tmp_path / "a") == {0o750, 0o640}


def test_a_group_that_shares_the_folder_can_change_all_of_it(tmp_path):
    group = 4321 if os.getuid() == 0 else os.getgroups()[-1]
    os.chown(tmp_path, -1, group)
    tmp_path.chmod(0o770)
    fill(tmp_path)
    assert modes(tmp_path) == {0o770, 0o660}
    assert {path.stat().st_gid for path in tmp_path.rglob("*")} == {group}


@pytest.mark.parametrize("occasion", ["a start", "an upload"])
def test_voices_of_earlier_releases_are_closed_too(tmp_path, occasion):
    tmp_path.chmod(0o775)  # a parent's group gains nothing
    leave_as_released(folder := tmp_path / "voices")
    voices = VoiceFolder(Settings(voices_folder=folder))
    voices.check() if occasion == "a start" else voices.root.save(voice("a"))
    assert modes(folder) == {0o750, 0o640}
    assert voices.root.load("Zoë")


def test_what_else_is_in_the_folder_stays_as_it_is(tmp_path):
    leave_as_released(folder := tmp_path / "home")
    (folder / "page.html").touch()
    VoiceFolder(Settings(voices_folder=folder)).check()
    assert modes(folder / "uploaded") == modes(folder / "tenants") == {0o750, 0o640}
    assert modes(folder) == {0o755, 0o644, 0o750, 0o640}
