"""The checks' command-line options. This file is quick to import, for the sake of --help."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.speed.kinds import CALL_KINDS, KINDS
from vllm_voxtalker.model.limits import SolverName

WHISPER = "openai/whisper-large-v3"
MIN_POOL = 4  # holds each kind of request
SCENARIOS = {
    "clients": "N clients, each asking for one utterance after another",
    "poisson": "N arrivals a second",
    "overload": "the same for a minute, counting the requests that are refused or fail",
    "burst": "N short requests a second, and 1,200 longer ones within half a second",
    "clip": "N clients, each request with the same 10 s clip inline",
    "voice": "the same, with the clip stored as a voice",
    "new-clips": "N clients, and a new 10 s clip arriving among them four times a second",
    "calls": "N callers hearing speech at once on sockets, with an LLM's text and barge-ins",
}


def at_least(low: float, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) >= low:
            raise argparse.ArgumentTypeError(f"must be at least {low}")
        return kind(text)

    return number


def scenario(text: str) -> str:
    pattern, _, rest = text.partition(":")
    number, has_kind, kind = rest.partition(":")
    if pattern not in SCENARIOS or not number.isdecimal() or int(number) < 1:
        patterns = ", ".join(f"{pattern}:N" for pattern in SCENARIOS)
        raise argparse.ArgumentTypeError(f"{text!r} is none of {patterns}, with N from 1 up")
    if has_kind and kind not in (kinds := CALL_KINDS if pattern == "calls" else KINDS):
        raise argparse.ArgumentTypeError(f"the client {kind!r} is none of {', '.join(kinds)}")
    return text


def text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no text encoding {name!r}") from None
    return name


def add_encoding_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding", type=text_encoding, help="of text that is not UTF-8 or UTF-16, such as cp1252"
    )


def add_sentence_options(parser: argparse.ArgumentParser, which: str) -> None:
    parser.add_argument(
        "--sentences",
        type=Path,
        default=sentences.BUILT_IN,
        metavar="FILE",
        help=f"{which}, one a line, in place of the built-in ones",
    )
    add_encoding_option(parser)


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--templates", type=Path, help="judge the test checkpoint by this .npz, not by Whisper")
    add("--whisper", default=WHISPER, help="the judge's model (%(default)s)")
    add("--whisper-device", default="cpu", help="such as cuda:1 (%(default)s)")
    add_sentence_options(parser, "English sentences")
    add("--pool", type=at_least(MIN_POOL), default=64, help="different requests (%(default)s)")
    add(
        "--gap-scales",
        type=at_least(0, float),
        nargs="*",
        default=[1, 0.01],
        help="run the patterns once for each of these factors on their gaps (1 0.01)",
    )
    add("--side-by-side", action="store_true", help="run the unscaled patterns at the same time")
    add("--fraction", type=at_least(0, float), default=1, help="scales the patterns' counts")
    add("--requests", type=at_least(0), default=10_000, help="in the soak (%(default)s)")
    add("--clients", type=at_least(1), default=128, help="in the soak (%(default)s)")
    add("--require-preemptions", action="store_true", help="fail if the soak preempts nothing")
    add(
        "--unruly",
        type=at_least(0, float),
        nargs="?",
        const=3,
        default=0,
        metavar="SECONDS",
        help="also time a client beside each kind of unruly one, for so long (%(const)s)",
    )
    add("--lock", type=Path, metavar="FOLDER", help="the server's voices, for --unruly to lock")
    add("--timeout", type=at_least(0, float), help="stop, report and fail after this many seconds")


def add_speed_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scenarios", type=scenario, nargs="+", metavar="SCENARIO", help="such as clients:32:mp3")
    add("--model", help="a served name or an adapter, sent with each request")
    add("--flow-steps", type=at_least(2), help="sent with each request (the server's default)")
    add(
        "--seconds",
        type=at_least(0.1, float),
        help="each scenario's window (5; 15 above 128 clients; burst 18, calls 20, overload 60)",
    )
    add(
        "--random-weights",
        action="store_true",
        help="the server has the random checkpoint: ask for exact lengths, and require them",
    )
    add_sentence_options(parser, "English or else Chinese sentences")


def add_real_weights_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a folder, or a name on the Hugging Face Hub")
    add("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="this engine's")
    add_sentence_options(parser, "English or Chinese sentences")
    add("--whisper", default=WHISPER, help="the listener's model (%(default)s)")
    add("--max-error-rate", type=float, default=0.1, help="with one client (%(default)s)")
    add = parser.add_argument_group("lossy modes, in which to run this engine").add_argument
    add("--quantization", help="as for vllm serve, such as fp8")
    add("--solver", choices=get_args(SolverName), help="the setting")
    add("--inference-timesteps", type=int, metavar="N", help="the setting")
    add("--cfg-cutoff-ratio", type=float, metavar="X", help="the setting")
