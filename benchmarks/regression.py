"""Fails if the server is slower than the figures recorded in results.json."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

import torch
import uvloop

from benchmarks.compare import RESULTS
from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.bench.local_server import serve
from vllm_voxtalker.bench.speed import command as speed

SCENARIOS = ["clients:1", "clients:32", "clients:128", "clients:128:mp3"]
# First audio is mostly the host's time, which differs more between machines than the card's.
LEAST_THROUGHPUT = 0.9
MOST_FIRST_AUDIO = 1.5


def regressions(recorded: dict[str, Any], measured: dict[str, Any]) -> Iterator[str]:
    for scenario in SCENARIOS:
        then, now = recorded[scenario], measured[scenario]
        for figure, is_worse in (
            ("audio_s_per_s", now["audio_s_per_s"] < LEAST_THROUGHPUT * then["audio_s_per_s"]),
            (
                "first_audio_ms_p50",
                now["first_audio_ms_p50"] > MOST_FIRST_AUDIO * then["first_audio_ms_p50"],
            ),
            ("dry_streams", now["dry_streams"] > then["dry_streams"]),
        ):
            if is_worse:
                yield f"{scenario}: {figure} is {now[figure]}, and was {then[figure]}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder from benchmarks.random_checkpoint")
    checkpoint = parser.parse_args().checkpoint
    recorded = json.loads(RESULTS.read_text())
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    if card != recorded["card"]:
        sys.exit(
            f"The figures were recorded on an {recorded['card']}, and this machine has {card}. "
            "Record this card's with benchmarks.compare."
        )
    tune_allocator()
    with serve(checkpoint, []) as server:
        measured = uvloop.run(speed.run(server.url, SCENARIOS))
    if found := list(regressions(recorded["default"], measured)):
        sys.exit("\n".join(found))
    print("No regression.")


if __name__ == "__main__":
    main()
