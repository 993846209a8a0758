"""Importing this replaces the CPU worker's steps with waits. Its patches are a hum."""

import time
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes

from benchmarks.random_checkpoint import STOP_MARK
from vllm_voxtalker.engine.core import scheduler
from vllm_voxtalker.engine.cpu.worker import CpuSpeechWorker
from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.shared.channel import AudioRows, RecordBuffer
from vllm_voxtalker.engine.shared.tokens import LAST_PATCH, patch_ids

# The seconds of a step of so many rows, and of a prompt's token, fitted to docs/performance.md.
ROWS, SECONDS = (1, 32, 128, 512), (0.0031, 0.0091, 0.0222, 0.0936)
TOKEN_SECONDS = 7e-6
LAUNCH_SECONDS = 0.002  # a guess at the host's share


@dataclass
class _Request:
    token: int
    computed: int
    prompt: int
    stops_at: float


@dataclass
class _Step(AsyncModelRunnerOutput):
    output: ModelRunnerOutput
    ends: float

    def get_output(self) -> ModelRunnerOutput:
        time.sleep(max(0, self.ends - time.monotonic()))
        return self.output

    def get_kv_connector_output(self) -> None:
        return None


class Card:
    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}
        self._ids = patch_ids()
        self._free_at = 0.0

    def warm_up(self, worker: Any) -> CompilationTimes:
        config = vox_config(worker.model_config)
        self._buffer = RecordBuffer(config, ROWS[-1], worker.device)
        hum = 0.1 * torch.sin(torch.arange(config.samples_per_patch) * torch.pi / 120)
        self._buffer.write_samples(hum.expand(ROWS[-1], -1))
        return CompilationTimes(0, 0)

    def execute(self, step: Any) -> ModelRunnerOutput | None:
        for id_ in step.finished_req_ids:
            self._requests.pop(id_, None)
        for new in step.scheduled_new_reqs:
            ids = new.prefill_token_ids
            text = len(ids) - sum(clip.mm_position.length + 2 for clip in new.mm_features)
            stops_at = len(ids) + text if STOP_MARK in ids else np.inf
            request = _Request(next(self._ids), new.num_computed_tokens, len(ids), stops_at)
            self._requests[new.req_id] = request
        self._counts: dict[str, int] = step.num_scheduled_tokens
        return None if self._counts else EMPTY_MODEL_RUNNER_OUTPUT

    def sample(self, grammar: None) -> _Step:
        tokens = []
        for id_, count in self._counts.items():
            request = self._requests[id_]
            request.computed += count
            token = LAST_PATCH if request.computed >= request.stops_at else request.token
            tokens.append([token] if request.computed >= request.prompt else [])
        rows, prompts = len(tokens), sum(self._counts.values()) - len(tokens)
        masks = AudioRows(self._buffer.records).tolists(np.array(list(map(len, tokens))))
        time.sleep(LAUNCH_SECONDS)
        seconds = np.interp(rows, ROWS, SECONDS) + TOKEN_SECONDS * prompts
        self._free_at = max(self._free_at, time.monotonic()) + seconds
        output = ModelRunnerOutput(list(self._counts), tokens, sampling_masks=masks)
        return _Step(output, self._free_at)


_card = Card()
mock.patch.multiple(
    CpuSpeechWorker,
    compile_or_warm_up_model=lambda worker: _card.warm_up(worker),
    execute_model=_card.execute,
    sample_tokens=_card.sample,
).start()
mock.patch.object(scheduler, "current_platform", is_cpu=lambda: False).start()  # so it paces


class Timed:
    pass
