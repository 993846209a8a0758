"""Builds and installs the package, away from the checkout."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", *arguments], check=True)


def install(source, folder):
    """The package alone: its dependencies are those of the running environment."""
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", folder, source)
    return folder
