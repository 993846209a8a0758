import io
import select
import socket
import struct
import tracemalloc

import av
import numpy as np
import pytest

from tests.audio.clips import pitch_of, rms, tone, with_ffmpeg, with_soundfile
from vllm_voxtalker.audio.read.clip import check_clip, decode_clip
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError

# PyAV would print it to the user.
pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")


def decode(data):
    return decode_clip(data, min_seconds=1, max_seconds=5)


def assert_is_the_tone(audio, rate):
    assert audio.sample_rate == rate
    assert audio.samples.dtype == np.float32
    assert audio.seconds == pytest.approx(1.5, abs=0.08)
    assert pitch_of(audio.samples, rate) == pytest.approx(200, abs=1)
    assert rms(audio.samples) == pytest.approx(rms(tone()), rel=0.08)


@pytest.mark.parametrize("rate", [8000, 44_100, 96_000])
@pytest.mark.parametrize(
    "kind",
    [
        *(f"WAV/{width}" for width in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(f"WAV/{codec}" for codec in ("ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610")),
        *("WAVEX/PCM_24", "RF64/PCM_16", "AIFF/PCM_16"),
        *("FLAC/PCM_16", "FLAC/PCM_24", "OGG/VORBIS"),
    ],
)
def test_any_width_and_rate(kind, rate):
    assert_is_the_tone(decode(with_soundfile(tone(rate=rate), rate, *kind.split("/"))), rate)


def test_a_tag_that_is_not_utf_8_does_no_harm():
    wav, tag = with_soundfile(tone(), 48_000), b"LIST\x12\0\0\0INFOINAM\6\0\0\0Caf\xe9!\0"
    tagged = b"RIFF" + struct.pack("<I", len(wav + tag) - 8) + wav[8:36] + tag + wav[36:]
    assert_is_the_tone(decode(tagged), 48_000)


@pytest.mark.parametrize("layout", ["mono", "stereo"])
@pytest.mark.parametrize(
    ("muxer", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("ogg", "libopus", {}),
        ("adts", "aac", {}),
        ("ipod", "aac", {}),
        ("ipod", "alac", {}),
        pytest.param("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}, id="safari"),
        pytest.param("webm", "libopus", {"live": "1"}, id="chrome"),
    ],
)
def test_compressed_recordings(muxer, codec, options, layout):
    assert_is_the_tone(decode(with_ffmpeg(tone(), 48_000, muxer, codec, layout, options)), 48_000)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
@pytest.mark.parametrize("count", [2, 8])
def test_channels_are_averaged(format, count):
    channels = np.stack([tone(pitch=100 * (n + 1)) for n in range(count)], axis=1)
    audio = decode(with_soundfile(channels, 48_000, format))
    np.testing.assert_allclose(audio.samples, channels.mean(axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("gains", "offsets"),
    [
        ([1, -1], 0),
        ([0.5, -1], 0),
        ([1, -1], 0.4),  # which alone would make them look alike
        ([1, 1], [0.4, -0.4]),  # and this, opposite
        ([0, 0, 1, 1, -1, -1], 0),
        ([1], -0.4),
        ([0.02], 0.01),
    ],
)
def test_opposite_phase_and_dc_offsets_give_the_clean_clip(gains, offsets):
    audio = decode(with_soundfile(np.outer(tone(), gains) + offsets, 48_000))
    np.testing.assert_allclose(audio.samples, tone() * np.abs(gains).mean(), atol=2e-4)


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_opposite_phase_in_a_lossy_file(format):
    audio = decode(with_soundfile(np.outer(tone(), [1, -1]), 48_000, format))
    assert rms(audio.samples) == pytest.approx(rms(tone()), rel=0.1)


@pytest.mark.parametrize(
    ("riff", "size"), [(0, 0), (36, 0), (0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000)]
)
def test_streamed_wav_with_no_length(riff, size):
    clean = with_soundfile(tone(), 48_000)
    streamed = bytearray(clean)
    struct.pack_into("<I", streamed, 4, riff)
    struct.pack_into("<I", streamed, 40, size)
    np.testing.assert_array_equal(decode(bytes(streamed)).samples, decode(clean).samples)


@pytest.mark.parametrize("format", ["WAVEX", "RF64"])
@pytest.mark.parametrize(("width", "valid"), [(32, 24), (32, 20), (32, 16), (24, 20), (24, 16)])
def test_wav_whose_samples_do_not_fill_their_width(format, width, valid):
    clean = with_soundfile(tone(), 48_000, format, f"PCM_{width}")
    padded = bytearray(clean)
    struct.pack_into("<H", padded, clean.index(b"fmt ") + 26, valid)
    np.testing.assert_array_equal(decode(bytes(padded)).samples, decode(clean).samples)


def test_mp3_with_junk_at_its_end():
    data = with_ffmpeg(tone(), 48_000, "mp3", "libmp3lame", options={"write_xing": "0"})
    assert_is_the_tone(decode(data + b"junk" * 100), 48_000)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (with_soundfile(tone() * 0, 48_000), "silent"),
        (with_soundfile(tone() * 0 + 0.5, 48_000), "silent"),
        (with_soundfile(tone(0.5), 48_000), "too short"),
        (with_soundfile(tone(0), 48_000), "too short"),
        (with_soundfile(tone(5.1, 8000), 8000), "too long"),
        (with_soundfile(tone() * np.nan, 48_000, subtype="FLOAT"), "not finite"),
        (with_soundfile(tone() * 32768, 48_000, subtype="FLOAT"), "from -1 to 1"),
        (with_soundfile(tone(), 2_000_000), "sample rate"),
        (with_soundfile(np.stack([tone()] * 9, axis=1), 48_000), "9 channels"),
        (with_soundfile(tone(), 48_000, endian="BIG"), "big-endian"),
        (b"", "not audio"),
        (b"<html>Not found</html>", "not audio"),
        (b"RIFF\0\0\0\0WAVEnonsense", "not audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_clip_says_why(data, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        decode(data)


def test_video_with_no_sound():
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 10, width=16, height=16)
        container.mux(stream.encode(av.VideoFrame(16, 16, "yuv420p")))
        container.mux(stream.encode(None))
    with pytest.raises(InvalidRequestError, match="no audio track"):
        decode(file.getvalue())


def test_samples_in_memory_must_be_mono():
    with pytest.raises(InvalidRequestError, match="mono"):
        check_clip(Audio(np.stack([tone(), tone()]), 48_000), min_seconds=1, max_seconds=5)


def test_small_file_of_an_hour_is_refused_early():
    data = with_soundfile(np.zeros(3600 * 8000, np.int16), 8000, "FLAC")
    assert len(data) < 200_000
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequestError, match="too long"):
            decode(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000


@pytest.mark.parametrize(("box", "offset"), [(b"stsz", 12), (b"stsc", 16), (b"trun", 8)])
def test_m4a_that_declares_days_is_refused_before_it_is_indexed(box, offset):
    options = {"movflags": "frag_keyframe+empty_moov"} if box == b"trun" else {}
    data = bytearray(with_ffmpeg(tone(), 48_000, "ipod", "aac", options=options))
    struct.pack_into(">I", data, data.index(box) + offset, 60_000_000)
    with pytest.raises(InvalidRequestError, match="declares hours"):
        decode(bytes(data))


def test_m4a_starts_where_the_recording_did():
    audio = decode(with_ffmpeg(tone(), 48_000, "ipod", "aac"))
    assert rms(audio.samples[:72_000] - tone()) < 0.02


def test_playlist_cannot_read_a_file(tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(with_soundfile(tone(), 48_000))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequestError, match="not audio"):
        decode(b"ffconcat version 1.0\nfile private.wav\n")


@pytest.mark.timeout(10)
def test_playlist_cannot_fetch_a_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"
        with pytest.raises(InvalidRequestError, match="not audio"):
            decode(playlist.encode())
        assert select.select([server], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("muxer", "codec"),
    [
        ("wav", "pcm_s16le"),
        ("flac", "flac"),
        ("mp3", "libmp3lame"),
        ("ogg", "libopus"),
        ("ipod", "aac"),
        ("webm", "libopus"),
    ],
)
def test_damage_gives_audio_or_a_refusal(muxer, codec):
    clean = np.frombuffer(with_ffmpeg(tone(1.2, 8000), 8000, muxer, codec), np.uint8)
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(60):
        data = clean[: random.integers(1, len(clean))].copy() if trial % 3 == 0 else clean.copy()
        data[random.integers(-800 if len(data) > 800 else 0, min(len(data), 200), 8)] = trial * 4
        try:
            assert np.isfinite(decode(data.tobytes()).samples).all()
        except InvalidRequestError:
            refused += 1
    assert refused
