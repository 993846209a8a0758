"""Good and faulty takes of `sentences.txt`, spoken by Piper. It needs `pip install piper-tts`.

A faulty take is Piper's reading of an altered sentence, so it has no splice to give it away.
"""

import json
import random
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download

from vllm_voxtalker.audio.waveform import Audio

# The last is much slower, and gets fewer sentences.
VOICES = 3 * ["en_US-ljspeech-medium", "en_US-john-medium"] + ["en_GB-cori-high"]
FAULTS = ("cut", "repeated", "added")
# A third are plain, a third have a number, and a third a name.
SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
SPLITS = {"tuning": range(99), "report": range(99, len(SENTENCES))}


class Take(NamedTuple):
    sentence: int
    round: int
    fault: str  # or "good"
    size: int  # the words that were cut, repeated or added
    text: str
    spoken: str


def takes_of(split: str, rounds: int) -> Iterator[Take]:
    """Each sentence as it is written, and with one fault of one to three words, anywhere.

    Each round gives a sentence the next voice and the next fault.
    """
    for round, index in product(range(rounds), SPLITS[split]):
        text, chance = SENTENCES[index], random.Random(index + round * len(SENTENCES))
        fault, size = FAULTS[(index // 3 + round) % 3], chance.randint(1, 3)
        words = text[:-1].split()
        at = chance.randint(0, len(words) - size)
        if fault == "cut":
            del words[at : at + size]
        elif fault == "repeated":
            words[at:at] = words[at : at + size]
        else:
            others = chance.choice(SENTENCES)[:-1].replace(",", "").split()
            at = chance.randint(0, len(words))
            words[at:at] = chance.sample(others[1:], size)
        yield Take(index, round, "good", 0, text, text)
        yield Take(index, round, fault, size, text, " ".join(words).rstrip(",") + text[-1])


def audio_of(take: Take, folder: Path) -> Audio:
    """Piper's noise has no seed, so a take is kept in `folder`."""
    file = folder / f"{take.sentence}-{take.round}-{take.fault}.wav"
    if not file.exists():
        voice = VOICES[(take.sentence + take.round) % len(VOICES)]
        chunks = list(_voice(voice).synthesize(take.spoken))
        samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            part := file.with_suffix(".part"), samples, chunks[0].sample_rate, format="wav"
        )
        part.rename(file)
    return Audio(*soundfile.read(file, dtype="float32"))


@cache
def _voice(name: str) -> Any:
    import onnxruntime
    from piper import PiperConfig, PiperVoice

    path = f"en/{name.replace('-', '/')}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return PiperVoice(session, PiperConfig.from_dict(json.loads(Path(config).read_text())))
