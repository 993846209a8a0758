"""The `idle_sleep_seconds` setting: an idle engine frees its GPU memory until the next request.

The engine core decides, as it alone sees the requests of all API workers. Their sockets and health
checks are no work of its, so they don't keep it awake.
"""

import multiprocessing
import queue
import time
from typing import Any

from vllm.logger import init_logger
from vllm.v1.engine import (
    EngineCoreOutput,
    EngineCoreOutputs,
    EngineCoreRequestType,
    EngineHealthState,
    FinishReason,
    UtilityOutput,
)
from vllm.v1.engine.core import EngineCoreProc

from vllm_voxtalker.engine.shared.lifetime import ENGINE
from vllm_voxtalker.engine.shared.scheduling import NO_CAPACITY

logger = init_logger("vllm.voxtalker")

Input = tuple[EngineCoreRequestType, Any]

# vLLM's calls that only ask after the engine. Any other may touch the GPU's memory.
_QUESTIONS = ("check_health_generate", "is_sleeping", "is_scheduler_paused")
_MEMORY_TAKEN = "The engine can't wake: another process has taken the GPU memory that it freed."


def sleep_when_idle(seconds: float) -> None:
    """For the engine core, while it is being built."""
    if not multiprocessing.current_process().name.startswith(ENGINE):
        raise ValueError(
            "idle_sleep_seconds needs the engine in a process of its own: unset "
            "VLLM_ENABLE_V1_MULTIPROCESSING, or call LLM.sleep yourself."
        )
    run = EngineCoreProc.run_busy_loop

    def run_and_sleep(core: EngineCoreProc) -> None:
        sleeper = IdleSleeper(core, seconds)
        core.input_queue.get, core.check_health_generate = sleeper.next_input, sleeper.health
        run(core)

    EngineCoreProc.run_busy_loop = run_and_sleep


class IdleSleeper:
    """The core waits for its next input only when it has no work."""

    def __init__(self, core: EngineCoreProc, seconds: float) -> None:
        self._core, self._seconds = core, seconds
        self._get, self._health = core.input_queue.get, core.check_health_generate
        self._sleeps_at: float | None = None
        self._is_asleep = False  # by our doing: a sleep or a pause that a user asked for lasts

    def next_input(self, block: bool = True) -> Input:
        kind, request = self._wait() if block else self._get(block=False)
        is_call = kind == EngineCoreRequestType.UTILITY and request[2] not in _QUESTIONS
        if is_call or kind == EngineCoreRequestType.ADD:
            self._sleeps_at = None
            if self._is_asleep and not self._wake():
                self._refuse(request, is_call)
                return EngineCoreRequestType.WAKEUP, None  # which the core ignores
        return kind, request

    def health(self) -> EngineHealthState:
        return EngineHealthState.OK if self._is_asleep else self._health()

    def _wait(self) -> Input:
        core = self._core
        if core.is_sleeping() or core.scheduler.requests:
            return self._get()
        self._sleeps_at = self._sleeps_at or time.monotonic() + self._seconds
        try:
            return self._get(timeout=max(0, self._sleeps_at - time.monotonic()))
        except queue.Empty:
            logger.info("The engine has been idle for %g s, and goes to sleep.", self._seconds)
        core.sleep()
        self._is_asleep = True
        return self._get()

    def _wake(self) -> bool:
        """Asks first, as vLLM can't recover from running out of memory half way."""
        if not all(self._core.collective_rpc("has_memory_to_wake")):
            logger.warning(_MEMORY_TAKEN)
            return False
        self._core.wake_up()
        self._is_asleep = False
        return True

    def _refuse(self, request: Any, is_call: bool) -> None:
        if is_call:
            client, call_id, *_ = request
            answer = EngineCoreOutputs(utility_output=UtilityOutput(call_id, _MEMORY_TAKEN))
        else:
            client, id_ = request[0].client_index, request[0].request_id
            ending = EngineCoreOutput(
                id_, [], finish_reason=FinishReason.ABORT, stop_reason=NO_CAPACITY
            )
            answer = EngineCoreOutputs(outputs=[ending], finished_requests={id_})
        self._core.output_queue.put_nowait((client, answer))
