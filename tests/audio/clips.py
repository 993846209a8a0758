"""Test signals, and files that hold them."""

import io

import av
import numpy as np
import soundfile


def tone(seconds=1.5, rate=48_000, pitch=200.0):
    """A pitch with one overtone, swelling and fading so that a shift in time shows."""
    time = np.arange(round(seconds * rate)) / rate
    wave = np.sin(2 * np.pi * pitch * time) + 0.3 * np.sin(4 * np.pi * pitch * time)
    return (wave * (0.3 + 0.1 * np.sin(2 * np.pi * 1.3 * time))).astype(np.float32)


def pitch_of(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def rms(samples):
    return float(np.sqrt(np.mean(np.square(samples))))


def with_soundfile(samples, rate, format="WAV", subtype=None, endian=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, subtype=subtype, endian=endian)
    return file.getvalue()


def with_ffmpeg(samples, rate, muxer, codec, layout="mono", options=None):
    """Encode mono samples, copied to every channel of `layout`."""
    file = io.BytesIO()
    with av.open(file, "w", muxer, container_options=options or {}) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        channels = np.repeat(samples, stream.layout.nb_channels)
        frame = av.AudioFrame.from_ndarray(channels[None], "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def tags_of(data):
    with av.open(io.BytesIO(data)) as container:
        return container.metadata | container.streams.audio[0].metadata
