"""Speak an LLM's answer while it is being written.

python live_text.py "Tell me a story." story.wav --llm MODEL --llm-url http://localhost:8001/v1

With no --llm, the text itself is spoken, a few characters at a time.
"""

import argparse
import asyncio
import json
import wave
from collections.abc import AsyncIterator

from openai import AsyncOpenAI
from websockets.asyncio.client import ClientConnection, connect


async def ask_llm(args: argparse.Namespace) -> AsyncIterator[str]:
    async with AsyncOpenAI(base_url=args.llm_url, api_key=args.llm_api_key) as client:
        chunks = await client.chat.completions.create(
            model=args.llm, messages=[{"role": "user", "content": args.text}], stream=True
        )
        async for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                yield text


async def type_out(text: str) -> AsyncIterator[str]:
    for start in range(0, len(text), 4):
        yield text[start : start + 4]
        await asyncio.sleep(0.02)


async def write(socket: ClientConnection, fragments: AsyncIterator[str]) -> None:
    async for text in fragments:
        await socket.send(json.dumps({"type": "input.text", "text": text}))
    await socket.send(json.dumps({"type": "input.done"}))


async def listen(socket: ClientConnection, file: wave.Wave_write) -> None:
    while True:
        message = await socket.recv()
        if isinstance(message, bytes):
            file.writeframes(message)
            continue
        event = json.loads(message)
        if event["type"] == "audio.start":
            print(event["sentence_text"], flush=True)
        elif event["type"] == "error":
            raise RuntimeError(event["message"])
        elif event["type"] == "session.done":
            return


async def main(args: argparse.Namespace) -> None:
    url = f"{args.url.replace('http', 'ws', 1)}/audio/speech/stream"
    headers = {"Authorization": f"Bearer {args.api_key}"}
    # Compression saves little on audio, and takes the server's time.
    async with connect(url, additional_headers=headers, compression=None, max_size=None) as socket:
        config = {"voice": args.voice, "seed": args.seed, "stream_audio": True}
        await socket.send(json.dumps({"type": "session.config", **config}))
        fragments = ask_llm(args) if args.llm else type_out(args.text)
        with wave.open(args.output, "wb") as file:
            file.setparams((1, 2, 48_000, 0, "NONE", ""))
            await asyncio.gather(write(socket, fragments), listen(socket, file))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--voice", default="default")
parser.add_argument("--seed", type=int)
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
parser.add_argument("--llm", help="the name of a chat model")
parser.add_argument("--llm-url", default="http://localhost:8001/v1")
parser.add_argument("--llm-api-key", default="none")
asyncio.run(main(parser.parse_args()))
