# /// script
# requires-python = ">=3.11"
# dependencies = ["pipecat-ai[cartesia]>=1.15,<2"]
# ///
"""Pipecat's Cartesia service: uv run pipecat_tts.py "Hello world." hello.wav"""

import argparse
import asyncio
import wave
from typing import Any

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.workers.runner import WorkerRunner


class Loudspeaker(FrameProcessor):
    """Stands where a bot has its transport."""

    def __init__(self) -> None:
        super().__init__()
        self.played: asyncio.Queue[Any] = asyncio.Queue()

    async def process_frame(self, frame: Any, direction: Any) -> None:
        await super().process_frame(frame, direction)
        self.played.put_nowait(frame)
        await self.push_frame(frame, direction)

    async def until(self, kind: type) -> list[Any]:
        played = [await self.played.get()]
        while not isinstance(played[-1], kind):
            played.append(await self.played.get())
        return played


def turn_of(text: str) -> list[Any]:
    words = [frames.LLMTextFrame(f"{word} ") for word in text.split()]
    return [frames.LLMFullResponseStartFrame(), *words, frames.LLMFullResponseEndFrame()]


async def main(args: argparse.Namespace) -> None:
    tts = CartesiaTTSService(
        url=f"{args.url.replace('http', 'ws', 1)}/cartesia/tts/websocket",
        api_key=args.api_key,
        settings=CartesiaTTSService.Settings(voice=args.voice),
        stop_frame_timeout_s=60,  # a CPU can be slow
    )
    speaker, runner = Loudspeaker(), WorkerRunner()
    await runner.add_workers(worker := PipelineWorker(Pipeline([tts, speaker]), enable_rtvi=False))
    running = asyncio.create_task(runner.run())
    await speaker.until(frames.StartFrame)
    if args.interrupt:
        await worker.queue_frames(turn_of(args.interrupt))
        await speaker.until(frames.TTSAudioRawFrame)
        await worker.queue_frame(frames.InterruptionFrame())
        await speaker.until(frames.InterruptionFrame)
    await worker.queue_frames(turn_of(args.text))
    played = await speaker.until(frames.TTSStoppedFrame)
    await worker.queue_frame(frames.EndFrame())
    await running

    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, tts.sample_rate, 0, "NONE", ""))
        file.writeframes(b"".join(f.audio for f in played if isinstance(f, frames.AudioRawFrame)))
    words = [frame for frame in played if isinstance(frame, frames.TTSTextFrame)]
    for word in words:
        print(f"{(word.pts - words[0].pts) / 1e9:.2f} {word.text}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("output")
parser.add_argument("--interrupt", metavar="TEXT", help="an earlier turn, cut off as it begins")
parser.add_argument("--voice", default="alloy")
parser.add_argument("--url", default="http://localhost:8000")
parser.add_argument("--api-key", default="none")
asyncio.run(main(parser.parse_args()))
