"""How many of Piper's faulty takes a listener doubts, and how many of its good ones."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from tqdm import tqdm

from benchmarks.listening.takes import SPLITS, audio_of, takes_of
from vllm_voxtalker.workers.listener.recogniser import Recogniser

SENTENCE_KINDS = "plain", "with a number", "with a name"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listener")
    parser.add_argument("folder", type=Path, help="where the takes are kept")
    parser.add_argument("--split", choices=SPLITS, default="report")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    recogniser, doubted = Recogniser(args.listener, args.device), defaultdict(list)
    for take in tqdm(list(takes_of(args.split, args.rounds))):
        (hearing,) = recogniser.hear([(audio_of(take, args.folder), take.text.split())])
        if take.fault == "good":
            groups = ["good", f"good, {SENTENCE_KINDS[take.sentence % 3]}"]
        else:
            groups = ["faulty", f"faulty, {take.fault}", f"faulty, by {take.size}"]
        for group in groups:
            doubted[group].append(bool(hearing.doubts))
    counts = {group: f"{sum(each)} of {len(each)}" for group, each in sorted(doubted.items())}
    print(json.dumps(counts, indent=1))
