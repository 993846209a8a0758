# /// script
# requires-python = ">=3.12"
# dependencies = ["wyoming-openai>=0.8,<0.9"]
# ///
"""Asks wyoming-openai as Home Assistant does: uv run home_assistant.py "Hello world." hello.wav"""

import argparse
import asyncio
import sys
import tempfile
import wave
from pathlib import Path

from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncClient
from wyoming.tts import Synthesize, SynthesizeVoice


async def ask(uri: str, text: str, voice: str, only_begin: bool = False) -> list[AudioChunk]:
    chunks = []
    async with AsyncClient.from_uri(uri) as client:
        await client.write_event(Synthesize(text, SynthesizeVoice(voice)).event())
        while (event := await client.read_event()) and not AudioStop.is_type(event.type):
            if AudioChunk.is_type(event.type):
                chunks.append(AudioChunk.from_event(event))
                if only_begin:
                    break
    return chunks


async def main(args: argparse.Namespace, socket: Path) -> None:
    uri = f"unix://{socket}"  # Home Assistant itself needs one like tcp://0.0.0.0:10300
    bridge = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "wyoming_openai", "--uri", uri),
        *("--tts-openai-url", f"{args.url}/v1", "--tts-openai-key", args.api_key),
        *("--tts-backend", "OPENAI", "--tts-models", "tts-1", "--tts-voices", args.voice),
        *("--tts-extra-body", '{"response_format": "pcm"}'),  # a wav would come only when whole
    )
    try:
        while not socket.exists() and bridge.returncode is None:
            await asyncio.sleep(0.1)
        if args.interrupt:
            await ask(uri, args.interrupt, args.voice, only_begin=True)
        chunks = await ask(uri, args.text, args.voice)
    finally:
        bridge.terminate()
        await bridge.wait()
    with wave.open(args.output, "wb") as file:
        file.setparams((chunks[0].channels, chunks[0].width, chunks[0].rate, 0, "NONE", ""))
        file.writeframes(b"".join(chunk.audio for chunk in chunks))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--interrupt", metavar="TEXT", help="an earlier turn, cut off as it begins")
parser.add_argument("--voice", default="alloy")
parser.add_argument("--url", default="http://localhost:8000")
parser.add_argument("--api-key", default="none")
with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(parser.parse_args(), Path(folder, "bridge")))
