"""Draws docs/throughput.png from results.json."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullFormatter, ScalarFormatter

from benchmarks.compare import RESULTS

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "throughput.png"
ENGINES = {"default": "vllm-voxtalker, over HTTP", "peer": "nano-vllm-voxcpm, Python API"}


def main() -> None:
    results = json.loads(RESULTS.read_text())
    results["default"] |= results.get("10_steps", {})
    figure, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for engine, label in ENGINES.items():
        points = {
            int(name.removeprefix("clients:")): (row["first_audio_ms_p50"], row["audio_s_per_s"])
            for name, row in results[engine].items()
            if re.fullmatch(r"clients:\d+", name) and "audio_s_per_s" in row
        }
        points = dict(sorted(points.items()))
        axes.plot(*zip(*points.values(), strict=True), "o-", label=label)
        for clients, point in points.items():
            axes.annotate(
                str(clients), point, xytext=(-6, 5), textcoords="offset points", ha="right"
            )
    axes.set(
        xscale="log",
        xlabel="Time to first audio, median (ms)",
        ylabel="Seconds of audio per second",
        title=f"One {results['card']}; labels are concurrent clients",
    )
    axes.set_xticks([10, 20, 50, 100, 200, 400])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.08)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
