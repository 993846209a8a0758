"""vLLM's worker, telling the model's state which requests have ended, and warming it up."""

from typing import Any

from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu_worker import Worker

from vllm_voxtalker.engine.runner.state import SpeechState
from vllm_voxtalker.kernels.plans import ROW_CLASSES
from vllm_voxtalker.kernels.tables import find_table
from vllm_voxtalker.model.lora import AdapterError

logger = init_logger("vllm.voxtalker")


class SpeechWorker(Worker):
    @property
    def speech_state(self) -> SpeechState:
        return self.model_runner.model_state

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        runner = self.model_runner
        runner.lora_config, runner.lora_capture_cases = None, [0]  # see `adapters`
        super().load_model(*args, **kwargs)
        if self.device.type != "cuda":
            return
        if table := find_table(self.device):
            logger.info("The kernels' plans are from %s.", table)
        else:
            logger.warning(
                "No kernel plans are tuned for this GPU and Triton, so matrix products run on "
                "cuBLAS, which is slower at few streams. Run `voxtalker tune` once to make some."
            )

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        self.model_runner._init_kv_zero_meta()  # our scheduler has new blocks zeroed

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

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        for request_id in scheduler_output.finished_req_ids:
            self.speech_state.requests.forget(request_id)
        return super().execute_model(scheduler_output)

    def compile_or_warm_up_model(self) -> Any:
        if self.device.type == "cuda":
            self._compile_kernels()
        times = super().compile_or_warm_up_model()
        self.speech_state.begin_serving()
        return times

    def _compile_kernels(self) -> None:
        """Graphs or not, no request waits for a kernel to be compiled."""
        runner = self.model_runner
        self.speech_state.warm_up()
        for tokens in {min(rows, runner.max_num_tokens) for rows in ROW_CLASSES}:
            runner._dummy_run(tokens, skip_attn=True, is_profile=True)
        if runner.extensible_kv_cache is not None:
            # The cache takes what warm-up leaves free, and vLLM's own encodes no clip.
            runner.extensible_kv_cache.record_transient_peak()

    def count_live_requests(self) -> int:
        """For `collective_rpc`: how many requests this worker holds state for."""
        return len(self.speech_state.requests)
