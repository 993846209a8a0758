"""Pays the costs of a first request before the server reports that it is healthy."""

import numpy as np
import pybase64

from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.serving.encoding import encode_stream
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.options import SayOptions, Sending
from vllm_voxtalker.serving.service import SpeechService


async def warm_up(service: SpeechService) -> None:
    series()  # a scrape finds zeros, not gaps
    rate = service.engine.rate
    hum = 0.3 * np.sin(np.arange(4_000, dtype=np.float32) / 6)
    clip = "data:;base64," + pybase64.b64encode_as_string(encode_file(hum, "wav", 8_000, 8_000))
    args = SpeechArgs(max_new_tokens=2)
    for options in (
        SayOptions(args=args),
        SayOptions(args=args, ref_audio=clip, ref_text="Hm.", clone_mode="both"),
    ):
        narration, reader = await service.prepare(
            "Hi.", options, Sending.BACKGROUND, is_counted=False
        )
        output = Output("pcm", rate, 24_000, 1)
        async for _ in encode_stream(narration.say(reader), output, service.encoders):
            pass
