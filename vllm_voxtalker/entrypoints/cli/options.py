"""The groups of options that several commands have."""

import os
import shlex
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

from vllm_voxtalker.audio.formats import MAX_SPEED, MIN_SPEED, Format
from vllm_voxtalker.bench.options import at_least
from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode


def add_output(parser: ArgumentParser, what: str, *more_formats: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", help=what)
    shows = "print what would be said and what is left out, with no server or model"
    add("--dry-run", action="store_true", help=shows)
    formats = *get_args(Format), *more_formats
    add("--format", choices=formats, help="by default the extension's, or else wav")
    add("--sample-rate", type=int, metavar="HZ", help="48000, or 8000 for mulaw and alaw")
    add("--speed", type=between(MIN_SPEED, MAX_SPEED, float), default=1, help="the pitch stays")


def add_voice(parser: ArgumentParser, seed: str = "fixes the noise (random)") -> None:
    group = parser.add_argument_group("voice")
    speaker, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    speaker("--voice", metavar="NAME", help="a stored or built-in voice")
    speaker("--ref-audio", type=Path, metavar="FILE", help="a clip to clone")
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--clone-mode", choices=get_args(CloneMode), help="by default chosen to suit the clip")
    add("--instructions", metavar="TEXT", help="describes the voice or the delivery")
    add("--seed", type=int, help=seed)
    add(
        "--cfg-value",
        type=between(0, limits.MAX_GUIDANCE, float),
        default=limits.DEFAULT_GUIDANCE,
        metavar="X",
        help="guidance (%(default)g)",
    )
    add(
        "--inference-timesteps",
        type=between(limits.MIN_FLOW_STEPS, limits.MAX_FLOW_STEPS, int),
        metavar="N",
        help=f"flow steps (the server's setting; for a book, {limits.DEFAULT_FLOW_STEPS})",
    )
    add("--solver", choices=get_args(limits.SolverName), help="(the server's setting)")
    add(
        "--max-new-tokens",
        type=at_least(1),
        metavar="N",
        help="a cap on the text, or on each passage of a book, in patches of 160 ms",
    )


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--no-markup", dest="markup", action="store_false", help="read marks and tags as text")
    add("--lexicon", type=Path, metavar="FILE", help="spellings or phonemes for words")
    add("--normalize", action="store_true", help="spell out numbers, dates, money and units")


def add_listening(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("listening").add_argument
    add("--verify", action="store_true", help="say again what comes out wrong, and list the doubts")
    add(
        "--subtitles",
        nargs="?",
        const="srt",
        metavar="FILE",
        help="an .srt or .vtt to write; or just srt or vtt, for one beside the audio",
    )
    add("--word-timestamps", action="store_true", help="give each word a subtitle of its own")
    add("--listener", metavar="MODEL", help="with no --url: the Whisper model that listens")


def add_place(parser: ArgumentParser, has_engine: bool = True) -> None:
    add = parser.add_argument_group("where").add_argument
    add("--url", type=server_url, help="a server to use, such as http://localhost:8000")
    add_api_key(add)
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


def add_api_key(add: Callable[..., object]) -> None:
    add(
        "--api-key",
        type=_api_key,
        default=os.environ.get("VLLM_API_KEY"),
        metavar="KEY",
        help="the server's, by default from VLLM_API_KEY",
    )


def _api_key(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise ArgumentTypeError("must be printable ASCII")
    return text.strip()


def server_url(text: str) -> str:
    """Also takes the base URL of OpenAI's clients, which ends in /v1."""
    try:
        parts = urlsplit(text)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise ArgumentTypeError(f"{text!r} is not a URL like http://localhost:8000")
    return text.rstrip("/").removesuffix("/v1")


def between(low: float, high: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise ArgumentTypeError(f"must be from {low:g} to {high:g}")
        return kind(text)

    return number
