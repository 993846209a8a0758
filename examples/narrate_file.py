"""Read a text file aloud, with no server: python narrate_file.py chapter.txt chapter.wav"""

import argparse
from pathlib import Path

import soundfile
from vllm import LLM

from vllm_voxtalker import narrate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("output")
    parser.add_argument("--model", default="openbmb/VoxCPM2")
    parser.add_argument("--ref-audio", help="a clip of the voice to use")
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()

    text = args.text.read_text(encoding="utf-8")
    speech = narrate(LLM(args.model), text, ref_audio=args.ref_audio, seed=args.seed)
    soundfile.write(args.output, speech.samples, speech.sample_rate)
    print(f"{speech.seconds:.1f} s, seed {speech.seed}, finish reason {speech.finish_reason}")


# vLLM's worker processes import this file.
if __name__ == "__main__":
    main()
