"""What `vllm serve` runs, inside this process and with no socket."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.common.startup import cli_env_setup
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.api_server.entry import build_async_engine_client
from vllm.entrypoints.launchers.app import build_app
from vllm.utils.argparse_utils import FlexibleArgumentParser

from vllm_voxtalker.engine.hf_config import is_speech_model
from vllm_voxtalker.errors import InvalidRequestError


def parse_flags(flags: list[str]) -> Namespace:
    """Reads the flags of `vllm serve`. A bad one raises `SystemExit`, as argparse does."""
    cli_env_setup()
    args = make_arg_parser(FlexibleArgumentParser(prog="vllm serve")).parse_args(flags)
    validate_parsed_serve_args(args)
    return args


@asynccontextmanager
async def open_app(args: Namespace) -> AsyncIterator[FastAPI]:
    """The server's application around a new engine. VLLM_PLUGINS must name this plugin."""
    async with build_async_engine_client(args) as client:
        if not is_speech_model(client.model_config):
            raise InvalidRequestError(f"{args.model} is not a VoxCPM2 checkpoint.")
        tasks = await client.get_supported_tasks()
        app = build_app(args, tasks, client.model_config)
        await init_app_state(client, app.state, args, tasks)
        yield app
