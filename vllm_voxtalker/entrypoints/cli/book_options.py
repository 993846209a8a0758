"""The arguments of `voxtalker book`."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from functools import partial
from pathlib import Path

from vllm_voxtalker.audio.formats import MP4_FORMATS
from vllm_voxtalker.bench.options import add_encoding_option, at_least
from vllm_voxtalker.entrypoints.cli.options import (
    add_listening,
    add_output,
    add_place,
    add_reading,
    add_voice,
    between,
)
from vllm_voxtalker.model.limits import DEFAULT_FLOW_STEPS

# One fast card is full at about 128, and a passage also spends time on its way there and back.
_CONCURRENCY = 192


def add_book_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "EPUB, HTML, Markdown, text, SRT, VTT or ASS, or - for standard input"
    add("files", type=Path, nargs="+", metavar="FILE", help=kinds)
    add("--lines", action="store_true", help="each line is a text of its own")
    add_encoding_option(parser)
    numbers = partial(add, type=_numbers, nargs="+", action="extend", default=[], metavar="N")
    numbers("--chapters", help="read only these, as in 2-5,8; --dry-run lists them")
    add(
        "--pause",
        type=between(0, 60, float),
        default=0.3,
        help="seconds between paragraphs (%(default)s)",
    )
    add(
        "-j",
        "--concurrency",
        type=at_least(1),
        default=_CONCURRENCY,
        help="passages at once (%(default)s)",
    )
    numbers("--redo", help="say these passages of the index again with another seed, as in 3,10-12")
    add_output(parser, "one audio file, or a folder/ for a file for each text", *MP4_FORMATS)
    add = parser.add_argument_group("finishing").add_argument
    add("--loudness", type=between(-50, -5, float), metavar="LUFS", help="level to, say, -19")
    add("--title", help="of an m4b or m4a, by default the book's own")
    add("--author", help="likewise")
    add("--cover", type=Path, metavar="FILE", help="likewise")
    add_voice(parser)
    parser.set_defaults(inference_timesteps=DEFAULT_FLOW_STEPS)  # parts are named after it
    add_reading(parser)
    add_listening(parser)
    add_place(parser)


def _numbers(text: str) -> list[range]:
    ranges = []
    for each in text.split(","):
        found = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", each)
        if not found or not 0 < int(found[1]) <= int(found[2] or found[1]):
            raise ArgumentTypeError(f"{text!r} is not like 7 or 3,10-12: they count from 1")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranges
