"""Following the tenants file, and who a name is as the file changes. No engine is started."""

import asyncio
import errno
import hashlib
import logging
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from vllm_voxtalker.entrypoints.server import keys as keys_module
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.tenants import identities, register
from vllm_voxtalker.tenants.tenant import Tenant

STORED_BEFORE = Path(__file__).parents[2] / "tenants" / "stored-by-0.1.0"


class Site:
    """One tenants file and one voices folder."""

    def __init__(self, folder):
        self.file, self.voices = folder / "tenants.yaml", folder / "voices"
        self.register = register.Register(self.voices).path

    def start(self, text, operator_keys=()):
        self.file.write_text(text)
        return Keys(operator_keys, self.file, self.voices)

    def edit(self, text, *workers):
        self.file.write_text(text)
        poll(*workers)


def poll(*workers):
    for worker in workers:
        asyncio.run(worker.reload())
        asyncio.run(worker.settle())


def acme(*keys):
    return f"acme: {{keys: [{', '.join(keys)}]}}"


def is_bad():
    return REGISTRY.get_sample_value("voxtalker_tenants_file_bad")


@pytest.fixture
def site(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "test")
    monkeypatch.setattr(keys_module, "_SETTLE_SECONDS", 0)
    for module in (keys_module, identities):
        monkeypatch.setattr(module, "logger", logging.getLogger("test"))
    return Site(tmp_path)


def test_only_a_whole_key_is_known(site):
    keys = site.start(acme("key-1", "key-2"), ["operator"])
    assert keys.owner_of("key-1") == keys.owner_of("key-2") is not None
    assert keys.owner_of("operator") == Tenant("default")
    assert not any(map(keys.owner_of, ("", "key-", "key-11", "KEY-1", "acme", "é")))


def test_a_bad_file_stops_a_start(site):
    with pytest.raises(ValueError, match="can't be used: no such file"):
        Keys([], site.file, site.voices)
    with pytest.raises(ValueError, match=r"tenants\.yaml can't be used: on line 1"):
        site.start("acme: {}")
    with pytest.raises(ValueError, match="acme has a key that --api-key has too"):
        site.start(acme("k1"), ["k1"])


def test_a_bad_file_is_logged_once_and_keeps_only_the_keys_in_it(site, caplog):
    keys, times = site.start(acme("k1", "k2"), ["boss"]), site.file.stat()
    before = keys.owner_of("k1")
    site.edit("acme: {keys: [k1, k3}", keys, keys)
    assert ([*map(keys.owner_of, ("k1", "k2", "k3"))], is_bad()) == ([before, None, None], 1)
    site.file.unlink()
    poll(keys, keys)
    assert (keys.owner_of("k1"), keys.owner_of("boss")) == (None, Tenant("default"))
    assert caplog.text.count("Until it is mended") == 2
    site.file.write_text(acme("k1", "k9"))
    os.utime(site.file, ns=(times.st_atime_ns, times.st_mtime_ns))
    poll(keys)
    assert (keys.owner_of("k2"), keys.owner_of("k9"), is_bad()) == (None, before, 0)


def test_a_failure_that_no_edit_caused_stops_no_key(site, monkeypatch):
    keys = site.start(acme("k1"))
    monkeypatch.setattr(keys_module, "_read", lambda _: keys_module._Unread(errno.EMFILE, "many"))
    poll(keys)
    assert keys.owner_of("k1") and is_bad()


def test_a_file_that_is_being_written_is_left_alone(site, monkeypatch):
    keys = site.start(acme("k1"))
    contents = iter([b"", acme("k1").encode()])
    monkeypatch.setattr(keys_module, "_read", lambda _: next(contents))
    poll(keys)
    assert keys.owner_of("k1")


GONE, RESTART = "{}", None


@pytest.mark.parametrize(
    ("steps", "is_same"),
    [
        ([acme("k1", "k2"), acme("k2"), acme("k2", "last"), acme("last")], True),
        ([acme("last")], True),
        ([acme(), acme("last")], True),
        ([acme(), RESTART, acme(), acme("last")], True),
        (["acme: {keys: [last}", acme("last")], True),
        ([RESTART, acme("k1", "k2"), RESTART, acme("k2", "last"), RESTART, acme("last")], True),
        ([GONE, acme("k1", "last")], True),
        ([acme("k2"), GONE, RESTART, acme("k1", "last")], True),
        ([GONE, acme("another"), RESTART, GONE, acme("k1", "last")], True),
        ([RESTART, acme("last"), acme("k1"), acme("k1", "last"), acme("last")], True),
        ([RESTART, acme("last"), acme("k1"), acme("k1", "last"), GONE, acme("last")], True),
        ([GONE, acme("last")], False),
        ([GONE, acme(), acme("last")], False),
        ([GONE, acme(), RESTART, acme(), acme("last")], False),
        (["b: {keys: [k}", acme("last")], False),
        ([GONE, acme("last"), acme("last", "k1")], False),
        ([RESTART, acme("last")], False),
        ([RESTART, acme(), acme("last")], False),
        ([acme(), RESTART, acme("last")], False),
        ([GONE, "Acme: {keys: [last]}"], False),
    ],
)
def test_who_has_the_name_after_some_edits(site, steps, is_same):
    """The step after RESTART is made while no server runs."""
    workers = [site.start(acme("k1")) for _ in range(2)]
    first = workers[0].owner_of("k1")
    for step in steps:
        if step is RESTART:
            workers = []
        elif workers:
            site.edit(step, *workers)
        else:
            workers = [site.start(step) for _ in range(2)]
    (last,) = {worker.owner_of("last") for worker in [*workers, site.start(steps[-1])]}
    assert (last.id == first.id, last.folder.lower() == first.folder) == (is_same, is_same)


def test_it_is_logged_when_all_new_keys_keep_the_voices(site, caplog):
    keys = site.start(acme("k1"))
    for step in (acme("k1", "k2"), acme("k2"), GONE, acme("k3")):
        site.edit(step, keys)
    assert "all new keys" not in caplog.text
    site.edit(acme("k4"), keys, keys)
    assert caplog.text.count("acme has all new keys") == 1


def test_a_replica_that_missed_the_removal_learns_of_it_from_another(site):
    quick, slow = site.start(acme("k1")), site.start(acme("k1"))
    first = slow.owner_of("k1")
    site.edit(GONE, quick)
    asyncio.run(slow.settle())
    assert slow.owner_of("k1") == first  # its own copy of the file is older
    site.edit(acme("k2"), slow, quick)
    assert quick.owner_of("k2") == slow.owner_of("k2")
    assert slow.owner_of("k2").folder != first.folder


def test_replicas_with_different_files_leave_the_register_alone(site):
    replicas = site.start(acme("k1")), site.start("other: {keys: [k2]}")
    written = site.register.stat().st_mtime_ns
    for replica in replicas * 2:
        asyncio.run(replica.settle())
    assert site.register.stat().st_mtime_ns == written
    assert replicas[0].owner_of("k1") and replicas[1].owner_of("k2")


def test_workers_that_start_together_agree(site):
    site.file.write_text(acme("k1"))
    with ThreadPoolExecutor(6) as pool:
        workers = pool.map(lambda _: Keys([], site.file, site.voices), range(6))
        assert len({worker.owner_of("k1") for worker in workers}) == 1


def test_no_edits_ever_give_one_tenants_folder_to_another(site):
    rng, tenant_of_folder = random.Random(0), {}
    workers, tenant, keys = [site.start(GONE) for _ in range(2)], 0, []
    for step in range(150):
        action = rng.choice(["rotate", "rotate", "restart", "pass on", "pass on unseen"])
        if action.startswith("pass on"):
            tenant, keys = tenant + 1, []
            if action == "pass on":
                site.edit(GONE, *rng.sample(workers, rng.randint(1, 2)))
        keys = [*rng.sample(keys, min(len(keys), action == "restart" or rng.randrange(2)))]
        keys.append(f"k{step % 5}-{tenant}")
        if action in ("restart", "pass on unseen"):
            workers = [site.start(acme(*keys)) for _ in range(2)]
        site.edit(acme(*keys), *rng.sample(workers, 2))
        (found,) = {worker.owner_of(key) for worker in workers for key in keys}
        assert tenant_of_folder.setdefault(found.folder, tenant) == tenant
    assert len(set(tenant_of_folder.values())) == len(tenant_of_folder) > 20


def test_folders_of_the_first_release_go_to_the_names_that_are_listed_then(site):
    shutil.copytree(STORED_BEFORE, site.voices)
    keys = site.start("early: {keys: [k1]}")
    assert keys.owner_of("k1").folder == "early"
    assert site.start("gone: {keys: [k2]}").owner_of("k2").folder == "gone@2"


def test_a_lost_register_gives_no_folder_of_a_name_that_has_passed_on(site):
    for folder in ("acme", "acme@2"):
        (site.voices / "tenants" / folder).mkdir(parents=True)
    assert site.start(acme("k2")).owner_of("k2").folder == "acme@3"


def test_no_key_is_stored_nor_a_hash_that_is_the_same_elsewhere(site, tmp_path_factory):
    elsewhere = Site(tmp_path_factory.mktemp("elsewhere"))
    hashes = set()
    for each in (site, elsewhere):
        each.start(acme("SECRET"))
        hashes.update(register.Register(each.voices).load().folders["acme"].key_hashes)
    stored = "".join(path.read_text() for path in site.voices.rglob("*") if path.is_file())
    assert "SECRET" not in stored and hashlib.sha256(b"SECRET").hexdigest()[:16] not in stored
    assert len(hashes) == 2


def test_a_damaged_register_stops_a_start_and_new_keys_but_no_removal(site, caplog):
    keys = site.start(acme("k1", "k2"))
    first, good = keys.owner_of("k1"), site.register.read_bytes()
    site.register.write_text("{")
    site.edit(acme("k1", "k3"), keys, keys)
    assert [*map(keys.owner_of, ("k1", "k2", "k3"))] == [first, None, None]
    assert caplog.text.count("No new key works") == 1
    with pytest.raises(ValueError, match=r"register\.json, can't be used: it is damaged"):
        site.start(acme("k1", "k3"))
    site.register.write_bytes(good)
    poll(keys)
    assert keys.owner_of("k3") == first


def test_a_removal_does_not_wait_for_a_voices_folder_that_hangs(site, monkeypatch):
    keys, is_free = site.start(acme("k1", "k2")), threading.Event()
    monkeypatch.setattr(keys_module, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(register.Register, "has_changed", lambda _: not is_free.wait())

    async def run():
        following = asyncio.create_task(keys.follow())
        await asyncio.sleep(0.05)
        site.file.write_text(acme("k1"))
        async with asyncio.timeout(20):
            while keys.owner_of("k2"):
                await asyncio.sleep(0.01)
        following.cancel()

    try:
        asyncio.run(run())
    finally:
        is_free.set()


def test_with_a_full_disk_tenants_are_kept_apart_and_noted_later(site, monkeypatch, caplog):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree(STORED_BEFORE, site.voices)
    monkeypatch.setattr(identities, "_RETRY_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(register, "write_file", full)
        keys = site.start("early: {keys: [k1]}")
        site.edit("early: {keys: [k2]}", keys)
        assert keys.owner_of("k2").folder == "early"
        site.edit(GONE, keys)
        site.edit("early: {keys: [k3]}", keys)
        assert (later := keys.owner_of("k3")).folder == "early@2"
    assert caplog.text.count("can't be written") == 1
    poll(keys)
    assert site.start("early: {keys: [k3]}").owner_of("k3") == later
