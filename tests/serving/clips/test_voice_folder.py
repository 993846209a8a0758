import asyncio
import errno
import fcntl
import logging
import os
import tempfile

import pytest

from tests.voices.test_store import level_of, voice
from vllm_voxtalker.errors import OverloadedError, StorageError
from vllm_voxtalker.serving.clips import voice_folder
from vllm_voxtalker.serving.clips.voice_folder import VoiceFolder
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.tenant import Tenant
from vllm_voxtalker.voices.file import VoiceFileError


@pytest.fixture(autouse=True)
def own_logger(monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "test")
    monkeypatch.setattr(voice_folder, "logger", logging.getLogger("test"))


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("path", ["file", "file/voices", "file/a/b"])
def test_a_folder_that_can_never_exist_stops_a_start(tmp_path, path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"voices_folder .* is not a folder"):
        VoiceFolder(Settings(voices_folder=tmp_path / path)).check()


def test_a_missing_folder_is_fine_and_is_not_made_yet(tmp_path, caplog):
    VoiceFolder(Settings(voices_folder=tmp_path / "a" / "b")).check()
    assert (caplog.text, list(tmp_path.iterdir())) == ("", [])


def test_a_read_only_folder_and_damaged_files_are_reported_at_start(tmp_path, monkeypatch, caplog):
    for folder in ("uploaded", "tenants/acme/uploaded"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "\x1b[2J.voice").touch()
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EROFS))
    VoiceFolder(Settings(voices_folder=tmp_path)).check()
    assert "Read-only file system" in caplog.text
    assert caplog.text.count(r"\x1b[2J.voice is damaged") == 2


@pytest.mark.parametrize(
    ("code", "kind"), [(errno.ENOSPC, StorageError), (errno.EROFS, VoiceFileError)]
)
def test_a_failed_write_names_its_cause(tmp_path, monkeypatch, code, kind):
    monkeypatch.setattr(os, "fsync", failing(code))
    with pytest.raises(kind, match=os.strerror(code)):
        asyncio.run(VoiceFolder(Settings(voices_folder=tmp_path)).save(Caller(), voice("a")))


def test_one_tenants_held_lock_stops_no_other_and_its_uploads_never_land(tmp_path, monkeypatch):
    folder = VoiceFolder(Settings(voices_folder=tmp_path))

    async def save(tenant, level):
        return await folder.save(Caller(tenant=Tenant(tenant)), voice("a", level))

    async def run():
        await save("default", 0.25)
        with (tmp_path / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            waiting = [asyncio.create_task(save("default", 0.75)) for _ in range(20)]
            await asyncio.sleep(0.05)
            await save("acme", 0.5)
            assert not any(task.done() for task in waiting)
            monkeypatch.setattr(voice_folder, "LOCK_SECONDS", 0.05)
            with pytest.raises(OverloadedError, match="stayed locked"):
                await save("default", 0.75)
            for task in waiting:
                task.cancel()
            await asyncio.wait(waiting)
        await asyncio.sleep(0.2)

    asyncio.run(run())
    assert level_of(folder.root.load("a")) == 0.25
