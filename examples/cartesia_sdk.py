# /// script
# requires-python = ">=3.11"
# dependencies = ["cartesia[websockets]>=4.2,<5"]
# ///
"""Cartesia's SDK: uv run cartesia_sdk.py "Hello world." hello.wav"""

import argparse
import wave
from typing import Any

from cartesia import Cartesia

RATE = 24_000
FORMAT = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": RATE}


def begin_turn(socket: Any, text: str, voice: str) -> Any:
    turn = socket.context(voice=voice, output_format=FORMAT, add_timestamps=True)
    for word in text.split():  # as an LLM would write it
        turn.push(f"{word} ")
    turn.no_more_inputs()
    return turn


def main(args: argparse.Namespace) -> None:
    url = f"{args.url}/cartesia"
    socket_url = url.replace("http", "ws", 1)
    client = Cartesia(api_key=args.api_key, base_url=url, websocket_base_url=socket_url)
    with client.tts.websocket_connect() as socket, wave.open(args.output, "wb") as file:
        if args.interrupt:
            earlier = begin_turn(socket, args.interrupt, args.voice)
            next(earlier.receive())
            earlier.cancel()
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        turn = begin_turn(socket, args.text, args.voice)
        for event in turn.receive():
            if event.type == "error":
                raise SystemExit(event.message)
            if event.type == "chunk":
                file.writeframes(event.audio)
            elif event.type == "timestamps":
                times = event.word_timestamps
                for start, word in zip(times.start, times.words, strict=True):
                    print(f"{start:.2f} {word}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--interrupt", metavar="TEXT", help="an earlier turn, cut off as it begins")
parser.add_argument("--voice", default="alloy")
parser.add_argument("--url", default="http://localhost:8000")
parser.add_argument("--api-key", default="none")
main(parser.parse_args())
