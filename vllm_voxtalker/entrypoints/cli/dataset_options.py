"""The arguments of `voxtalker dataset`."""

import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

from vllm_voxtalker.audio.formats import MAX_SPEED, MIN_SPEED
from vllm_voxtalker.bench.options import add_encoding_option, at_least
from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT
from vllm_voxtalker.dataset import FileFormat
from vllm_voxtalker.entrypoints.cli.options import add_reading, add_voice, between


def add_dataset_options(parser: ArgumentParser) -> None:
    kinds = "JSONL, CSV, TSV or Parquet, with a text column"
    parser.add_argument("file", type=Path, metavar="FILE", help=kinds)
    add_encoding_option(parser)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="FOLDER", help="every node must see it")
    add(
        "--format",
        choices=get_args(FileFormat),
        default="wav",
        help="of each row's file (%(default)s)",
    )
    add("--sample-rate", type=int, metavar="HZ", help="48000")
    add("--speed", type=between(MIN_SPEED, MAX_SPEED, float), default=1, help="the pitch stays")
    add_voice(parser, seed="is mixed into the seed that each row gets from its id")
    add_reading(parser)
    add = parser.add_argument_group("listening").add_argument
    add("--verify", action="store_true", help="say again what comes out wrong, and list the doubts")
    add("--word-timestamps", action="store_true", help="list the time of each word")
    add("--listener", metavar="MODEL", help="the Whisper model that listens")
    add = parser.add_argument_group("where").add_argument
    add("--ray-address", metavar="ADDRESS", help="a Ray cluster, such as auto (this machine alone)")
    add("--gpus", type=at_least(1), metavar="N", help="how many to use (all that Ray has now)")
    add("--model", help=f"the checkpoint ({DEFAULT_CHECKPOINT})")
    add("--voices-folder", type=Path, metavar="FOLDER", help="where voices are kept")
    flags = "flags of vllm serve for each engine, as --vllm-flags='--quantization fp8'"
    add("--vllm-flags", type=shlex.split, action="extend", default=[], metavar="FLAGS", help=flags)
    add("-v", "--verbose", action="store_true", help="show Ray's and vLLM's logs")
