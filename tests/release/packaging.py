"""Builds and installs the package, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments):
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}  # the oldest with wheels of PyAV
    return subprocess.check_output([sys.executable, "-m", "uv", *arguments], text=True, env=env)


def resolve(platform, python):
    """The version of each package that an install brings, from wheels alone."""
    options = "--python-platform", platform, "--python-version", python, "--only-binary", ":all:"
    plain = "--quiet", "--no-header", "--no-annotate"
    pins = uv("pip", "compile", ROOT / "pyproject.toml", *options, *plain)
    return dict(pin.split("==") for pin in pins.split())


def install(source, folder):
    """The package alone: its dependencies are those of the running environment."""
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", folder, source)
    return folder
