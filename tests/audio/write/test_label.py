"""The tag that marks speech as synthetic."""

import io

import av
import numpy as np
import pytest

from tests.audio.clips import tags_of, tone
from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.audio.write.packets import PacketCodec, PacketWriter
from vllm_voxtalker.audio.write.stream import StreamEncoder

TAGGED = ["mp3", "opus", "flac"]
LABEL = {
    "DigitalSourceType": "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
}
LOW_LATENCY = {"probesize": "32", "analyzeduration": "0"}  # as LiveKit decodes


class Trickle:
    """A stream that gives a byte at a time, so `sent` is how much its reader waited for."""

    def __init__(self, data):
        self.data, self.sent = data, 0

    def read(self, size):
        self.sent += 1
        return self.data[self.sent - 1 : self.sent]


def decoded(data):
    with av.open(io.BytesIO(data)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode()])


@pytest.mark.parametrize("format", TAGGED)
def test_a_file_and_a_streams_first_bytes_have_the_label_and_no_other_tag(format):
    assert tags_of(encode_file(tone(), format, 48_000, 24_000)) == LABEL
    assert tags_of(StreamEncoder(format, 48_000, 48_000).write(tone(0.32))) == LABEL


@pytest.mark.parametrize("format", ["mp3", "opus"])
def test_a_books_file_has_it(format):
    file, codec = io.BytesIO(), PacketCodec(format, 48_000)
    writer = PacketWriter(file, codec)
    writer.write(codec.encode(tone(), 0, 0, None))
    writer.close()
    assert tags_of(file.getvalue()).items() >= LABEL.items()


@pytest.mark.parametrize("format", sorted(MEDIA_TYPES.keys() - TAGGED))
def test_other_formats_have_none(format):
    assert b"trainedAlgorithmicMedia" not in encode_file(tone(), format, 48_000, 48_000)


def test_an_mp3s_tag_is_never_sent_alone():
    encoder = StreamEncoder("mp3", 48_000, 48_000)
    first = next(filter(None, map(encoder.write, np.split(tone(), 500))))
    assert first.startswith(b"ID3") and b"\xff\xfb" in first
    assert encode_file(tone(0), "mp3", 48_000, 48_000) == b""


@pytest.mark.parametrize("rate", [8000, 24_000, 48_000])
@pytest.mark.parametrize(("demuxer", "options"), [(None, {}), ("mp3", LOW_LATENCY)])
def test_a_decoder_waits_for_no_more_audio_than_without_it(rate, demuxer, options):
    def unread_at_first_frame(data):
        with av.open(stream := Trickle(data), "r", demuxer, options=dict(options)) as container:
            next(container.decode())
            return len(data) - stream.sent

    tagged = encode_file(tone(6), "mp3", 48_000, rate)
    assert unread_at_first_frame(tagged) >= unread_at_first_frame(tagged[tagged.index(0xFF) :]) > 0


@pytest.mark.parametrize("rate", [8000, 24_000, 48_000])
def test_mp3s_that_are_joined_play_through(rate):
    sentence = encode_file(tone(), "mp3", 48_000, rate)
    alone, joined = decoded(sentence), decoded(5 * sentence)
    # With each pair of tags, FFmpeg skips the frame that holds the encoder's delay.
    assert 5 * len(alone) - len(joined) <= 4 * 1152
    np.testing.assert_allclose(joined[-rate:], alone[-rate:], atol=1e-4)
