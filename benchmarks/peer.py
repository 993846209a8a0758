"""Runs the standard workload on nano-vllm-voxcpm, through its Python API: no HTTP is in its way.

Once the engine is up this prints a line with no figures. It then answers each line of standard
input, a count of clients, with a line of figures. Install the peer with
`uv pip install --no-deps nano-vllm-voxcpm==2.0.5`.
"""

import argparse
import asyncio
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from vllm_voxtalker.bench.speed.workload import Workload, closed_loop

PACKAGE = "nano-vllm-voxcpm"
MOST_CLIENTS = 128
ANSWER = "peer: "  # the peer writes to standard output too


async def serve(checkpoint: str, memory_share: float) -> None:
    # Last on the path, so that a real flash-attn is used if there is one.
    sys.path.append(str(Path(__file__).with_name("flash_attn_adapter")))
    from nanovllm_voxcpm import VoxCPM

    pool = VoxCPM.from_pretrained(
        checkpoint, max_num_seqs=MOST_CLIENTS, gpu_memory_utilization=memory_share
    )

    async def speak(text: str, patches: int) -> AsyncIterator[float]:
        async for chunk in pool.generate(text, max_generate_length=patches, cfg_value=2.0):
            yield chunk.size / 48_000

    async def warm_up(index: int) -> None:
        async for _ in speak(f"warm up {index:055}", 8 + index):
            pass

    try:
        await pool.wait_for_ready()
        # It plans convolutions at each new batch size, and these requests end one at a time.
        await asyncio.gather(*map(warm_up, range(MOST_CLIENTS)))
        print(f"{ANSWER}{{}}", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            clients = int(line)
            # With every slot full, a request lasts longer than the usual window.
            workload = Workload(seconds=15 if clients == MOST_CLIENTS else None)
            figures = await closed_loop(speak, clients, workload=workload)
            print(ANSWER + json.dumps(figures), flush=True)
    finally:
        await pool.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--memory-share", type=float, default=0.9)  # the peer's own default
    args = parser.parse_args()
    asyncio.run(serve(args.checkpoint, args.memory_share))
