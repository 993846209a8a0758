"""How a command ends, and how it tells the user."""

import sys
from collections.abc import Sequence
from enum import IntEnum

from vllm_voxtalker.text.printable import printable


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    # 2 is argparse's, for a command line that it can't read.
    CUT_SHORT = 3
    INTERRUPTED = 130


class CommandError(RuntimeError):
    """The command can't go on. The message says why."""


def tell(message: str) -> None:
    """One line on standard error, because standard output may be carrying audio."""
    print("voxtalker:", printable(" ".join(message.split())), file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (str(cell).ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip(), flush=True)
