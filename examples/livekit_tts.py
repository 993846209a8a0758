# /// script
# requires-python = ">=3.11"
# dependencies = ["livekit-agents>=1.8,<2", "livekit-plugins-cartesia>=1.8,<2"]
# ///
"""LiveKit's Cartesia plugin: uv run livekit_tts.py "Hello world." hello.wav"""

import argparse
import asyncio
from pathlib import Path
from typing import Any

import aiohttp
from livekit import rtc
from livekit.agents import APIConnectOptions
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.plugins import cartesia


def begin_turn(tts: cartesia.TTS, text: str) -> Any:
    turn = tts.stream(conn_options=APIConnectOptions(timeout=60))  # a CPU can be slow
    for word in text.split():  # as an LLM would write it
        turn.push_text(f"{word} ")
    turn.end_input()
    return turn


async def main(args: argparse.Namespace) -> None:
    options = {"base_url": f"{args.url}/cartesia", "api_key": args.api_key, "voice": args.voice}
    # In an agent, pass `tts` as `AgentSession(tts=...)`, which brings its own session.
    async with aiohttp.ClientSession() as http, cartesia.TTS(**options, http_session=http) as tts:
        if args.interrupt:
            async with begin_turn(tts, args.interrupt) as earlier:
                await anext(earlier)
        async with begin_turn(tts, args.text) as turn:
            frames = [event.frame async for event in turn]
    Path(args.output).write_bytes(rtc.combine_audio_frames(frames).to_wav_bytes())
    for frame in frames:
        for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, []):
            print(f"{word.start_time:.2f} {word.strip()}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--interrupt", metavar="TEXT", help="an earlier turn, cut off as it begins")
parser.add_argument("--voice", default="alloy")
parser.add_argument("--url", default="http://localhost:8000")
parser.add_argument("--api-key", default="none")
asyncio.run(main(parser.parse_args()))
