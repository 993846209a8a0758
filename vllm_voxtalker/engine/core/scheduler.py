"""vLLM's scheduler, with this model's rules for how a request starts, is delivered and ends."""

import time
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.request import Request, RequestStatus

from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.engine.core.admission import QUIET_SECONDS, StepAdmission, Ticket
from vllm_voxtalker.engine.core.delivery import Delivery
from vllm_voxtalker.engine.core.idle import sleep_when_idle
from vllm_voxtalker.engine.core.pacing import Pacer
from vllm_voxtalker.engine.core.solos import Solos
from vllm_voxtalker.engine.core.throttling import QUICK_ROWS, RunningStream, throttled
from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.shared.clips import count_text_tokens
from vllm_voxtalker.engine.shared.lifetime import outlast_the_drain
from vllm_voxtalker.engine.shared.params import SpeechArgs, length_limit, seed_source
from vllm_voxtalker.engine.shared.scheduling import (
    NO_CAPACITY,
    EngineCapacity,
    Urgency,
    step_budget,
)
from vllm_voxtalker.engine.shared.tokens import BAD_ADAPTER, BROKEN_PATCH, LAST_PATCH
from vllm_voxtalker.model.flow import dit_calls
from vllm_voxtalker.settings import Settings

logger = init_logger("vllm.voxtalker")

ID = attrgetter("request_id")


class SpeechScheduler(Scheduler):
    def __init__(self, *args: Any, kv_cache_config: Any, **kwargs: Any) -> None:
        # Attention kernels mask by multiplying with zero, so a NaN that one request left in a
        # block would reach the block's next owner.
        kv_cache_config.needs_kv_cache_zeroing = True
        super().__init__(*args, kv_cache_config=kv_cache_config, **kwargs)
        tune_allocator()
        # Opens the audio channel. The same switch in the model's config would demand top-k.
        self.return_sampling_mask = True
        self._delivery = Delivery(vox_config(self.vllm_config.model_config).patch_seconds)
        self._pacer = Pacer()
        self._launches_here = self.parallel_config.distributed_executor_backend == "uni"
        # The pacer must see how long a launch takes.
        self._is_paced = self._launches_here and not current_platform.is_cpu()
        self._seeds = seed_source(self.vllm_config, self.parallel_config.data_parallel_index)
        budget = step_budget(self.vllm_config)
        self._settings = settings = Settings.from_additional_config(
            self.vllm_config.additional_config
        )
        self._admission = StepAdmission(budget, settings.max_wait_seconds) if budget else None
        self._most_active: int = self.max_num_active_reqs
        self._streams_expected_until = float("-inf")
        self._solos = Solos()
        self._has_server = False

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self.max_num_active_reqs = self._most_active
        solo = self._take_turns() if self._solos.requests else None
        if (admission := self._admission) is None:
            return super().schedule(*args, **kwargs)
        now = time.monotonic()
        if not self.running:
            admission.begin_step(now)
        if self.waiting and not self._is_solo_next():
            active = self._count_active()
            waiting = islice(self._waiting_ids(), max(1, self._most_active - active))
            if (more := admission.how_many_start(map(ID, self.running), waiting, now)) is not None:
                more += len(self.kv_holding_waiting)
                self.max_num_active_reqs = min(self.max_num_active_reqs, active + more)
        if now < self._streams_expected_until and solo is None:
            self._keep_step_short(now)
        output = super().schedule(*args, **kwargs)
        for started in output.scheduled_new_reqs:
            ticket = admission.tickets[started.req_id]
            ticket.has_started = True
            if ticket.urgency == Urgency.OPENING:  # if it is preempted, it goes before new ones
                self.requests[started.req_id].priority = Urgency.CONTINUING.priority
        return output

    def _take_turns(self) -> Request | None:
        """Leave this step to one request that is alone, and return it, or to all that are not."""
        solos, active = self._solos, self._count_active()
        others_run = len(self.running) > solos.count_running()
        others_wait = others_run or (bool(self.waiting) and not self._is_solo_next())

        def can_step(request: Request) -> bool:
            if request.status == RequestStatus.RUNNING:
                return not self._needs_no_more_steps(request)
            return not request.is_finished() and active < self._most_active

        has_time = not (others_run and self._admission and self._admission.spare_seconds <= 0)
        solo = solos.next(can_step, others_wait) if has_time else None
        for request in self.running if solo else solos.requests.values():
            if request is not solo:  # vLLM is about to count this step
                request.next_decode_eligible_step = self.current_step + 2
        if solo or self._is_solo_next():
            starts = solo is not None and solo.status != RequestStatus.RUNNING
            self.max_num_active_reqs = active + starts
        return solo

    def _is_solo_next(self) -> bool:
        return bool(self.waiting) and self.waiting.peek_request().request_id in self._solos.requests

    def _count_active(self) -> int:
        return len(self.running) + self.num_waiting_for_streaming_input

    def _keep_step_short(self, now: float) -> None:
        """Unless the work is what keeps some from starting: then full steps shorten their wait."""
        active = min(len(self.running) + len(self.waiting), self._most_active)
        if not QUICK_ROWS < active <= self.max_num_active_reqs:
            return
        running = [request for request in self.running if not self._needs_no_more_steps(request)]
        rows = [
            RunningStream(
                self._delivery.buffered(request.request_id, now), request.num_in_flight_tokens > 0
            )
            for request in running
        ]
        for index in throttled(rows, active - len(self.running)):
            # vLLM is about to count this step.
            running[index].next_decode_eligible_step = self.current_step + 2

    def _waiting_ids(self) -> Iterator[str]:
        """Iterating copies vLLM's whole heap, and most steps need only its head."""
        yield self.waiting.peek_request().request_id
        yield from map(ID, islice(self.waiting, 1, None))

    def should_schedule(self) -> bool:
        return super().should_schedule() and not self._awaits_first_audio()

    def _awaits_first_audio(self) -> bool:
        """Launching a small step takes as long as running it. So on an idle engine, a stream's
        first patch would lie ready while this thread launched its second."""
        if self._admission is None or self.waiting or not self._launches_here:
            return False
        return bool(self.running) and all(
            request.num_in_flight_tokens > 0
            and request.num_computed_tokens == request.num_prompt_tokens
            and self._admission.tickets[request.request_id].urgency == Urgency.OPENING
            for request in self.running
        )

    def has_requests(self) -> bool:
        # The engine asks this after it has sent a step's outputs, and before it admits arrivals.
        self._pacer.pause()
        return super().has_requests()

    def get_grammar_bitmask(self, *args: Any, **kwargs: Any) -> Any:
        self._pacer.launched(time.monotonic())  # the engine asks this once the LMs are launched
        return super().get_grammar_bitmask(*args, **kwargs)

    def update_from_output(self, step: Any, *args: Any) -> dict[int, EngineCoreOutputs]:
        now = time.monotonic()
        if self._admission:
            self._admission.end_step(step.num_scheduled_tokens, now)
        batches = super().update_from_output(step, *args)
        for client, batch in batches.items():
            batch.outputs = self._delivery.hold(client, batch.outputs, now)
        due = self._delivery.due(now, self._pacer.step_seconds)
        for client, output in due + self._settle_overdue(now):
            batches.setdefault(client, EngineCoreOutputs()).outputs.append(output)
        if self._has_server:
            self._report_capacity(batches)
        gpu_is_busy = any(request.num_in_flight_tokens for request in self.running)
        # The step in flight may be a solo's, and far shorter than those that the pacer has timed.
        may_pause = self._is_paced and gpu_is_busy and not self._solos.requests
        self._pacer.output_handled(now, time.monotonic(), may_pause)
        return batches

    def _report_capacity(self, batches: dict[int, EngineCoreOutputs]) -> None:
        work = self._admission.capacity if self._admission else ()
        for batch in batches.values():
            if batch.outputs:
                capacity = EngineCapacity(self._most_active, *work)
                batch.outputs[0].kv_transfer_params = capacity._asdict()

    def _settle_overdue(self, now: float) -> list[tuple[int, EngineCoreOutput]]:
        """Returns the refusals, each with its front end."""
        if self._admission is None or not self.waiting or not self._admission.is_awaited(now):
            return []
        refused, late = self._admission.overdue(set(map(ID, self.running)), now)
        # One that waits for a LoRA's slot would find no more capacity by trying again.
        refused = [id_ for id_ in refused if self.requests[id_] not in self.deferred_waiting]
        for request in (self.requests[id_] for id_ in late):
            if request.priority > Urgency.OPENING.priority and request in self.waiting:
                self.waiting.remove_request(request)
                request.priority = Urgency.OPENING.priority
                self.waiting.add_request(request)
        ending = {"finish_reason": FinishReason.ABORT, "stop_reason": NO_CAPACITY}
        return [
            (request.client_index, EngineCoreOutput(request.request_id, [], **ending))
            for request in self.finish_requests(refused, RequestStatus.FINISHED_ABORTED)
        ]

    def finish_requests(self, *args: Any, **kwargs: Any) -> list[Request]:
        aborted = super().finish_requests(*args, **kwargs)
        for request in aborted:
            self._delivery.forget(request.request_id)
        return aborted

    def add_request(self, request: Request) -> None:
        params = request.sampling_params
        text_tokens = count_text_tokens(request.num_prompt_tokens, request.mm_features)
        request.max_tokens = params.max_tokens = length_limit(params, text_tokens)
        params.min_tokens = min(params.min_tokens, params.max_tokens)  # a worker checks this again
        if params.seed is None:  # drawn here, so that it holds across shards and preemptions
            params.seed = self._seeds.getrandbits(63)
        urgency, args = Urgency.of(request.priority), SpeechArgs.of(params)
        self._has_server |= urgency is not None
        if urgency is None:
            urgency = Urgency.BACKGROUND
        elif urgency.is_opening:  # both kinds form one queue
            request.priority = Urgency.OPENING.priority
        if urgency == Urgency.OPENING:
            self._streams_expected_until = time.monotonic() + QUIET_SECONDS
        if (speed := args.playback_speed) > 1:
            self._delivery.expect(request.request_id, request.client_index, speed)
        if is_alone := args.alone and not request.resumable:
            self._solos.add(request)
        if self._admission and request.request_id not in self.requests:
            steps, _ = args.flow(self._settings)
            arrived = time.monotonic() - args.waited_seconds
            tokens = request.num_prompt_tokens
            ticket = Ticket(urgency, dit_calls(steps), tokens, arrived, speed, is_alone=is_alone)
            self._admission.tickets[request.request_id] = ticket
        super().add_request(request)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        if self._admission:
            del self._admission.tickets[request.request_id]
        self._solos.requests.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        new_token_ids, stopped = super()._update_request_with_output(
            request, new_token_ids, is_stale
        )
        if new_token_ids[-1] == LAST_PATCH:
            request.status = RequestStatus.FINISHED_STOPPED
        elif new_token_ids[-1] == BROKEN_PATCH:
            logger.error(
                "Request %s made a patch that is not finite. If that recurs with one clip, turn "
                "on the float32_vae setting.",
                request.request_id,
            )
            self._fail(request, "a patch is not finite")
        elif new_token_ids[-1] == BAD_ADAPTER:
            self._fail(request, "its LoRA can't be loaded")
        else:
            return new_token_ids, stopped
        return new_token_ids, True

    def _fail(self, request: Request, cause: str) -> None:
        request.status, request.stop_reason = RequestStatus.FINISHED_ERROR, cause
        request.resumable = False

    def _free_blocks(self, request: Request) -> None:
        """Only a finite patch shows that a prompt's blocks are fit for later requests."""
        if request.status == RequestStatus.FINISHED_ERROR or not request.num_output_tokens:
            (blocks,) = self.kv_cache_manager.get_block_ids(request.request_id)
            self.kv_cache_manager.evict_blocks(set(blocks))
        super()._free_blocks(request)


class AsyncSpeechScheduler(SpeechScheduler, AsyncScheduler):
    pass


def create_scheduler(*args: Any, vllm_config: VllmConfig, **kwargs: Any) -> SpeechScheduler:
    """vLLM settles on async scheduling only after the model has named its scheduler."""
    outlast_the_drain()
    if seconds := Settings.from_additional_config(vllm_config.additional_config).idle_sleep_seconds:
        sleep_when_idle(seconds)
    is_async = vllm_config.scheduler_config.async_scheduling
    return (AsyncSpeechScheduler if is_async else SpeechScheduler)(
        *args, vllm_config=vllm_config, **kwargs
    )
