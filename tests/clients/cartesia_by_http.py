# /// script
# requires-python = ">=3.11"
# dependencies = ["cartesia[websockets]>=4.2,<5"]
# ///
"""The SDK's other calls, on a clone of a clip. It writes what it gets into the clip's folder."""

import sys
from pathlib import Path

from cartesia import Cartesia, NotFoundError

url, key, clip = sys.argv[1], sys.argv[2], Path(sys.argv[3])
client = Cartesia(api_key=key, base_url=url, _strict_response_validation=True)

voice = client.voices.clone(clip=clip, name="A clone", language="en", description="Deep")
assert client.voices.get(voice.id).description == "Deep"
names = [each.id for each in client.voices.list(limit=3)]  # it follows the pages
assert {"A clone", "alloy"} <= set(names) and len(set(names)) == len(names)

request = {"model_id": "sonic-3", "transcript": "Purple tiger.", "voice": {"id": voice.id}}
floats = {"encoding": "pcm_f32le", "sample_rate": 44_100}
whole = client.tts.generate(**request, output_format={"container": "wav", **floats})
whole.write_to_file(clip.with_name("bytes.wav"))
events = client.tts.generate_sse(**request, output_format={"container": "raw", **floats})
clip.with_name("sse.f32").write_bytes(b"".join(e.audio for e in events if e.type == "chunk"))

client.voices.delete(voice.id)
try:
    client.voices.get(voice.id)
except NotFoundError:
    print("deleted")
