import io
import tracemalloc

import av
import numpy as np
import pytest
import soundfile

from tests.audio.clips import pitch_of, rms, tone
from vllm_voxtalker.audio.formats import MEDIA_TYPES, check_format, mp3_bit_rates
from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.write.file import FileEncoder, encode_file
from vllm_voxtalker.audio.write.stream import Output, StreamEncoder
from vllm_voxtalker.errors import InvalidRequestError

PATCH = 7680
RAW_SUBTYPES = {"pcm": "PCM_16", "f32": "FLOAT", "mulaw": "ULAW", "alaw": "ALAW"}


def stream(samples, format, rate, speed=1.0, cuts=(), **options):
    encoder = StreamEncoder(format, 48_000, rate, speed, **options)
    return b"".join(map(encoder.write, np.split(samples, cuts))) + encoder.close()


def play(data, format, rate):
    if format in RAW_SUBTYPES:
        options = {"format": "RAW", "subtype": RAW_SUBTYPES[format], "channels": 1}
        return soundfile.read(io.BytesIO(data), samplerate=rate, **options)
    audio = decode_clip(data, min_seconds=0, max_seconds=60)
    return audio.samples, audio.sample_rate


@pytest.mark.parametrize("format", MEDIA_TYPES)
@pytest.mark.parametrize("rate", [8000, 24_000, 48_000])
def test_true_rate_pitch_and_level(format, rate):
    samples, played_rate = play(stream(tone(), format, rate), format, rate)
    # Opus always decodes at 48 kHz. mp3 and aac pad by up to two frames and a bit.
    assert played_rate == (48_000 if format == "opus" else rate)
    padding = len(samples) - 1.5 * played_rate
    assert 0 <= padding <= (2400 if format in ("mp3", "aac") else 0)
    assert pitch_of(samples, played_rate) == pytest.approx(200, abs=1)
    assert rms(samples) == pytest.approx(rms(tone()), rel=0.12)


@pytest.mark.parametrize("format", MEDIA_TYPES)
@pytest.mark.parametrize(("rate", "speed"), [(48_000, 1), (8000, 1), (24_000, 0.4), (48_000, 3)])
def test_chunking_does_not_change_the_stream(format, rate, speed):
    samples = tone(0.8) + np.random.default_rng(0).normal(0, 0.02, 38_400).astype(np.float32)
    whole = stream(samples, format, rate, speed)
    assert stream(samples, format, rate, speed, range(PATCH, 38_400, PATCH)) == whole
    assert stream(samples, format, rate, speed, [0, 1, 8, 8, 1000, 20_001]) == whole


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.5, 2, 4])
def test_speed_keeps_the_pitch(speed):
    samples, rate = play(stream(tone(3), "pcm", 24_000, speed), "pcm", 24_000)
    assert len(samples) == pytest.approx(3 / speed * rate, abs=1)
    assert pitch_of(samples, rate) == pytest.approx(200, abs=2)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac"])
@pytest.mark.parametrize("rate", [24_000, 48_000])
def test_first_patch_gives_audio_packets(format, rate):
    first = StreamEncoder(format, 48_000, rate).write(tone()[:PATCH])
    demuxer = {"opus": "ogg"}.get(format, format)
    with av.open(io.BytesIO(first), "r", demuxer) as container:
        assert sum(frame.samples / frame.rate for frame in container.decode()) >= 0.04


@pytest.mark.parametrize("format", ["wav", "opus", "flac"])
def test_a_header_is_not_sent_before_any_audio(format):
    encoder = StreamEncoder(format, 48_000, 48_000, 4)
    first = next(filter(None, map(encoder.write, np.split(tone(1.5), 75))))
    with av.open(io.BytesIO(first), "r", {"opus": "ogg"}.get(format, format)) as container:
        assert any(packet.size for packet in container.demux())


@pytest.mark.parametrize("speed", [0.8, 1.25])
def test_first_patch_gives_audio_at_another_speed(speed):
    assert len(StreamEncoder("pcm", 48_000, 48_000, speed).write(tone()[:PATCH])) >= 2 * 1920


def test_pcm_rounds_and_clips_and_leaves_its_input_alone():
    samples = np.random.default_rng(0).uniform(-1.2, 1.2, 50_000).astype(np.float32)
    samples[:4] = [-1, 1, np.inf, -np.inf]
    samples.flags.writeable = False
    expected = np.rint(samples * 32768).clip(-32768, 32767)
    np.testing.assert_array_equal(np.frombuffer(stream(samples, "pcm", 48_000), "<i2"), expected)


@pytest.mark.parametrize("format", ["mulaw", "alaw"])
def test_g711_over_the_full_range(format):
    ramp = np.linspace(-1, 1, 4001, dtype=np.float32)
    np.testing.assert_allclose(
        play(stream(ramp, format, 48_000), format, 48_000)[0], ramp, atol=0.02
    )


def test_streamed_wav_header():
    data = stream(tone(), "wav", 24_000)
    assert data[4:8] == data[40:44] == b"\xff" * 4
    assert data[44:] == stream(tone(), "pcm", 24_000)


@pytest.mark.parametrize("format", ["wav", "flac"])
@pytest.mark.parametrize(("rate", "speed"), [(48_000, 1), (22_050, 1.3)])
def test_whole_file_states_its_length(format, rate, speed):
    data = encode_file(tone(), format, 48_000, rate, speed)
    expected = np.frombuffer(stream(tone(), "pcm", rate, speed), "<i2")
    if format == "wav":
        assert int.from_bytes(data[4:8], "little") == len(data) - 8
        assert int.from_bytes(data[40:44], "little") == 2 * len(expected)
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        assert (file.frames, file.samplerate) == (len(expected), rate)
        np.testing.assert_array_equal(file.read(dtype="int16"), expected)


def test_long_file_takes_flat_memory():
    patch = tone()[:PATCH]
    tracemalloc.start()
    try:
        with FileEncoder("wav", 48_000, 48_000) as encoder:
            for _ in range(2000):
                encoder.write(patch)
            assert encoder.finish() == sum(map(len, encoder.chunks())) == 44 + 2000 * 2 * PATCH
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6_000_000


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_no_audio_gives_at_most_a_header(format):
    assert len(encode_file(tone(0), format, 48_000, 24_000, 1.5)) < 200


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
def test_rates_are_those_of_the_codec(format):
    codec = av.Codec({"mp3": "libmp3lame", "opus": "libopus"}.get(format, format), "w")
    rates = sorted(rate for rate in codec.audio_rates if 8000 <= rate <= 48_000)
    for rate in rates:
        assert stream(tone(0.1), format, rate)
    with pytest.raises(InvalidRequestError, match=f"{format} can't carry 9000 Hz") as refusal:
        StreamEncoder(format, 48_000, 9000)
    assert ", ".join(map(str, rates)) in str(refusal.value)
    assert refusal.value.param == "sample_rate"


def test_out_of_range_settings():
    with pytest.raises(InvalidRequestError, match="8000 to 48000"):
        check_format("wav", 96_000)
    for speed in (0.2, 4.1, float("nan")):
        with pytest.raises(InvalidRequestError, match="speed"):
            StreamEncoder("wav", 48_000, 48_000, speed)


def test_which_encoders_are_cheap():
    cheap = {format for format in MEDIA_TYPES if Output(format, 48_000, 8000, 1).is_cheap}
    assert cheap == {"wav", "pcm", "f32", "mulaw", "alaw"}
    assert not Output("pcm", 48_000, 48_000, 1.1).is_cheap
    assert not Output("pcm", 48_000, 44_100, 1).is_cheap
    assert [Output("pcm", 48_000, 8000, 1, volume).is_cheap for volume in (0.5, 2)] == [True, False]


@pytest.mark.parametrize("volume", [0, 0.5, 2, 4])
@pytest.mark.parametrize("length", [1, 100, 30_000])
def test_volume_is_exact_while_there_is_headroom(volume, length):
    quiet = tone()[5:][:length] * np.float32(0.2 / np.abs(tone()).max())
    changed = np.frombuffer(stream(quiet, "f32", 48_000, volume=volume), "<f4")
    np.testing.assert_allclose(changed, quiet * volume, atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 48_000])
def test_a_loud_volume_is_limited_and_not_clipped(rate):
    loud = np.sin(np.arange(72_000) * (2 * np.pi * 200 / 48_000)).astype(np.float32) * 0.9
    data = stream(loud, "pcm", rate, volume=4)
    assert stream(loud, "pcm", rate, cuts=[0, 1, 8, 8, 1000, 20_001], volume=4) == data
    samples, _ = play(data, "pcm", rate)
    assert len(samples) == 1.5 * rate and 0.95 < np.abs(samples).max() < 0.99
    power = np.abs(np.fft.rfft(samples[rate // 4 :][:rate])) ** 2
    assert power[200] / power.sum() > 0.999  # clipping would leave 0.9


@pytest.mark.parametrize("rate", [8000, 12_000, 16_000, 24_000, 32_000, 48_000])
def test_an_mp3_has_each_bit_rate_that_is_offered(rate):
    for bit_rate in mp3_bit_rates(rate):
        with av.open(io.BytesIO(stream(tone(0.6), "mp3", rate, bit_rate=bit_rate))) as file:
            assert (file.streams.audio[0].bit_rate, file.streams.audio[0].rate) == (bit_rate, rate)
