import numpy as np
from safetensors.numpy import save_file

from tests.audio.clips import tone
from vllm_voxtalker.engine.shared.prompts import as_clip
from vllm_voxtalker.voices.file import Voice, VoiceInfo
from vllm_voxtalker.voices.omni import import_omni_voices
from vllm_voxtalker.voices.store import VoiceStore


def test_vllm_omni_folder(tmp_path):
    clip = tone(rate=16_000)
    metadata = {"sample_rate": "16000", "ref_text": "Hi.", "consent": "c", "created_at": "1700"}
    tensors = {
        "Ann": {"audio": clip},
        "embedding": {"speaker_embedding": clip},
        "silent": {"audio": clip * 0},
        "stereo": {"audio": np.stack([clip, clip], axis=1)},
    }
    for number, (name, content) in enumerate(tensors.items()):
        save_file(content, tmp_path / f"{number}.safetensors", metadata | {"name": name})
    (tmp_path / "broken.safetensors").write_bytes(b"broken")
    store = VoiceStore(tmp_path / "ours", 10)

    imported, problems = import_omni_voices(tmp_path, store, as_clip)

    assert imported == ["Ann", "stereo"]
    for problem, reason in zip(problems, ["embedding", "silent", "damaged"], strict=True):
        assert reason in problem
    for name in imported:
        voice = store.load(name)
        assert (voice.info.ref_text, voice.info.consent) == ("Hi.", "c")
        assert (voice.info.created_at, voice.audio.sample_rate) == (1700, 16_000)
        np.testing.assert_array_equal(voice.audio.samples, clip)
    assert import_omni_voices(tmp_path, store, as_clip) == ([], problems)
    store.delete("Ann")
    assert import_omni_voices(tmp_path, store, as_clip) == ([], problems), "it stays deleted"


def test_a_voice_that_another_worker_stores_meanwhile_is_kept(tmp_path):
    for name in ("Ann", "Bob"):
        metadata = {"sample_rate": "48000", "name": name}
        save_file({"audio": tone()}, tmp_path / f"{name}.safetensors", metadata)
    store = VoiceStore(tmp_path / "ours", 10)

    def upload(audio):
        store.save(Voice(VoiceInfo(name="Bob", consent="an upload"), audio))

    assert import_omni_voices(tmp_path, store, upload) == (["Ann"], [])
    assert store.load("Bob").info.consent == "an upload"
