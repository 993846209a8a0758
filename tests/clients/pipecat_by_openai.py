# /// script
# requires-python = ">=3.11"
# dependencies = ["pipecat-ai[openai]>=1.15,<2"]
# ///
"""Pipecat's own OpenAI service: uv run pipecat_by_openai.py "Hello world." hello.wav"""

import argparse
import asyncio
import wave

from pipecat.frames.frames import TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.tests.utils import run_test


async def main(args: argparse.Namespace) -> None:
    tts = OpenAITTSService(base_url=args.url, api_key=args.api_key)
    # A pipeline of one service. In a bot, `tts` goes between the LLM and the transport.
    frames, _ = await run_test(tts, frames_to_send=[TTSSpeakFrame(args.text)], start_timeout=30)
    audio = [frame for frame in frames if isinstance(frame, TTSAudioRawFrame)]
    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, audio[0].sample_rate, 0, "NONE", ""))
        file.writeframes(b"".join(frame.audio for frame in audio))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
asyncio.run(main(parser.parse_args()))
