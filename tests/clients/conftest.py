"""These tests install large frameworks, so they run only when named, as CI does."""

from pathlib import Path

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(config):
    start = config.invocation_params.dir
    named = ((start / argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(HERE) for path in named) else True
