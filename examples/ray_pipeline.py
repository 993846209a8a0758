"""Speech as one step of a Ray Data pipeline: python ray_pipeline.py texts.parquet /shared/out"""

import argparse

import ray

from vllm_voxtalker import speak_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", help="Parquet with a text column")
    parser.add_argument("folder", help="for Parquet with the audio in it")
    parser.add_argument("--model", default="openbmb/VoxCPM2")
    parser.add_argument("--ray-address", default="auto", help="a cluster that is running")
    args = parser.parse_args()

    ray.init(args.ray_address)
    rows = ray.data.read_parquet(args.rows).filter(lambda row: len(row["text"] or "") < 500)
    speech = speak_rows(rows, args.model, response_format="flac", sample_rate=16_000)
    speech.write_parquet(args.folder)


if __name__ == "__main__":
    main()
