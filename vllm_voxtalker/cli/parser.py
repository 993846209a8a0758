"""Every command's arguments. Each names, as `run`, the function that carries it out."""

import argparse
import os
import re
import shlex
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn, get_args
from urllib.parse import urlsplit

from vllm_voxtalker.audio.formats import MAX_SPEED, MIN_SPEED, Format
from vllm_voxtalker.checks import options as checks
from vllm_voxtalker.checks.options import add_encoding_option, at_least
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode

DEFAULT_CHECKPOINT = "openbmb/VoxCPM2"

# How Python holds the bytes of an argument that it could not decode.
_UNDECODED = re.compile("[\udc80-\udcff]")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


AddParser = Callable[..., Parser]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(prog="voxtalker", description="Speech from VoxCPM2, with or without a server.")
    parser.add_argument("--version", action="version", version=version("vllm-voxtalker"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for add in (_add_say, _add_book, _add_voices, _add_tune, _add_checks):
        add(commands.add_parser)
    parser.set_defaults(url=None, voices_folder=None, vllm_flags=[])
    args = parser.parse_args(argv)
    if args.url and (args.voices_folder or args.vllm_flags):
        parser.error("--voices-folder and --vllm-flags can't change the server at --url")
    for name, value in vars(args).items():
        if isinstance(value, str) and name != "output" and _UNDECODED.search(value):
            parser.error(f"the {name.replace('_', ' ')} is not UTF-8")
    return args


def _command(add_parser: AddParser, name: str, run: str, summary: str, notes: str = "") -> Parser:
    parser = add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.\n\n{notes}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=f"vllm_voxtalker.{run}")
    return parser


def _add_say(add_parser: AddParser) -> None:
    parser = _command(
        add_parser,
        "say",
        "cli.say:run",
        "say a text, a file or standard input",
        'example: voxtalker say "Hello world." --voice nova -o hello.mp3',
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("text", nargs="?", help="what to say; with none, or -, standard input is read")
    source("-f", "--file", type=Path, help="a text file to say")
    add_encoding_option(parser)
    _add_output(parser, "an audio file, or - for standard output")
    _add_voice(parser)
    _add_place(parser)


def _add_book(add_parser: AddParser) -> None:
    parser = _command(
        add_parser,
        "book",
        "cli.book.command:run",
        "say long texts or many lines in one voice, and resume after an interruption",
        "Run the same command again to resume. It says only what is missing or has changed.\n\n"
        "examples: voxtalker book novel.txt -o novel.mp3\n"
        "          voxtalker book chapter-*.txt -o chapters/ --format opus\n"
        "          voxtalker book prompts.txt --lines -o prompts/",
    )
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="FILE", help="text, or - for standard input")
    add("--lines", action="store_true", help="each line is a text of its own")
    add_encoding_option(parser)
    add(
        "--pause",
        type=_between(0, 60, float),
        default=0.3,
        help="seconds between passages (%(default)s)",
    )
    add("-j", "--concurrency", type=at_least(1), default=32, help="passages at once (%(default)s)")
    _add_output(parser, "one audio file, or a folder/ for a file for each text")
    _add_voice(parser)
    _add_place(parser)


def _add_voices(add_parser: AddParser) -> None:
    voices = add_parser("voices", help="list, add, design and delete stored voices")
    command = partial(_command, voices.add_subparsers(metavar="ACTION", required=True).add_parser)

    parser = command("list", "cli.voices:show", "list the stored and built-in voices")
    _add_place(parser, has_engine=False)

    parser = command("add", "cli.voices:add", "store a recording as a voice")
    add = parser.add_argument
    add("name", help="a voice of this name is replaced")
    add("clip", type=Path, help="0.4 to 60 s of wav, flac, mp3, ogg, m4a or webm")
    add("--consent", required=True, help="your own reference to the speaker's consent")
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--description", help="a note that is shown in the list")
    _add_place(parser, has_engine=False)

    parser = command("design", "cli.voices:design", "store a voice made from a description")
    add = parser.add_argument
    add("name", help="a voice of this name is replaced")
    add("description", help='such as "A gruff old sailor"')
    add("--ref-text", metavar="TEXT", help="what the voice's sample will say")
    add("--seed", type=int, help="picks the speaker (random)")
    _add_place(parser)

    parser = command("delete", "cli.voices:delete", "delete a stored voice")
    parser.add_argument("name")
    _add_place(parser, has_engine=False)


def _add_tune(add_parser: AddParser) -> None:
    summary = "find the fastest kernel plans for this GPU, and keep them"
    notes = "The card should be idle. CUDA_VISIBLE_DEVICES picks it."
    parser = _command(add_parser, "tune", "cli.tune:run", summary, notes)
    parser.add_argument("--fp8", action="store_true", help="also tune for --quantization fp8")


def _add_checks(add_parser: AddParser) -> None:
    scenarios = "".join(f"\n  {f'{kind}:N':13}{does}" for kind, does in checks.SCENARIOS.items())
    kinds = "".join(f"\n  {name:13}{kind.asks_for}" for name, kind in checks.KINDS.items())
    bench = _command(
        add_parser,
        "bench",
        "checks.bench.command:report",
        "measure a server's throughput and time to first audio",
        f"scenarios:{scenarios}\n\nAdd :KIND for what the clients ask for (raw):{kinds}",
    )
    load = _command(
        add_parser,
        "load",
        "checks.load.command:run",
        "check that load does not change a server's speech",
        "Each request of a pool is made alone, then in four patterns of arrival, then in a soak\n"
        "in which a tenth of the clients hang up. No request may fail, and clips must be right\n"
        "as often as alone. Nothing else should be using the server.",
    )
    for parser in (bench, load):
        parser.add_argument("url", type=_server_url, help="such as http://localhost:8000")
        _add_api_key(parser.add_argument)
    checks.add_speed_options(bench)
    checks.add_plan_options(load)
    summary = "check a checkpoint against the makers' package, Whisper and UTMOS"
    real_weights = _command(add_parser, "real-weights", "checks.weights.command:run", summary)
    checks.add_real_weights_options(real_weights)


def _add_output(parser: Parser, what: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, help=what)
    add("--format", choices=get_args(Format), help="by default the extension's, or else wav")
    add("--sample-rate", type=int, metavar="HZ", help="48000, or 8000 for mulaw and alaw")
    add("--speed", type=_between(MIN_SPEED, MAX_SPEED, float), default=1, help="the pitch stays")


def _add_voice(parser: Parser) -> None:
    group = parser.add_argument_group("voice")
    speaker, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    speaker("--voice", metavar="NAME", help="a stored or built-in voice")
    speaker("--ref-audio", type=Path, metavar="FILE", help="a clip to clone")
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--clone-mode", choices=get_args(CloneMode), help="by default chosen to suit the clip")
    add("--instructions", metavar="TEXT", help="describes the voice or the delivery")
    add("--seed", type=int, help="fixes the noise (random)")
    add(
        "--cfg-value",
        type=_between(0, limits.MAX_GUIDANCE, float),
        default=limits.DEFAULT_GUIDANCE,
        metavar="X",
        help="guidance (%(default)g)",
    )
    add(
        "--inference-timesteps",
        type=_between(limits.MIN_FLOW_STEPS, limits.MAX_FLOW_STEPS, int),
        default=limits.DEFAULT_FLOW_STEPS,
        metavar="N",
        help="flow steps (%(default)s)",
    )
    add(
        "--max-new-tokens",
        type=at_least(1),
        metavar="N",
        help="a cap on the text, or on each passage of a book, in patches of 160 ms",
    )


def _add_place(parser: Parser, has_engine: bool = True) -> None:
    add = parser.add_argument_group("where").add_argument
    add("--url", type=_server_url, help="a server to use, such as http://localhost:8000")
    _add_api_key(add)
    add("--voices-folder", type=Path, metavar="FOLDER", help="with no --url: where voices are kept")
    if not has_engine:
        parser.set_defaults(model=None)
        return
    add(
        "--model",
        help=f"the checkpoint to run here ({DEFAULT_CHECKPOINT}); with --url, a served name",
    )
    add(
        "--vllm-flags",
        type=shlex.split,
        action="extend",
        default=[],
        metavar="FLAGS",
        help="with no --url: flags of vllm serve, as --vllm-flags='--quantization fp8'",
    )
    add("-v", "--verbose", action="store_true", help="with no --url: show vLLM's log")


def _add_api_key(add: Callable[..., object]) -> None:
    add(
        "--api-key",
        type=_api_key,
        default=os.environ.get("VLLM_API_KEY"),
        metavar="KEY",
        help="the server's, by default from VLLM_API_KEY",
    )


def _api_key(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise argparse.ArgumentTypeError("must be printable ASCII")
    return text.strip()


def _server_url(text: str) -> str:
    """Also takes the base URL of OpenAI's clients, which ends in /v1."""
    try:
        parts = urlsplit(text)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise argparse.ArgumentTypeError(f"{text!r} is not a URL like http://localhost:8000")
    return text.rstrip("/").removesuffix("/v1")


def _between(low: float, high: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:g} to {high:g}")
        return kind(text)

    return number
