"""The error of word times, on the test checkpoint, which gives each word a slot of known length.

A word starts 20 ms into its slot, and ends with the slot's last sound.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
from vllm import LLM

from vllm_voxtalker import Audio, audio_of, make_params
from vllm_voxtalker.bench.templates import PATCH, RATE, VOICES, Matcher
from vllm_voxtalker.workers.listener.estimate import estimate_times
from vllm_voxtalker.workers.listener.heard import Span
from vllm_voxtalker.workers.listener.recogniser import Recogniser

DATA = Path(__file__).parents[2] / "tests/data"
MATCHER = Matcher(DATA / "tiny-words.npz")
LEAD_SECONDS = 0.02
SOUND = 0.03  # of the word's peak


def say(count: int) -> list[tuple[Audio, list[str]]]:
    """Sentences of 4 to 10 words, without those that the model got wrong."""
    chance = random.Random(0)
    texts = [chance.choices(MATCHER.vocabulary(), k=chance.randint(4, 10)) for _ in range(count)]
    prompts = [f"({VOICES[at % 3]} voice){' '.join(words)}" for at, words in enumerate(texts)]
    llm = LLM(str(DATA / "tiny-voxcpm2"), dtype="float32", max_num_seqs=16)
    said = map(audio_of, llm.generate(prompts, make_params(seed=0)))
    takes = zip(said, texts, strict=True)
    return [
        (audio, words) for audio, words in takes if MATCHER.hear(audio.samples, RATE)[0] == words
    ]


def known_times(audio: Audio, words: list[str]) -> list[Span]:
    times, start = [], 0
    for word in words:
        end = start + PATCH * MATCHER.patches_of(f"{word} {word}") // 2  # one alone may be padded
        sizes = np.abs(audio.samples[start:end])
        last = start + np.flatnonzero(sizes > SOUND * sizes.max())[-1]
        times.append(Span(start / RATE + LEAD_SECONDS, last / RATE))
        start = end
    return times


def report(name: str, found: list[list[Span]], known: list[list[Span]]) -> None:
    errors = 1000 * np.abs(np.concatenate(found) - np.concatenate(known))
    figures = {
        f"{edge}_ms_p{share}": round(np.percentile(errors[:, column], share))
        for column, edge in enumerate(Span._fields)
        for share in (50, 95)
    }
    print(json.dumps({"listener": name, "words": len(errors), **figures}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listeners", nargs="*")
    parser.add_argument("--sentences", type=int, default=45)
    args = parser.parse_args()
    takes = say(args.sentences)
    known = [known_times(*take) for take in takes]
    report("none", [estimate_times(*take) for take in takes], known)
    for name in args.listeners:
        report(name, [each.times for each in Recogniser(name, "cpu").hear(takes)], known)
