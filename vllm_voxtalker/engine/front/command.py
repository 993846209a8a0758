"""vLLM's `serve` command, run as this process, with as many API workers as the host can use.

vLLM settles that number before it calls any hook of a plugin's, so `vllm serve` can't choose it.
"""

import multiprocessing
import os
import socket
import sys
import time
import traceback
from argparse import Namespace
from functools import partial
from importlib.metadata import entry_points
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

import psutil
from vllm import envs
from vllm.entrypoints.cli import serve as vllm_serve
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.common.startup import cli_env_setup
from vllm.entrypoints.launchers.launcher import setup_server
from vllm.logger import configure_logging_from_args, init_logger
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.utils import APIServerProcessManager, run_api_server_worker_proc

from vllm_voxtalker.engine.hf_config import names_speech_model
from vllm_voxtalker.engine.plugin_names import ENDPOINT_GROUP, NAME
from vllm_voxtalker.engine.shared.lifetime import EXIT_SECONDS
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.workers.sizing import api_worker_count, usable_cores, usable_memory

logger = init_logger("vllm.voxtalker")

# Several API workers count the download of the weights against this, which a lone one does not.
_ENGINE_READY_SECONDS = 24 * 3600


def serve(flags: list[str], default_model: str) -> None:
    cli_env_setup()
    sys.argv = ["vllm", "serve", *([] if names_a_model(flags) else [default_model]), *flags]
    args = parse_command(sys.argv[1:])
    configure_logging_from_args(args)
    vllm_serve.ServeSubcommand().validate(args)
    if args.api_server_count is None:
        args.api_server_count = choose_api_workers(args)
    os.environ.setdefault("VLLM_ENGINE_READY_TIMEOUT_S", str(_ENGINE_READY_SECONDS))
    failures, report_to = multiprocessing.Pipe(duplex=False)
    vllm_serve.setup_server = _bind_alone
    vllm_serve.APIServerProcessManager = partial(_start_workers, report_to)
    try:
        vllm_serve.ServeSubcommand.cmd(args)
    except RuntimeError:  # all that vLLM knows is that a worker has exited
        if not failures.poll():
            raise
        raise SystemExit(failures.recv()) from None


def parse_command(words: list[str]) -> Namespace:
    parser = FlexibleArgumentParser(prog="vllm")
    vllm_serve.ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser.parse_args(words)


def names_a_model(flags: list[str]) -> bool:
    """It may also follow a flag, or be in a --config file."""
    if not flags or not flags[0].startswith("-"):
        return bool(flags)
    parser = make_arg_parser(FlexibleArgumentParser(prog="voxtalker serve"))
    parser.set_defaults(model=None)
    args = parser.parse_args(flags)
    return bool(args.model_tag or args.model)


def choose_api_workers(args: Namespace) -> int | None:
    """None leaves it to vLLM, which starts one for each engine."""
    if args.headless or current_platform.is_cpu():
        return None
    try:
        encoders = Settings.from_additional_config(args.additional_config).encoder_processes
    except ValueError:  # the start reports it
        return None
    cores, memory = usable_cores(), usable_memory(psutil.virtual_memory().available)
    count = api_worker_count(cores, memory, args.data_parallel_size, encoders)
    model = args.hf_config_path or args.model_tag or args.model
    if count <= args.data_parallel_size or not names_speech_model(model, args):
        return None
    if causes := [name for name, is_used in _needs_one_worker(args).items() if is_used]:
        logger.info(
            "This host could run %d API workers, which carry more streams, but not with %s.",
            *(count, " or ".join(causes)),
        )
        return None
    logger.info(
        "Starting %d API workers, for %d cores and %.0f GiB of memory. --api-server-count sets "
        "another number.",
        *(count, cores, memory / 2**30),
    )
    return count


def _needs_one_worker(args: Namespace) -> dict[str, Any]:
    """What vLLM refuses with several workers, or what each would then count or hold for itself."""
    routes = {entry.name for entry in entry_points(group=ENDPOINT_GROUP)} - {NAME}
    return {
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": envs.VLLM_ALLOW_RUNTIME_LORA_UPDATING,
        "VLLM_KEEP_ALIVE_ON_ENGINE_DEATH": envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH,
        "VLLM_SERVER_DEV_MODE": envs.VLLM_SERVER_DEV_MODE,  # /pause and /abort_requests
        "--seed": args.seed,
        "--max-num-queued-tokens": args.max_num_queued_tokens,
        "--enable-fault-tolerance": args.enable_fault_tolerance,
        "--enable-logging-iteration-details": args.enable_logging_iteration_details,
        "--profiler-config": args.profiler_config.profiler,
        "--middleware": args.middleware,
        "another plugin's routes": routes.intersection(envs.VLLM_PLUGINS or ()),
        # Other servers then share the host.
        "external or hybrid load balancing": (
            args.data_parallel_external_lb
            or args.data_parallel_hybrid_lb
            or args.data_parallel_multi_port_external_lb
            or args.data_parallel_rank is not None
            or args.data_parallel_start_rank is not None
        ),
    }


def _bind_alone(args: Namespace, *, reuse_port: bool) -> Any:
    """The workers share one socket. With SO_REUSEPORT, a second server on the same port would
    start with no error, and take half of the connections."""
    return setup_server(args, reuse_port=False)


def _start_workers(report_to: Connection, *, sock: socket.socket, **arguments: Any) -> Any:
    # While this process held the socket, it would queue connections after the last worker's end.
    with sock:
        run = partial(_run_worker, report_to)
        return APIServerProcessManager(sock=sock, target_server_fn=run, **arguments)


def _run_worker(report_to: Connection, *arguments: Any) -> None:
    """Workers fail for the same cause, so their parent shows it once, and last."""
    Thread(target=_end_after_parent, daemon=True).start()
    try:
        run_api_server_worker_proc(*arguments)
    except Exception:
        report_to.send(traceback.format_exc().rstrip())
        sys.exit(1)


def _end_after_parent() -> None:
    """A worker that serves sees its clients out. One that still waits for an engine would not."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    time.sleep(EXIT_SECONDS)
    os._exit(1)
