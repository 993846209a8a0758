"""vLLM's `serve` command, run as this process."""

import sys

from vllm.entrypoints.cli.main import main
from vllm.entrypoints.common.startup import cli_env_setup


def serve(flags: list[str], default_model: str) -> None:
    cli_env_setup()
    sys.argv = ["vllm", "serve", *([] if names_a_model(flags) else [default_model]), *flags]
    main()


def names_a_model(flags: list[str]) -> bool:
    """It may also follow a flag, or be in a --config file."""
    if not flags or not flags[0].startswith("-"):
        return bool(flags)
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser(prog="voxtalker serve"))
    parser.set_defaults(model=None)
    args = parser.parse_args(flags)
    return bool(args.model_tag or args.model)
