"""Tables of tuned plans. Each holds only for the card generation and Triton that it names."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton
from platformdirs import user_cache_path

from vllm_voxtalker.kernels.launch import architecture, sm_count

SHIPPED = Path(__file__).with_name("tuned")
SHIPPED_SMS = 132  # of the card that those were tuned on
# Raise this when a change to the kernels makes users' own tables wrong or slow.
KERNELS_VERSION = 4

# By `plans.shape_key`: plans, each after the most rows that it is for.
Table = dict[str, list[Any]]


def table_name(device: torch.device) -> str:
    major, minor, *_ = triton.__version__.split(".")
    return f"sm{architecture(device)}-triton{major}.{minor}.json"


def own_path(device: torch.device) -> Path:
    """Where `voxtalker tune` keeps the table for this model of card."""
    card = re.sub(r"\W+", "-", torch.cuda.get_device_name(device))
    return (
        user_cache_path("vllm-voxtalker") / f"plans-{KERNELS_VERSION}" / card / table_name(device)
    )


def find_table(device: torch.device) -> Path | None:
    paths = [own_path(device)] if device.type == "cuda" else []
    return next((path for path in (*paths, SHIPPED / table_name(device)) if path.exists()), None)


@cache
def table_for(device: torch.device) -> Table:
    path = find_table(device)
    try:
        table: Table = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged. Delete it, and run `voxtalker tune`.") from error
    is_for_other_card = path and path.parent == SHIPPED and sm_count(device) != SHIPPED_SMS
    return _without_many_rows(table) if is_for_other_card else table


def _without_many_rows(table: Table) -> Table:
    """Those plans cut a matmul into one or a few tiles for each SM. With an H100 PCIe's 114 SMs,
    132 tiles would take twice as long, so cuBLAS gets such matmuls."""
    return {
        key: [[rows, ["library"] if plan[0] == "many_rows" else plan] for rows, plan in choices]
        for key, choices in table.items()
    }


def write_table(table: Table, path: Path) -> None:
    """One plan a line. The file is replaced whole, as a server may be starting."""
    entries = (
        f'  "{key}": [\n' + ",\n".join(f"    {json.dumps(row)}" for row in rows) + "\n  ]"
        for key, rows in sorted(table.items())
    )
    draft = path.with_suffix(".part")
    draft.write_text("{\n" + ",\n".join(entries) + "\n}\n")
    draft.replace(path)
