"""Text that someone else wrote can't drive the terminal."""

from dataclasses import replace

from tests.voices.test_store import voice
from vllm_voxtalker.bench.findings import Findings
from vllm_voxtalker.client.outcome import tell
from vllm_voxtalker.voices import store as store_module
from vllm_voxtalker.voices.store import VoiceStore

TEXT = "Zoë\x1b[2J\x9b\x07\u202e\ud800می\u200cرود"
SHOWN = "Zoë\\x1b[2J\\x9b\\x07\\u202e\\ud800می\u200cرود"


def store_unchecked(folder, monkeypatch, name, **notes):
    """As an earlier release, or another program, could have."""
    stored = voice(name)
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "check_info", lambda info: replace(info, **notes))
        VoiceStore(folder, 9).save(stored)


def test_a_voices_name_and_notes(voxtalker, tmp_path, monkeypatch):
    store_unchecked(tmp_path, monkeypatch, TEXT, ref_text=f"{TEXT}\r\nmore")
    listing = voxtalker("voices", "list", "--voices-folder", tmp_path).out
    assert listing.splitlines()[-1].split() == [SHOWN, "stored", SHOWN, "more"]


def test_messages_and_findings(capsys):
    tell(TEXT)
    Findings().note("reply", TEXT, [TEXT])
    out, err = capsys.readouterr()
    assert (out.count(SHOWN), err) == (2, f"voxtalker: {SHOWN}\n")


def test_a_stored_name_of_dots_can_be_deleted(voxtalker, tmp_path, monkeypatch):
    store_unchecked(tmp_path, monkeypatch, "..")
    assert voxtalker("voices", "delete", "..", "--voices-folder", tmp_path).status == 0
