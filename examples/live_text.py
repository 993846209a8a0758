"""Speak text while it is being written: python live_text.py "Hello world." hello.wav"""

import argparse
import asyncio
import json
import wave

from websockets.asyncio.client import ClientConnection, connect


async def write(socket: ClientConnection, text: str) -> None:
    """Stands in for an LLM, which gives a few characters at a time."""
    for start in range(0, len(text), 4):
        await socket.send(json.dumps({"type": "input.text", "text": text[start : start + 4]}))
        await asyncio.sleep(0.02)
    await socket.send(json.dumps({"type": "input.done"}))


async def listen(socket: ClientConnection, file: wave.Wave_write) -> None:
    while True:
        message = await socket.recv()
        if isinstance(message, bytes):
            file.writeframes(message)
            continue
        event = json.loads(message)
        if event["type"] == "audio.start":
            print(event["sentence_text"])
        elif event["type"] == "error":
            raise RuntimeError(event["message"])
        elif event["type"] == "session.done":
            return


async def main(args: argparse.Namespace) -> None:
    url = f"{args.url.replace('http', 'ws', 1)}/audio/speech/stream"
    headers = {"Authorization": f"Bearer {args.api_key}"}
    # Compression saves little on audio, and takes the server's time.
    async with connect(url, additional_headers=headers, compression=None, max_size=None) as socket:
        config = {"type": "session.config", "voice": args.voice, "stream_audio": True}
        await socket.send(json.dumps(config))
        with wave.open(args.output, "wb") as file:
            file.setparams((1, 2, 48_000, 0, "NONE", ""))
            await asyncio.gather(write(socket, args.text), listen(socket, file))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--voice", default="default")
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
asyncio.run(main(parser.parse_args()))
