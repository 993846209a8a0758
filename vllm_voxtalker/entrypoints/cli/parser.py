"""Every command's arguments. Each names, as `run`, the function that carries it out."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from vllm_voxtalker.bench import options as checks
from vllm_voxtalker.bench.options import add_encoding_option
from vllm_voxtalker.entrypoints.cli.book_options import add_book_options
from vllm_voxtalker.entrypoints.cli.dataset_options import add_dataset_options
from vllm_voxtalker.entrypoints.cli.options import (
    DEFAULT_CHECKPOINT,
    add_api_key,
    add_listening,
    add_output,
    add_place,
    add_reading,
    add_voice,
    server_url,
)

# How Python holds the bytes of an argument that it could not decode.
_UNDECODED = re.compile("[\udc80-\udcff]")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


AddParser = Callable[..., Parser]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(prog="voxtalker", description="Speech from VoxCPM2, with or without a server.")
    parser.add_argument("--version", action="version", version=version("vllm-voxtalker"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    speaking = _add_serve, _add_say, _add_book, _add_dataset
    for add in (*speaking, _add_voices, _add_tenants, _add_usage, _add_tune, _add_checks):
        add(commands.add_parser)
    parser.set_defaults(url=None, voices_folder=None, vllm_flags=[])
    parser.set_defaults(listener=None, verify=False, word_timestamps=False, subtitles=None)
    parser.set_defaults(dry_run=False)
    args = parser.parse_args(argv)
    if args.command in ("say", "book") and not (args.output or args.dry_run):
        commands.choices[args.command].error("give -o/--output, or --dry-run")
    if args.url and (args.voices_folder or args.vllm_flags):
        parser.error("--voices-folder and --vllm-flags can't change the server at --url")
    if args.url and args.listener:
        parser.error("--listener can't change the server at --url, which uses its own")
    if args.word_timestamps and not args.subtitles and args.command != "dataset":
        parser.error("--word-timestamps needs --subtitles")
    for name, value in vars(args).items():
        if (
            isinstance(value, str)
            and name not in ("output", "subtitles")
            and _UNDECODED.search(value)
        ):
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


def _add_serve(add_parser: AddParser) -> None:
    parser = _command(
        # With no prefix for flags of its own, the parser passes every argument on.
        partial(add_parser, prefix_chars="\0", add_help=False, usage="%(prog)s [MODEL] [FLAG ...]"),
        "serve",
        "entrypoints.cli.serve:run",
        "serve speech over HTTP and WebSockets",
        f"This is `vllm serve` with our routes. MODEL defaults to {DEFAULT_CHECKPOINT}.\n\n"
        "example: voxtalker serve --host 127.0.0.1 --port 8000",
    )
    parser.add_argument("flags", nargs="*", metavar="FLAG", help="vLLM's; --help=all lists them")
    parser.set_defaults(print_help=parser.print_help)


def _add_say(add_parser: AddParser) -> None:
    parser = _command(
        add_parser,
        "say",
        "client.say:run",
        "say a text, a file or standard input",
        'example: voxtalker say "Hello world." --voice nova -o hello.mp3',
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("text", nargs="?", help="what to say; with none, or -, standard input is read")
    source("-f", "--file", type=Path, help="a text file to say")
    add_encoding_option(parser)
    add_output(parser, "an audio file, or - for standard output")
    add_voice(parser)
    add_reading(parser)
    add_listening(parser)
    add_place(parser)


def _add_book(add_parser: AddParser) -> None:
    parser = _command(
        add_parser,
        "book",
        "book.command:run",
        "make an audiobook of an EPUB, Markdown or text, or say many lines or subtitles",
        "Run the same command again to resume. It says only what is missing or has changed.\n\n"
        "examples: voxtalker book novel.epub -o novel.m4b --loudness -19\n"
        "          voxtalker book novel.epub --dry-run > script.md\n"
        "          voxtalker book film.srt -o film.wav\n"
        "          voxtalker book chapter-*.txt -o chapters/ --format opus\n"
        "          voxtalker book prompts.txt --lines -o prompts/",
    )
    add_book_options(parser)


def _add_dataset(add_parser: AddParser) -> None:
    parser = _command(
        add_parser,
        "dataset",
        "dataset.command:run",
        "say every row of a table, on this machine's GPUs or a Ray cluster",
        "A row's own columns win over the flags. Run the same command again to resume.\n\n"
        "examples: voxtalker dataset rows.jsonl -o out/\n"
        "          voxtalker dataset rows.parquet -o /shared/out --ray-address auto",
    )
    add_dataset_options(parser)


def _add_voices(add_parser: AddParser) -> None:
    voices = add_parser("voices", help="list, add, design and delete stored voices")
    command = partial(_command, voices.add_subparsers(metavar="ACTION", required=True).add_parser)

    parser = command("list", "client.voices:show", "list the stored and built-in voices")
    add_place(parser, has_engine=False)

    parser = command("add", "client.voices:add", "store a recording as a voice")
    add = parser.add_argument
    add("name", help="a voice of this name is replaced")
    add("clip", type=Path, help="up to 5 minutes of wav, flac, mp3, ogg, m4a or webm")
    add("--consent", required=True, help="your own reference to the speaker's consent")
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--description", help="a note that is shown in the list")
    as_it_is = "store the clip as it is, which may then last 60 s"
    add("--no-prepare", dest="prepare", action="store_false", help=as_it_is)
    hears = "with no --url: a Whisper model, which fills in or checks --ref-text"
    add("--listener", metavar="MODEL", help=hears)
    add("--model", metavar="LORA", help="with --url: a served LoRA that the voice speaks with")
    add_place(parser, has_engine=False)

    parser = command("design", "client.voices:design", "store a voice made from a description")
    add = parser.add_argument
    add("name", help="a voice of this name is replaced")
    add("description", help='such as "A gruff old sailor"')
    add("--ref-text", metavar="TEXT", help="what the voice's sample will say")
    add("--seed", type=int, help="picks the speaker (random)")
    add_place(parser)

    parser = command("delete", "client.voices:delete", "delete a stored voice")
    parser.add_argument("name")
    add_place(parser, has_engine=False)


def _add_tenants(add_parser: AddParser) -> None:
    tenants = add_parser("tenants", help="check the tenants file; list, restore and erase tenants")
    actions = tenants.add_subparsers(metavar="ACTION", required=True)

    def command(name: str, run: str, summary: str) -> Callable[..., object]:
        add = _command(
            actions.add_parser, name, f"entrypoints.cli.tenants:{run}", summary
        ).add_argument
        add("file", type=Path, help="the server's tenants_file")
        add("--voices-folder", type=Path, metavar="FOLDER", help="the server's voices_folder")
        return add

    command("check", "check", "say whether a server could use the file")
    command("list", "show", "list the tenants and their voices, removed ones too")

    add = command("restore", "restore", "give a removed tenant's voices to one that is listed")
    add("name", help="the tenant that gets them")
    whose = "whose they are, as `list` shows it (the removed tenant of the same name)"
    add("--from", dest="source", metavar="TENANT", help=whose)

    add = command("erase", "erase", "delete all that is stored of one tenant")
    add("name", help="as `list` shows it")
    add("--yes", action="store_true", help="don't ask first")


def _add_usage(add_parser: AddParser) -> None:
    summary = "sum a month of a server's usage by tenant"
    example = "example: voxtalker usage /data/usage --month 2027-01 --csv > 2027-01.csv"
    add = _command(add_parser, "usage", "entrypoints.cli.usage:run", summary, example).add_argument
    add("folder", type=Path, nargs="?", default=Path(), help="the server's usage_folder (this one)")
    add("--month", metavar="YYYY-MM", help="in UTC (the present month)")
    add("--csv", action="store_true", help="write CSV, not a table")


def _add_tune(add_parser: AddParser) -> None:
    summary = "find the fastest kernel plans for this GPU, and keep them"
    notes = "The card should be idle. CUDA_VISIBLE_DEVICES picks it."
    parser = _command(add_parser, "tune", "entrypoints.cli.tune:run", summary, notes)
    parser.add_argument("--fp8", action="store_true", help="also tune for --quantization fp8")


def _add_checks(add_parser: AddParser) -> None:
    scenarios = "".join(f"\n  {f'{kind}:N':13}{does}" for kind, does in checks.SCENARIOS.items())
    kinds = "".join(f"\n  {name:13}{kind.asks_for}" for name, kind in checks.KINDS.items())
    bench = _command(
        add_parser,
        "bench",
        "bench.speed.command:report",
        "measure a server's throughput and time to first audio",
        f"scenarios:{scenarios}\n\nAdd :KIND for what the clients ask for (raw):{kinds}",
    )
    load = _command(
        add_parser,
        "load",
        "bench.load.command:run",
        "check that load does not change a server's speech",
        "Each request of a pool is made alone, then in four patterns of arrival, then in a soak\n"
        "in which a tenth of the clients hang up. No request may fail, and clips must be right\n"
        "as often as alone. Nothing else should be using the server.",
    )
    for parser in (bench, load):
        parser.add_argument("url", type=server_url, help="such as http://localhost:8000")
        add_api_key(parser.add_argument)
    checks.add_speed_options(bench)
    checks.add_plan_options(load)
    summary = "check a checkpoint against OpenBMB's package, Whisper and UTMOS"
    real_weights = _command(add_parser, "real-weights", "bench.weights.command:run", summary)
    checks.add_real_weights_options(real_weights)
