"""What the worker knows of each request: arrays by slot, and the patches of those without one."""

from collections.abc import Container

import numpy as np
from torch import Tensor
from vllm.logger import init_logger
from vllm.multimodal.inputs import MultiModalFeatureSpec
from vllm.v1.core.sched.output import NewRequestData

from vllm_voxtalker.engine.runner.table import PatchTable
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.tokens import FIRST_PATCH_ID
from vllm_voxtalker.model import flow
from vllm_voxtalker.model.limits import MIN_PATCHES
from vllm_voxtalker.model.prompt import LEAD_IN_PATCHES
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")

NEVER = 2**31


class Requests:
    """vLLM takes a slot away alike when a request ends, is preempted, or starts a new turn.

    So `release` keeps the patches of every request that `forget` has not been told of.
    """

    def __init__(self, table: PatchTable, slots: int, settings: Settings) -> None:
        self._table, self._settings = table, settings
        self._warn_above, self._has_warned = settings.live_state_warning or 2 * slots, False
        self._slots: dict[str, int] = {}
        self._parked: dict[str, Tensor] = {}
        self.unread_clips: dict[int, list[MultiModalFeatureSpec]] = {}

        self.token = np.zeros(slots, np.int64)
        self.adapter = np.zeros(slots, np.int64)  # vLLM's id of the LoRA, or 0
        self.noise_key = np.zeros(slots, np.int64)
        self.first_step = np.zeros(slots, np.int64)
        self.dit_calls = np.zeros(slots, np.int64)
        self.guided_calls = np.zeros(slots, np.int64)
        self.guidance = np.zeros(slots, np.float32)
        self.stops_from = np.zeros(slots, np.int64)  # the first position that may be the last
        self.heard_from = np.zeros(slots, np.int64)  # the first position that the decoder hears
        self.length = np.zeros(slots, np.int64)  # of the slot's part of the table, so far
        self.is_new = np.zeros(slots, bool)  # it has made no patch since it got its slot

    def __len__(self) -> int:
        return len(self._slots) + len(self._parked)

    def admit(self, slot: int, request: NewRequestData, token: int, adapter: int) -> None:
        params, ids = request.sampling_params, np.asarray(request.prefill_token_ids)
        is_audio = self._table.is_audio[self._table.span(slot)]
        is_audio[: len(ids)] = ids >= FIRST_PATCH_ID
        is_audio[len(ids) :] = True
        for clip in request.mm_features:
            is_audio[clip.mm_position.offset :][: clip.mm_position.length] = True
        self.unread_clips[slot] = list(request.mm_features)
        if (parked := self._parked.pop(request.req_id, None)) is not None:
            self._table.write(slot, 0, parked)
        elif (ids >= FIRST_PATCH_ID).any():
            raise RuntimeError(f"Request {request.req_id} resumed, but its patches are gone.")
        self._slots[request.req_id] = slot

        args, prompt = SpeechArgs.of(params), request.prompt_len
        steps, solver = args.flow(self._settings)
        shortest = max(MIN_PATCHES, params.min_tokens)
        self.token[slot] = token
        self.adapter[slot] = adapter
        self.noise_key[slot] = flow.stream_key(params.seed or 0)
        self.first_step[slot] = flow.first_step(steps, solver)
        self.dit_calls[slot] = flow.dit_calls(steps)
        self.guided_calls[slot] = flow.guided_calls(steps, self._settings.cfg_cutoff_ratio)
        self.guidance[slot] = args.cfg_value
        self.stops_from[slot] = NEVER if params.ignore_eos else prompt + shortest - 1
        self.heard_from[slot] = prompt - (LEAD_IN_PATCHES if is_audio[prompt - 1] else 0)
        self.length[slot] = len(ids)
        self.is_new[slot] = True
        if len(self) > self._warn_above and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "More than %d requests hold state (the live_state_warning setting): many are "
                "preempted, so the KV cache may be too small.",
                self._warn_above,
            )

    def any_adapted(self, request_ids: Container[str]) -> bool:
        """Whether one of these has a slot and a LoRA."""
        return bool(self.adapter.any()) and any(
            self.adapter[slot] for id_, slot in self._slots.items() if id_ in request_ids
        )

    def release(self, request_id: str) -> None:
        if (slot := self._slots.pop(request_id, None)) is not None:
            span = self._table.span(slot, 0, int(self.length[slot]))
            self._parked[request_id] = self._table.rows[span].clone()
            self._vacate(slot)

    def forget(self, request_id: str) -> None:
        self._parked.pop(request_id, None)
        if (slot := self._slots.pop(request_id, None)) is not None:
            self._vacate(slot)

    def _vacate(self, slot: int) -> None:
        del self.unread_clips[slot]
        self.adapter[slot] = 0
