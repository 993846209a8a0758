# /// script
# requires-python = ">=3.11"
# dependencies = ["livekit-agents>=1.8,<2", "livekit-plugins-openai>=1.8,<2"]
# ///
"""LiveKit's own OpenAI plugin: uv run livekit_by_openai.py "Hello world." hello.wav"""

import argparse
import asyncio
from pathlib import Path

from livekit.plugins import openai


async def main(args: argparse.Namespace) -> None:
    # In an agent, pass this as `AgentSession(tts=...)`.
    async with openai.TTS(base_url=args.url, api_key=args.api_key) as tts:
        tts.prewarm()
        async with tts.synthesize(args.text) as stream:
            frame = await stream.collect()
    Path(args.output).write_bytes(frame.to_wav_bytes())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
asyncio.run(main(parser.parse_args()))
