"""Stream speech to a wav file with OpenAI's SDK: python openai_sdk.py "Hello world." hello.wav"""

import argparse
import wave

from openai import OpenAI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--voice", default="default")
parser.add_argument("--seed", type=int)
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
args = parser.parse_args()

client = OpenAI(base_url=args.url, api_key=args.api_key)
with (
    client.audio.speech.with_streaming_response.create(
        model="tts-1",
        voice=args.voice,
        input=args.text,
        response_format="pcm",
        extra_body={"sample_rate": 48_000, "seed": args.seed},  # fields that OpenAI lacks go here
    ) as response,
    wave.open(args.output, "wb") as file,
):
    file.setparams((1, 2, 48_000, 0, "NONE", ""))
    for chunk in response.iter_bytes(9600):
        file.writeframes(chunk)
