"""One step of speech, through the hooks that vLLM's model runner offers.

embedder -> both LMs (run by vLLM) -> solver -> vocoder
"""

from collections.abc import Iterator
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.logger import init_logger
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.model_states.default import DefaultModelState
from vllm.v1.worker.gpu.sample.output import SamplerOutput

from vllm_voxtalker.engine.runner.adapters import Adapters
from vllm_voxtalker.engine.runner.attention import uses_own_attention
from vllm_voxtalker.engine.runner.embedder import Embedder
from vllm_voxtalker.engine.runner.graphs import Ints, new_graph_pool, upload
from vllm_voxtalker.engine.runner.requests import Requests
from vllm_voxtalker.engine.runner.solver import Solver
from vllm_voxtalker.engine.runner.table import SILENT_ROW, PatchTable
from vllm_voxtalker.engine.runner.talker import Talker
from vllm_voxtalker.engine.runner.vocoder import Vocoder
from vllm_voxtalker.engine.shared.channel import AudioRows
from vllm_voxtalker.engine.shared.clips import longest_clip_patches
from vllm_voxtalker.engine.shared.tokens import BAD_ADAPTER, LAST_PATCH, patch_ids
from vllm_voxtalker.kernels.solves import Jobs
from vllm_voxtalker.model.lora import AdapterError
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")


class SpeechState(DefaultModelState):
    supports_prompt_embeds = False

    def __init__(
        self, vllm_config: VllmConfig, model: Talker, encoder_cache: Any, device: torch.device
    ) -> None:
        super().__init__(vllm_config, model, encoder_cache, device)
        networks, slots = model.networks, self.max_num_reqs
        settings = Settings.from_additional_config(vllm_config.additional_config)
        values = networks.config.patch_values
        self.table = PatchTable(slots, self.max_model_len, values, self.dtype, device)
        self.requests = Requests(self.table, slots, settings)
        self.adapters = Adapters(networks.bank)
        self.adapts = False  # whether the LMs run the adapters' matmuls
        self._adapter_slots = np.zeros(slots, np.int64)  # of the bank, for each row of the batch
        self._embedder = Embedder(networks, self.table, slots, self.max_num_tokens)
        self._solver = Solver(networks, self.table, slots, settings)
        self._vocoder = Vocoder(networks, self.table, slots)
        self._ones = torch.ones(slots, dtype=torch.int32, device=device)
        self._zeros = torch.zeros_like(self._ones)
        # vLLM's warm-up requests ask for prompt logprobs, which index by whatever ids they find.
        self._patch_ids: Iterator[int] = repeat(0)
        self._is_serving = False

    def begin_serving(self) -> None:
        self._patch_ids = patch_ids()
        self._is_serving, self.adapts = True, False

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        super().add_request(req_index, new_req_data)
        if not self._is_serving:
            new_req_data.sampling_params.ignore_eos = True
        token, adapter = next(self._patch_ids), 0
        if (lora := new_req_data.lora_request) is not None:
            try:  # `LLM.generate` may be the first to name an adapter
                self.adapters.add(lora)
                adapter = lora.lora_int_id
            except AdapterError as error:
                logger.error("Request %s can't have its LoRA. %s", new_req_data.req_id, error)
                token = BAD_ADAPTER
        self.requests.admit(req_index, new_req_data, token, adapter)
        self.adapts |= adapter > 0

    def remove_request(self, req_id: str) -> None:
        super().remove_request(req_id)
        self.requests.release(req_id)

    def prepare_inputs_embeds(
        self, scheduled_encoder_inputs: dict[str, list[int]], batch: InputBatch, req_states: Any
    ) -> None:
        self.execute_mm_encoder(scheduled_encoder_inputs)
        slots, starts = batch.idx_mapping_np, batch.num_computed_tokens_np
        for i in np.flatnonzero(batch.is_prefilling_np):
            self._read_clips(int(slots[i]), starts[i], starts[i] + batch.num_scheduled_tokens[i])
        # With no speculative decoding, the host knows every token's position.
        offsets = self.table.row(slots, starts) - batch.query_start_loc_np[: batch.num_reqs]
        rows = np.repeat(offsets, batch.num_scheduled_tokens) + np.arange(batch.num_tokens)
        self._adapter_slots = self.adapters.slots_for(self.requests.adapter[slots])
        self._embedder(rows, np.repeat(self._adapter_slots, batch.num_scheduled_tokens))

    def _read_clips(self, slot: int, start: int, stop: int) -> None:
        """Copy into the table each clip that this chunk of the prompt is the first to reach."""
        unread = self.requests.unread_clips[slot]
        while unread and (place := unread[0].mm_position).offset < stop:
            clip = unread.pop(0)
            if place.offset + place.length > start:  # else the prefix cache has all of it
                latents = self.encoder_cache.encoder_outputs[clip.identifier]
                self.table.write(slot, place.offset, latents)

    def dummy_inputs_embeds(self, num_tokens: int, input_ids: Tensor | None = None) -> None:
        return None

    def prepare_inputs(self, batch: InputBatch, req_states: Any) -> dict[str, Tensor | None]:
        return self._embedder.model_inputs(batch.num_tokens_after_padding, self.adapts)

    def prepare_dummy_inputs(self, num_reqs: int, num_tokens: int) -> dict[str, Tensor | None]:
        return self._embedder.model_inputs(num_tokens, self.adapts)

    def prepare_attn(
        self, batch: InputBatch, cudagraph_mode: CUDAGraphMode, *args: Any, **kwargs: Any
    ) -> Any:
        if cudagraph_mode == CUDAGraphMode.FULL and uses_own_attention(self.vllm_config):
            return {}  # the graph reads only buffers that vLLM has filled already
        return super().prepare_attn(batch, cudagraph_mode, *args, **kwargs)

    def custom_sampler(self, sampler: Any) -> tuple["SpeechSampler", None]:
        return SpeechSampler(self), None

    def compute_sample_logits(self, hidden_states: Tensor) -> Tensor:
        self._lm_outputs = hidden_states
        return hidden_states.new_empty(len(hidden_states), 32)  # warm-up masks these in place

    def sample(self, batch: InputBatch) -> SamplerOutput:
        positions = batch.num_computed_tokens_np + batch.num_scheduled_tokens
        speaks = positions >= batch.prefill_len_np  # a chunk in mid-prompt makes no patch
        counts, rejected = self._ones[: batch.num_reqs], self._zeros[: batch.num_reqs]
        if not speaks.all():
            counts = upload(speaks.astype(np.int32), torch.empty_like(counts))
        if speaks.any():
            rows = np.flatnonzero(speaks)
            tokens, audio = self._speak(rows, batch.idx_mapping_np[rows], positions[rows])
        else:
            tokens, audio = torch.zeros_like(counts, dtype=torch.int64), None
        return SamplerOutput(tokens[:, None], None, None, counts, rejected, audio)

    def _speak(self, batch_rows: Ints, slots: Ints, positions: Ints) -> tuple[Tensor, AudioRows]:
        """Make and decode the patch at each slot's position."""
        requests, rows = self.requests, self.table.row(slots, positions)
        if (new := requests.is_new[slots]).any():
            heard = np.minimum(positions - requests.heard_from[slots], self._vocoder.reach)
            self._vocoder.restart(slots[new], rows[new], heard[new])
        requests.is_new[slots] = False
        requests.length[slots] = positions + 1
        token = requests.token[slots]
        jobs = Jobs(
            batch_row=batch_rows,
            previous_row=np.where(self.table.is_audio[rows - 1], rows - 1, SILENT_ROW),
            target_row=rows,
            position=positions,
            noise_key=requests.noise_key[slots],
            first_step=requests.first_step[slots],
            token=token,
            token_at_stop=np.where(positions >= requests.stops_from[slots], LAST_PATCH, token),
            adapter=self._adapter_slots[batch_rows],
        )
        flow = requests.guidance[slots], requests.dit_calls[slots], requests.guided_calls[slots]
        return self._solver(self._lm_outputs, jobs, *flow), self._vocoder(slots, rows)

    def dummy_sampler_run(self, sampler: Any, hidden_states: Tensor) -> bool:
        """The worst case of all that runs outside the LMs, for vLLM's memory profiler."""
        self._clear()
        for step in (*self._embedder.steps, *self._solver.steps, *self._vocoder.steps):
            step(step.largest)
        return True

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Meet every kernel variant of the steps that run outside the LMs."""
        self._clear()
        for step in (*self._embedder.steps, *self._solver.steps, *self._vocoder.steps):
            step.warm_up()
        self.model.networks.bank.merge(1)

    @torch.inference_mode()
    def warm_up_clips(self) -> None:
        config = self.model.networks.config
        patches = longest_clip_patches(config)
        while patches:
            clip = torch.zeros(patches * config.clip_samples_per_patch, device=self.device)
            self.model.networks.vae_encoder(clip)
            patches //= 2

    def capture_inner_cudagraphs(self, *args: Any) -> None:
        stream = args[-1] or torch.cuda.Stream()
        self._clear()
        # The vocoder runs beside the others, so it has its own memory.
        for steps in ([*self._solver.steps, *self._embedder.steps], self._vocoder.steps):
            with new_graph_pool(self.vllm_config.use_cumem_cudagraph_pool) as pool:
                for step in steps:
                    step.capture(pool, stream)

    def _clear(self) -> None:
        torch.accelerator.synchronize()
        for part in (self._embedder, self._solver, self._vocoder):
            part.clear()


class SpeechSampler:
    """What vLLM's runner asks of a sampler."""

    # With no counts, vLLM never uses a patch's id as an index into the vocabulary.
    penalties_state = SimpleNamespace(output_bin_counts=None)
    compute_nans = False

    def __init__(self, state: SpeechState) -> None:
        self._state = state

    def add_request(self, req_index: int, sampling_params: Any) -> None:
        """`SpeechState.add_request` has read the parameters."""

    def apply_staged_writes(self) -> None:
        """Parameters stay on the host until the step that needs them."""

    def __call__(self, logits: Tensor, batch: InputBatch) -> SamplerOutput:
        return self._state.sample(batch)
