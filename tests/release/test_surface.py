"""What release 0.1.0 gave its users stays. That code made all of `0.1.0/`: never regenerate it.

Its books are tried in tests/book/test_released.py.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.client.running import voxtalker
from tests.release.surface import ROOT, surface
from tests.support.tiny import hear
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.voices.store import VoiceStore

__all__ = ["voxtalker"]

RELEASED = Path(__file__).with_name("0.1.0")


@pytest.fixture
def old_files(voxtalker, tmp_path):
    """In the working folder, whose `data` is $XDG_DATA_HOME."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def test_every_name_flag_setting_route_and_metric_is_still_there():
    released = set((RELEASED / "surface.txt").read_text().splitlines())
    # None now stands for the setting, whose default is the same.
    released = {
        line.replace("timesteps) by name = 10", "timesteps) by name = None") for line in released
    }
    # --dry-run needs no output.
    released = {
        re.sub(r"((?:say|book) (?:-o|--output)) required", r"\1 optional", line)
        for line in released
    }
    assert sorted(released - surface()) == []


def test_all_our_logging_is_under_one_name():
    sources = (file.read_text() for file in (ROOT / "vllm_voxtalker").rglob("*.py"))
    names = re.findall(r"(?:init_logger|getLogger)\((.*?)\)", "".join(sources))
    quietened = {'"ray.data"', '"uvicorn.asgi"'}  # others' loggers, to which we write nothing
    assert set(names) - quietened == {'"vllm.voxtalker"', '"vllm.voxtalker.requests"'}


def test_voices_are_kept_under_the_home_folder_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Settings().voices_folder == tmp_path / ".local/share/vllm-voxtalker/voices"


def test_a_stored_voice_is_found_where_it_was_left(voxtalker, old_files):
    assert re.search(r"^Ann +stored +A low voice$", voxtalker("voices", "list").out, re.MULTILINE)
    voice = VoiceStore(Settings().voices_folder, max_voices=1).load("ann")
    assert (voice.info.consent, voice.info.ref_text) == ("given", "Red blue.")
    assert hear(voice.audio.samples, voice.audio.sample_rate) == (["red", "blue"], ["low"] * 2)
