"""Say several texts at once, with no server: python offline_batch.py "Hello." "(a child)Hi!" """

import argparse
from pathlib import Path

import soundfile
from vllm import LLM

from vllm_voxtalker import audio_of, make_params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--folder", type=Path, default=Path(), help="for 0.wav, 1.wav and so on")
    parser.add_argument("--model", default="openbmb/VoxCPM2")
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    outputs = LLM(args.model).generate(args.texts, make_params(seed=args.seed))
    for number, output in enumerate(outputs):
        audio = audio_of(output)
        path = args.folder / f"{number}.wav"
        soundfile.write(path, audio.samples, audio.sample_rate)
        print(f"{path}: {audio.seconds:.1f} s")


# vLLM's worker processes import this file.
if __name__ == "__main__":
    main()
