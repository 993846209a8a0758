"""Keeps the GPU busy until it is stopped, as an LLM that is never idle would."""

import argparse

import torch

WIDTH, ROWS = 8192, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=16, help="of weights, all read in each step")
    count = parser.parse_args().gib * 2**30 // (2 * WIDTH**2)
    weights = torch.randn(count, WIDTH, WIDTH, dtype=torch.bfloat16, device="cuda")
    rows = torch.randn(ROWS, WIDTH, dtype=torch.bfloat16, device="cuda")
    print("Busy.", flush=True)
    while True:
        for weight in weights:
            rows @ weight


if __name__ == "__main__":
    main()
