"""The LoRA adapters that a worker knows, behind vLLM's flags and `LoRARequest`.

vLLM's front end names adapters, its scheduler keeps a batch within --max-loras of them, and its
prefix cache keys on their name and path. Its LoRA layers map adapters by LM token, which doesn't
fit the DiT, so the runner is told that there is no LoRA and the matmuls are ours.
"""

from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from vllm.config import LoRAConfig, VllmConfig
from vllm.lora.request import LoRARequest

from vllm_voxtalker.engine.runner.graphs import Ints
from vllm_voxtalker.model.adapter_bank import TARGETS, AdapterBank, LaidOut
from vllm_voxtalker.model.lora import REFUSAL, TRAINERS_RANK, Adapter, AdapterError, read_adapter

# vLLM's names for the matrices that it fuses.
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def settle_lora_flags(config: VllmConfig) -> None:
    if (given := config.lora_config) is None:
        return
    if given.max_lora_rank == LoRAConfig.max_lora_rank:  # vLLM doesn't say whether it was given
        given.max_lora_rank = max(given.max_lora_rank, TRAINERS_RANK)
    supported = LoRAConfig(
        max_loras=given.max_loras,
        max_lora_rank=given.max_lora_rank,
        target_modules=given.target_modules,
        lora_dtype="auto" if given.lora_dtype == "auto" else config.model_config.dtype,
    )
    for field in fields(LoRAConfig):
        if getattr(given, field.name) != getattr(supported, field.name):
            raise ValueError(
                f"VoxCPM2 can't run with the LoRA option {field.name}. It takes --max-loras, "
                "--max-lora-rank and --lora-target-modules."
            )
    if unknown := [name for name in _targets(given) if name not in TARGETS]:
        raise ValueError(f"--lora-target-modules takes {', '.join(TARGETS)}, not {unknown[0]}.")


def _targets(config: LoRAConfig) -> list[str]:
    return [part for name in config.target_modules or TARGETS for part in FUSED.get(name, (name,))]


def new_bank(config: VllmConfig, device: torch.device) -> AdapterBank:
    if (lora := config.lora_config) is None:
        return AdapterBank()
    dtype = config.model_config.dtype
    return AdapterBank(lora.max_loras, lora.max_lora_rank, _targets(lora), dtype, device)


def fetch_adapter(place: str) -> Adapter:
    """From a local folder or a Hub repository."""
    from vllm.lora.utils import get_adapter_absolute_path  # slow, and only workers need it

    try:
        folder = get_adapter_absolute_path(place)
    except Exception as error:  # each hub's client has errors of its own families
        raise AdapterError(f"{place} is no folder, and the hub did not give it: {error}") from error
    return read_adapter(Path(folder))


class Adapters:
    """All stay in host memory, by vLLM's id, and the bank holds those used last.

    While the engine runs, an id always means the same name and path, and those the same weights:
    otherwise a request would meet a cache that other weights had filled.
    """

    def __init__(self, bank: AdapterBank) -> None:
        self._bank = bank
        self._sources: dict[int, tuple[str, str]] = {}
        self._weights: dict[tuple[str, str], LaidOut] = {}
        self._slots: dict[int, int] = {}  # the one used longest ago comes first

    @property
    def ids(self) -> set[int]:
        return set(self._sources)

    def add(self, request: LoRARequest) -> None:
        try:
            self._add(request)
        except AdapterError as error:
            raise AdapterError(f"{REFUSAL} as {request.lora_name!r}. {error}") from error

    def _add(self, request: LoRARequest) -> None:
        if not self._bank.slots:
            raise AdapterError("To choose a LoRA for each request, pass --enable-lora.")
        number, source = request.lora_int_id, (request.lora_name, request.lora_path)
        if self._sources.get(number, source) != source:
            raise AdapterError(
                f"The LoRA {request.lora_name} can't replace another: give it a new name and id."
            )
        if number in self._sources and not request.load_inplace:
            return
        weights = self._bank.lay_out(fetch_adapter(request.lora_path))
        if not _is_same(self._weights.setdefault(source, weights), weights):
            raise AdapterError(
                f"The LoRA in {request.lora_path} has changed since it was loaded as "
                f"{request.lora_name}: give it a new name or path."
            )
        self._sources[number] = source
        if len(self._slots) < self._bank.slots:  # spares its first request the copy
            self.slots_for(np.array([number]))

    def slots_for(self, ids: Ints) -> Ints:
        """Bring one batch's adapters into the bank. The id 0, for none, has the slot 0."""
        wanted = set(ids[ids > 0].tolist())
        for number in wanted & self._slots.keys():
            self._slots[number] = self._slots.pop(number)
        for number in sorted(wanted - self._slots.keys()):
            is_full = len(self._slots) == self._bank.slots
            slot = self._slots.pop(next(iter(self._slots))) if is_full else len(self._slots) + 1
            self._bank.write(slot, self._weights[self._sources[number]])
            self._slots[number] = slot
        slots = np.zeros_like(ids)
        for number in wanted:
            slots[ids == number] = self._slots[number]
        return slots


def _is_same(first: LaidOut, second: LaidOut) -> bool:
    return all(all(map(torch.equal, *pair)) for pair in zip(first, second, strict=True))
