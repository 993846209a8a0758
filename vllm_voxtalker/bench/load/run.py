"""Plays every scenario against a server, and reports each as it ends."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from vllm_voxtalker.bench.client import Call, Client, HangUp, connect
from vllm_voxtalker.bench.findings import CheckError, Findings
from vllm_voxtalker.bench.load import scenarios
from vllm_voxtalker.bench.load.bystander import Bystander
from vllm_voxtalker.bench.load.judges import Judge, JudgePool, Wanted, start_judges
from vllm_voxtalker.bench.load.pool import PooledRequest, make_pool
from vllm_voxtalker.bench.load.scenarios import Scenario
from vllm_voxtalker.bench.load.tally import Baseline, JudgedCall, describe_overlap, tally
from vllm_voxtalker.bench.load.unruly import UnrulyTarget

DRAIN_SECONDS = 10
_NO_METRICS = "the server gave no such figure at /metrics"


@dataclass(frozen=True)
class LoadPlan:
    judge: Judge
    judges: int
    pool: int
    gap_scales: list[float]
    side_by_side: bool
    fraction: float
    requests: int
    clients: int
    require_preemptions: bool
    timeout: float | None
    unruly_seconds: float
    voices_folder: Path | None


async def run_load(
    url: str,
    plan: LoadPlan,
    findings: Findings,
    api_key: str | None = None,
    on_tenth: Callable[[], None] = lambda: None,
) -> None:
    """`on_tenth` is called as each tenth of the soak is sent."""
    with start_judges(plan.judge, plan.judges) as judges:
        async with connect(url, api_key) as client:
            start = time.monotonic()
            try:
                async with asyncio.timeout(plan.timeout):
                    await _Run(client, judges, plan, findings).play_all(url, api_key, on_tenth)
            except TimeoutError:
                findings.require("whole run", False, f"stopped by the {plan.timeout:g} s timeout")
            except CheckError as error:
                findings.require("whole run", False, str(error))
            else:
                findings.require("whole run", True, f"{time.monotonic() - start:.1f} s")


class _Run:
    def __init__(
        self, client: Client, judges: JudgePool, plan: LoadPlan, findings: Findings
    ) -> None:
        self._client, self._judges, self._plan, self._findings = client, judges, plan, findings
        self._baseline: Baseline | None = None
        self._calls: list[Call] = []

    async def play_all(self, url: str, api_key: str | None, on_tenth: Callable[[], None]) -> None:
        plan = self._plan
        pool = await make_pool(self._client, plan.judge, plan.pool)
        takes = await self._play(scenarios.alone(pool))
        self._baseline = {take.request: take for take in takes}

        for scale in plan.gap_scales:
            series = scenarios.arrivals(pool, scale, plan.fraction)
            if not (plan.side_by_side and scale >= 1):
                series = [[scenario for each in series for scenario in each]]
            async with asyncio.TaskGroup() as tasks:
                for each in series:
                    tasks.create_task(self._play_in_order(each))

        if plan.unruly_seconds:
            sentences = tuple(request.text for request in pool if request.kind == "long")
            target = UnrulyTarget(url, api_key, sentences, plan.voices_folder)
            bystander = Bystander(
                self._client, target, pool, self._play, self._settle, self._findings
            )
            await bystander.meet_all(plan.unruly_seconds)

        if plan.requests:
            soak = scenarios.soak(pool, plan.requests, plan.clients, on_tenth)
            await self._play(soak, plan.require_preemptions)
        await self._require_idle()

    async def _play_in_order(self, series: list[Scenario]) -> None:
        for scenario in series:
            await self._play(scenario)

    async def _play(self, scenario: Scenario, must_preempt: bool = False) -> list[JudgedCall]:
        sent: list[tuple[PooledRequest, Call, int, asyncio.Future[str | None] | None]] = []

        async def send(request: PooledRequest, hang_up: HangUp | None = None) -> None:
            call, pcm = await self._client.say(request.body, hang_up)
            self._calls.append(call)
            alone = self._baseline[request].samples if self._baseline else None
            wanted = Wanted(request.text, request.voice, alone)
            fault = None if call.hung_up or call.error else self._judges.find_fault(pcm, wanted)
            sent.append((request, call, len(pcm) // 2, fault))

        before, start = await self._client.metric("num_preemptions_total"), time.monotonic()
        try:
            await scenario.play(send)
        except asyncio.CancelledError:
            self._findings.note(scenario.name, "cut short; these figures are for what had ended")
            raise
        finally:  # a timeout must not lose what was measured
            seconds = time.monotonic() - start
            after = await self._client.metric("num_preemptions_total")
            preemptions = None if before is None or after is None else int(after - before)
            takes = [
                JudgedCall(request, call, samples, await fault if fault else None)
                for request, call, samples, fault in sent
            ]
            self._report(scenario.name, takes, seconds, preemptions)
            if must_preempt:
                measured = _NO_METRICS if preemptions is None else f"{preemptions}, at least 1"
                self._findings.require("preemptions in the soak", bool(preemptions), measured)
        return takes

    def _report(
        self, name: str, takes: list[JudgedCall], seconds: float, preempted: int | None
    ) -> None:
        result = tally(takes, self._baseline, self._plan.judge)
        overlap = describe_overlap([take.call for take in takes], self._calls)
        preemptions = "unknown" if preempted is None else preempted
        details = [f"{seconds:.1f} s, {overlap}, preemptions {preemptions}", *result.examples]
        self._findings.require(name, result.is_met, result.summary, details)

    async def _settle(self) -> float | None:
        """Waits for the engine to be idle, and returns how many requests are left in it."""
        names = "num_requests_running", "num_requests_waiting"
        deadline = time.monotonic() + DRAIN_SECONDS
        while (left := await self._client.metric(*names)) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        return left

    async def _require_idle(self) -> None:
        """A request that outlives its client would hold a slot for good."""
        if (left := await self._settle()) is None:
            self._findings.not_measurable("idle afterwards", _NO_METRICS)
        else:
            self._findings.require("idle afterwards", not left, f"{left:g} requests in the engine")
