"""Measures how well a server's speech is understood and rated, alone and under load."""

import asyncio
import importlib.util
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

import soxr
import torch

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.bench.client import Call, connect, samples_of, speech_body
from vllm_voxtalker.bench.findings import Findings
from vllm_voxtalker.bench.load.tally import commonest, describe_overlap
from vllm_voxtalker.bench.templates import RATE
from vllm_voxtalker.bench.word_errors import count_errors, units_of
from vllm_voxtalker.workers.listener.whisper import Whisper

CROWD = 32
# Takes differ with the batch, and a point is only about three words of the built-in sentences.
ALLOWED_RISE = 0.03

_UTMOS_RATE = 16_000
_UNIT_NAMES = {"en": "word", "zh": "character"}


@dataclass(frozen=True)
class SpokenSentence:
    text: str
    call: Call
    audio: Audio


# (language, clients) -> clips
Recordings = dict[tuple[str, int], list[SpokenSentence]]


async def record(url: str, sentences: dict[str, list[str]]) -> Recordings:
    """The same texts and seeds at 1 and `CROWD` clients. A short list is repeated to fill them."""
    async with connect(url) as client:

        async def say(text: str, seed: int, places: asyncio.Semaphore) -> SpokenSentence:
            async with places:
                call, pcm = await client.say(speech_body(text, seed))
            return SpokenSentence(text, call, Audio(samples_of(pcm), RATE))

        recordings = {}
        for language, given in sentences.items():
            texts = list(islice(cycle(given), max(CROWD, len(given))))
            for clients in (1, CROWD):
                places = asyncio.Semaphore(clients)
                clips = (say(text, seed, places) for seed, text in enumerate(texts))
                recordings[language, clients] = await asyncio.gather(*clips)
        return recordings


def report_errors(
    recordings: Recordings, whisper: Whisper, max_rate: float, findings: Findings
) -> None:
    rates = {}
    for (language, clients), clips in recordings.items():
        errors, examples = 0, []
        for clip in clips:
            transcript = "" if clip.call.error else whisper.transcribe(clip.audio, language)
            if count := count_errors(clip.text, transcript):
                errors += count
                examples.append(clip.call.error or f"{clip.text!r} heard as {transcript!r}")
        units = sum(len(units_of(clip.text)) for clip in clips)
        rate = rates[language, clients] = errors / units
        bound = max_rate if clients == 1 else rates[language, 1] + ALLOWED_RISE
        calls = [clip.call for clip in clips]
        failed = sum(call.error is not None for call in calls)
        findings.require(
            f"{language} {_UNIT_NAMES[language]} error rate, {clients} at a time",
            rate <= bound and not failed,
            f"{rate:.1%} of {units} (at most {bound:.1%}), {failed} of {len(clips)} clips failed",
            [describe_overlap(calls, calls), *commonest(examples)],
        )


def report_utmos(recordings: Recordings, device: str, findings: Findings) -> None:
    if importlib.util.find_spec("utmos_pytorch") is None:
        findings.not_measurable("UTMOS", "it needs a package: pip install utmos-pytorch")
        return
    from utmos_pytorch import UTMOSScoreTorch

    try:
        model = UTMOSScoreTorch(device=device)
    except OSError as error:
        findings.not_measurable("UTMOS", f"its weights could not be fetched. {error}")
        return
    for (language, clients), clips in recordings.items():
        made = (clip.audio.samples for clip in clips if not clip.call.error)
        waves = (torch.from_numpy(soxr.resample(samples, RATE, _UTMOS_RATE)) for samples in made)
        if scores := [float(model.score(wave.to(device))) for wave in waves]:
            measured = f"mean {fmean(scores):.2f}, lowest {min(scores):.2f}"
            findings.note(f"{language} UTMOS, {clients} at a time", measured)
