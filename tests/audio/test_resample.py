import librosa
import numpy as np
import pytest

from tests.audio.clips import tone, with_soundfile
from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.resample import resample


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100, 48_000, 96_000])
@pytest.mark.parametrize("extra", [0, 1, 2])
def test_same_samples_as_librosa(rate, extra, tmp_path):
    stereo = np.stack([tone(1, rate), tone(1, rate, 330)], axis=1)[: rate // 2 + extra]
    path = tmp_path / "clip.wav"
    path.write_bytes(with_soundfile(stereo, rate))
    ours = resample(decode_clip(path.read_bytes(), min_seconds=0, max_seconds=1), 16_000)
    assert ours.sample_rate == 16_000
    np.testing.assert_array_equal(ours.samples, librosa.load(path, sr=16_000)[0], strict=True)
