"""The bounded set of requests that a load run draws from. No two have the same text."""

import base64
import io
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

import soundfile

from vllm_voxtalker.bench.client import Client, samples_of, speech_body
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.load.judges import Judge, Kind
from vllm_voxtalker.bench.templates import VOICES

_KINDS: tuple[Kind, ...] = ("short", "long", "short", "cloning")
_CLONE_MODES = ("reference", "continuation", "both")
_CLIP_RATE = 16_000
_DRAWS = 10_000


@dataclass(frozen=True, eq=False)
class PooledRequest:
    kind: Kind
    text: str
    voice: str
    manner: str  # `design`, or a clone mode
    body: bytes

    def __str__(self) -> str:
        return f"{self.text!r} ({self.voice} voice, {self.manner})"


def in_turn(pool: list[PooledRequest], *kinds: Kind) -> Iterator[PooledRequest]:
    """Goes round the pool, so that equal requests are as far apart as they can be."""
    return itertools.cycle([request for request in pool if request.kind in (kinds or _KINDS)])


async def make_pool(client: Client, judge: Judge, size: int) -> list[PooledRequest]:
    rng = random.Random(0)
    clips = {voice: await _record(client, judge.draw_text("short", rng), voice) for voice in VOICES}
    pool: list[PooledRequest] = []
    for index, kind in zip(range(size), itertools.cycle(_KINDS)):
        text = _new_text(judge, kind, rng, {request.text for request in pool})
        voice = VOICES[index % len(VOICES)]
        if kind == "cloning":
            manner = _CLONE_MODES[index // (len(_KINDS) * len(VOICES)) % len(_CLONE_MODES)]
            body = speech_body(text, index, clone_mode=manner, **clips[voice])
        else:
            manner, body = "design", speech_body(f"({voice} voice){text}", index)
        pool.append(PooledRequest(kind, text, voice, manner, body))
    return pool


def _new_text(judge: Judge, kind: Kind, rng: random.Random, taken: set[str]) -> str:
    for _ in range(_DRAWS):
        if (text := judge.draw_text(kind, rng)) not in taken:
            return text
    raise CheckError("There are too few different texts: give more sentences, or a smaller --pool.")


async def _record(client: Client, text: str, voice: str) -> dict[str, str]:
    """The fields that clone the server's own speech."""
    call, pcm = await client.say(speech_body(f"({voice} voice){text}", 0, sample_rate=_CLIP_RATE))
    if call.error:
        raise CheckError(f"The server could not say a clip to clone from. {call.error}")
    file = io.BytesIO()
    soundfile.write(file, samples_of(pcm), _CLIP_RATE, "PCM_16", format="WAV")
    url = f"data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"ref_audio": url, "ref_text": text}
