"""vLLM's worker, telling the model's state which requests have ended, and warming it up."""

from collections.abc import Iterable
from typing import Any

from vllm.device_allocator import get_mem_allocator_instance
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.model_executor.warmup.jit_warmup import JitWarmupRegistry
from vllm.utils.mem_utils import MemorySnapshot
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu_worker import Worker

from vllm_voxtalker.engine.runner.state import SpeechState
from vllm_voxtalker.engine.shared.lifetime import leave_signals_to_the_engine
from vllm_voxtalker.kernels.compiling import compiling_instead
from vllm_voxtalker.kernels.plans import ROW_CLASSES
from vllm_voxtalker.kernels.tables import find_table
from vllm_voxtalker.model.lora import AdapterError

logger = init_logger("vllm.voxtalker")


def _choose_graphs_by_adapters(graphs: Any, state: SpeechState) -> None:
    """vLLM keeps the LMs' graphs by their count of LoRAs. Ours are for 0, and for 1 or more."""
    capture, dispatch = graphs.capture, graphs.dispatch

    def before_capture(loras: int, *sizes: int) -> None:
        state.adapts = loras > 0

    def capture_both(*args: Any, **kwargs: Any) -> None:
        capture(*args, **kwargs | {"lora_capture_hook": before_capture})

    def dispatch_by_state(*args: Any, **kwargs: Any) -> Any:
        return dispatch(*args, **kwargs | {"num_active_loras": int(state.adapts)})

    graphs.capture, graphs.dispatch = capture_both, dispatch_by_state


class SpeechWorker(Worker):
    _bytes_to_wake = 0

    @property
    def speech_state(self) -> SpeechState:
        return self.model_runner.model_state

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        leave_signals_to_the_engine()
        runner = self.model_runner
        runner.lora_capture_cases = [0, 1] if runner.lora_config else [0]
        runner.lora_config = None  # see `adapters`
        super().load_model(*args, **kwargs)
        if self.device.type != "cuda":
            return
        # All that vLLM has listed to compile so far is for its sampler, which ours replaces.
        runner.jit_warmup_registry = JitWarmupRegistry(self.vllm_config)
        if table := find_table(self.device):
            logger.info("The kernels' plans are from %s.", table)
        else:
            logger.info("The kernels' plans are chosen by rule for this GPU.")
        with compiling_instead():
            self.speech_state.warm_up()
            self._warm_up_the_rest(ROW_CLASSES)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        self.model_runner._init_kv_zero_meta()  # our scheduler has new blocks zeroed
        if len(self.model_runner.lora_capture_cases) > 1:
            _choose_graphs_by_adapters(self.model_runner.cudagraph_manager, self.speech_state)

    def add_lora(self, lora_request: LoRARequest) -> bool:
        try:
            self.speech_state.adapters.add(lora_request)
        except AdapterError:
            # All shards fail alike. vLLM stops reading replies at the first failure, and would
            # take a later shard's for the answer to its next call.
            if self.rank == self.parallel_config.world_size - 1:
                raise
            return False
        return True

    def list_loras(self) -> set[int]:
        return self.speech_state.adapters.ids

    def pin_lora(self, lora_id: int) -> bool:
        raise ValueError("To keep a LoRA on the device, raise --max-loras.")

    def remove_lora(self, lora_id: int) -> bool:
        raise ValueError("A LoRA stays loaded until the engine stops.")

    def sleep(self, level: int = 1) -> None:
        """Level 2 is level 1: the graphs hold the weights' addresses, so none can be reloaded."""
        if self.model_config.enable_sleep_mode:
            cache = self.model_runner.extensible_kv_cache  # outside the allocator
            self._bytes_to_wake = get_mem_allocator_instance().get_current_usage()
            self._bytes_to_wake += cache.physical_bytes if cache else 0
        try:
            super().sleep(1)
        except AssertionError as error:
            # Its last check fails if another process took the memory as soon as it was free.
            if "Memory usage increased" not in str(error):
                raise

    def has_memory_to_wake(self) -> bool:
        """For `collective_rpc`. On a GPU that shares the host's memory, CUDA's own figure counts
        the page cache as taken."""
        needed = self._bytes_to_wake
        return not needed or MemorySnapshot(device=self.device).free_memory >= needed

    def reload_weights(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("VoxCPM2's weights can't be reloaded. Sleep keeps them, at any level.")

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        state = self.speech_state
        for request_id in scheduler_output.finished_req_ids:
            state.requests.forget(request_id)
        # A request that sits this step out must not choose its kernels.
        state.adapts = state.requests.any_adapted(scheduler_output.num_scheduled_tokens)
        return super().execute_model(scheduler_output)

    def compile_or_warm_up_model(self) -> Any:
        if self.device.type == "cuda":
            self._load_kernels()
        times = super().compile_or_warm_up_model()
        self.speech_state.begin_serving()
        return times

    def _warm_up_the_rest(self, token_counts: Iterable[int]) -> None:
        """The clips' encoder, and the LMs with and without adapters."""
        runner, state = self.model_runner, self.speech_state
        state.warm_up_clips()
        for tokens in {min(count, runner.max_num_tokens) for count in token_counts}:
            for loras in reversed(runner.lora_capture_cases):
                state.adapts = loras > 0
                runner._dummy_run(tokens, skip_attn=True, is_profile=True)

    def _load_kernels(self) -> None:
        """No request waits for a kernel to be loaded. Capturing a graph loads those that it has."""
        runner = self.model_runner
        if runner.needs_cudagraph_capture():
            self._warm_up_the_rest([runner.max_num_tokens])
        else:
            self.speech_state.warm_up()
            self._warm_up_the_rest(ROW_CLASSES)
        if runner.extensible_kv_cache is not None:
            # The cache takes what warm-up leaves free, and vLLM's own encodes no clip.
            runner.extensible_kv_cache.record_transient_peak()

    def count_live_requests(self) -> int:
        """For `collective_rpc`: how many requests this worker holds state for."""
        return len(self.speech_state.requests)
