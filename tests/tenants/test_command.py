"""`voxtalker tenants`, on folders that release 0.1.0 wrote."""

import io
import os
import shutil
from pathlib import Path

import pytest

from tests.client.running import voxtalker
from vllm_voxtalker.tenants.file import parse_tenants
from vllm_voxtalker.tenants.identities import Identities
from vllm_voxtalker.voices.store import VoiceStore

__all__ = ["voxtalker"]

STORED_BEFORE = Path(__file__).with_name("stored-by-0.1.0")
FILE, VOICES = Path("tenants.yaml"), Path("voices")
EARLY = ["Narrator", "Zoë"]


@pytest.fixture
def tenants(voxtalker):
    shutil.copytree(STORED_BEFORE, VOICES)
    FILE.write_text("early: {keys: [SECRET-1], adapters: [ann]}\ndefault: {keys: [SECRET-0]}")

    def run(action, *arguments):
        result = voxtalker("tenants", action, FILE, "--voices-folder", VOICES, *arguments)
        assert "SECRET" not in result.out + result.err
        return result

    return run


def served(text=None):
    """Each tenant's store, as a server that starts now finds it."""
    if text is not None:
        FILE.write_text(text)
    found = Identities(VOICES).settle(parse_tenants(FILE.read_bytes()))
    return {name: VoiceStore(VOICES / "tenants" / each.folder, 9) for name, each in found.items()}


def names(store):
    return [store.load(info.name).info.name for info in store.list().voices]


def rows(tenants):
    return [line.split() for line in tenants("list").out.splitlines()[1:]]


def stored():
    return {path: path.read_bytes() for path in VOICES.rglob("*") if path.is_file()}


def test_check_and_list_change_nothing(tenants):
    before = stored()
    assert tenants("check").status == 0
    assert rows(tenants) == [
        ["early", "listed", "1", "2", "tenants/early", "ann"],
        ["default", "operator", "1", "0", ".", "(all)"],
        ["gone", "removed", "0", "1", "tenants/gone", "-"],
    ]
    assert stored() == before


def test_a_bad_file_or_register_is_named(tenants):
    served()
    (VOICES / "tenants/_register/register.json").write_text('{"folders": {"..": {}}}')
    assert "damaged" in tenants("list").complaint()
    FILE.write_text("early: {keys: [SECRET}")
    assert "line 1, column 22" in tenants("check").complaint()
    FILE.unlink()
    assert "No such file" in tenants("check").complaint()


@pytest.mark.parametrize("has_started", [False, True])
def test_restore_after_keys_were_replaced_with_no_server(tenants, has_started):
    served()
    FILE.write_text("early: {keys: [SECRET-2]}")
    assert "none of its earlier keys" in tenants("check").err
    if has_started:
        assert names(served()["early"]) == []
    assert tenants("restore", "early").status == 0
    assert names(served()["early"]) == EARLY
    assert [row[:2] for row in rows(tenants)] == [["early", "listed"], ["gone", "removed"]]
    assert names(served("early: {keys: [SECRET-1]}")["early"]) == EARLY
    assert "No removed tenant" in tenants("restore", "early").complaint()


def test_restore_from_another_name_overwrites_nothing(tenants):
    early = served()["early"]
    early.save(VoiceStore(VOICES / "tenants/gone", 9).load("Clerk"))
    before = stored()
    assert "both have these voices: Clerk." in tenants("restore", "early", "--from", "gone").err
    assert "still listed" in tenants("restore", "early", "--from", "early").complaint()
    assert "must list" in tenants("restore", "gone").complaint()
    assert stored() == before
    early.delete("Clerk")
    assert tenants("restore", "early", "--from", "gone").status == 0
    assert names(early) == ["Clerk", *EARLY]
    FILE.write_text("renamed: {keys: [SECRET-1]}")
    assert tenants("restore", "renamed", "--from", "early").status == 0
    assert names(served()["renamed"]) == ["Clerk", *EARLY]


@pytest.mark.parametrize("answer", ["", "y\n", "early\n"])
def test_erase_asks_first(tenants, monkeypatch, answer):
    before = stored()
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert tenants("erase", "gone").status == 1
    assert stored() == before


def test_erase_leaves_nothing_of_one_tenant_and_all_of_the_others(tenants, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("gone\n"))
    assert tenants("erase", "gone").status == 0
    assert not any(b"gone" in bytes(path) or b'"gone"' in data for path, data in stored().items())
    assert names(served()["early"]) == EARLY
    # An upload that was under way would otherwise land among the next tenant's voices.
    assert served("gone: {keys: [SECRET-2]}")["gone"].folder.name == "gone@2"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_under_sudo_the_register_stays_the_servers(tenants):
    for path in (VOICES, *VOICES.rglob("*")):
        os.chown(path, 2000, 2000)
    assert tenants("erase", "gone", "--yes").status == 0
    assert {path.stat().st_uid for path in VOICES.rglob("*")} == {2000}


def test_erase_never_guesses_which_tenant_is_meant(tenants):
    served()
    later = served("early: {keys: [SECRET-2]}")["early"]
    later.save(VoiceStore(VOICES / "tenants/gone", 9).load("Clerk"))
    before = stored()
    assert "early@1, early@2" in tenants("erase", "early", "--yes").complaint()
    for name in ("default", "..", "", "_register", "../voices", "early@3"):
        assert tenants("erase", name, "--yes").status == 1
    assert stored() == before
    assert tenants("erase", "early@1", "--yes").status == 0
    assert names(served()["early"]) == ["Clerk"]
    assert names(served("early: {keys: [SECRET-1]}")["early"]) == []
