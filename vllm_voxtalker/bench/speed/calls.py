"""Calls: open sockets on which an LLM's text goes in, and speech is played as it comes out.

So many callers hear speech at every moment. As one's turn ends, the caller who has been pausing
for longest gets the next.
"""

import asyncio
import json
import math
import random
import string
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import regex

from vllm_voxtalker.audio.playback import PLAYER_BUFFER_SECONDS
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.shares import WHOLE, Share
from vllm_voxtalker.bench.speed.workload import Figures, Workload, ms

FRAGMENT_SECONDS = 0.02  # an LLM that writes 50 tokens a second
SOCKETS_PER_CALLER = 1.5  # so a pause lasts half as long as a turn
BARGE_IN_SHARE = 0.1  # of turns
WORD_SECONDS = 0.4  # about
LONGEST_TURN_SECONDS = 120

_FRAGMENT = regex.compile(r"\s*(?:\p{Han}|[\w']+|\S)")

Connect = Callable[[], Awaitable[aiohttp.ClientWebSocketResponse]]


@dataclass
class CallTurn:
    """What an agent says between two pauses. Times are those of `time.perf_counter`."""

    sentences: list[list[str]]  # in fragments
    barges_in_after: float
    began: float = field(default_factory=time.perf_counter)
    written: float = math.inf  # its first sentence's last fragment
    first_audio: float = math.inf
    last_audio: float = 0.0
    cancelled: float = math.inf
    answered: float = math.inf  # the cancel
    seconds: float = 0.0  # of audio, so far
    ran_dry: bool = False
    error: str | None = None
    is_heard: asyncio.Event = field(default_factory=asyncio.Event)
    is_sent: asyncio.Event = field(default_factory=asyncio.Event)
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def ends(self) -> float:
        """When its caller stops listening, as far as is known."""
        return self.first_audio + min(self.seconds, self.barges_in_after)

    @property
    def is_refused(self) -> bool:
        """A socket's `error` has no status. Only that of a full server says to try again."""
        return not self.seconds and "try again" in (self.error or "").lower()

    def hear(self, seconds: float) -> None:
        now = self.last_audio = time.perf_counter()
        self.first_audio = min(self.first_audio, now)
        self.look_at_player(min(now, self.cancelled))
        self.seconds += seconds
        self.is_heard.set()

    def look_at_player(self, now: float) -> None:
        self.ran_dry |= now > self.first_audio + PLAYER_BUFFER_SECONDS + self.seconds


class CallSocket:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self.turn: CallTurn | None = None

    async def send(self, type: str, **fields: Any) -> None:
        await self._socket.send_str(json.dumps({"type": type, **fields}))

    async def listen(self) -> None:
        rate = 0
        async for frame in self._socket:
            turn = self.turn
            if frame.type is aiohttp.WSMsgType.BINARY:
                if turn is None or turn.is_sent.is_set():
                    raise CheckError("Audio came after its utterance had ended or been cancelled.")
                turn.hear(len(frame.data) / 2 / rate)
                continue
            message = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
            if turn is None:
                raise CheckError(message.get("message", "A socket failed before any text."))
            match message.get("type"):
                case "error":
                    turn.error = message["message"]
                case "audio.start":
                    rate = message["sample_rate"]
                case "session.done":
                    turn.is_heard.set()
                    turn.is_sent.set()
                case "audio.cancelled":
                    turn.answered = time.perf_counter()
                    turn.is_sent.set()
                    turn.is_answered.set()
        cause = self.turn.error if self.turn else None
        raise CheckError(cause or f"The server closed a socket, with {self._socket.close_code}.")


@dataclass
class CallLog:
    """What one process's callers saw. Failures and dry streams are counted in the ramp too."""

    window_seconds: float
    hearing: float  # callers, on average
    waits: list[float]
    turn_seconds: list[float]
    dry_streams: int
    refusals: list[str]
    failures: list[str]
    cancels: list[tuple[float, float]]  # the waits for the last frame, and for the answer
    lags: list[float]


class Calls:
    def __init__(self, callers: int, workload: Workload) -> None:
        self._callers = callers
        self._workload = workload
        self._ramp, self._length = workload.spans(ramp=15, length=20)
        self._pausing: asyncio.Queue[CallSocket] = asyncio.Queue()
        self._turns: list[CallTurn] = []
        self._lags: list[float] = []
        self._tasks = asyncio.TaskGroup()

    async def run(self, connect: Connect, config: dict[str, Any], share: Share = WHOLE) -> CallLog:
        callers = share.part(self._callers)
        async with AsyncExitStack() as sockets, asyncio.TaskGroup() as readers:
            listening = []
            for _ in range(math.ceil(SOCKETS_PER_CALLER * len(callers))):
                caller = CallSocket(await sockets.enter_async_context(await connect()))
                await caller.send("session.config", **config)
                listening.append(readers.create_task(caller.listen()))
                self._pausing.put_nowait(caller)
            await share.wait_for_the_others()
            self._opens = time.perf_counter() + self._ramp
            self._closes = self._opens + self._length
            async with self._tasks:
                for index in callers:
                    self._tasks.create_task(self._keep_one_listening(index))
            for task in listening:
                task.cancel()
        return self._log()

    async def _keep_one_listening(self, index: int) -> None:
        rng = random.Random(f"calls/{self._callers}/{index}")
        await asyncio.sleep(index / self._callers * self._ramp * 0.6)  # about one turn
        while time.perf_counter() < self._closes:
            caller = await self._pausing.get()
            turn = caller.turn = self._draw(rng)
            self._turns.append(turn)
            self._tasks.create_task(self._take_turn(caller, turn))
            await turn.is_heard.wait()
            if not turn.seconds:
                await asyncio.sleep(1)  # as a refusal asks
                continue
            # The next turn's text starts early, so that its speech starts as this one's ends.
            lead = turn.first_audio - turn.began
            await _wait(turn.is_sent, turn.first_audio + turn.barges_in_after - lead)
            await self._sleep_until(turn.ends - lead)

    def _draw(self, rng: random.Random) -> CallTurn:
        count = rng.randint(1, 3)
        if self._workload.sentences:
            texts = rng.choices(self._workload.sentences, k=count)
        else:
            texts = [_random_sentence(rng.randint(7, 14)) for _ in range(count)]
        texts[1:] = [f" {text}" for text in texts[1:]]
        sentences = [_FRAGMENT.findall(text) for text in texts]
        seconds = WORD_SECONDS * (sum(map(len, sentences)) - count) / self._workload.speed
        barges_in = rng.random() < BARGE_IN_SHARE
        return CallTurn(sentences, seconds * rng.uniform(0.1, 0.9) if barges_in else math.inf)

    async def _take_turn(self, caller: CallSocket, turn: CallTurn) -> None:
        due = turn.began
        for sentence in turn.sentences:
            for fragment in sentence:
                await caller.send("input.text", text=fragment)
                sent, due = time.perf_counter(), due + FRAGMENT_SECONDS
                await asyncio.sleep(due - sent)
                self._lags.append(time.perf_counter() - due)
            turn.written = min(turn.written, sent)
        await caller.send("input.done")
        try:
            async with asyncio.timeout(LONGEST_TURN_SECONDS):
                await turn.is_heard.wait()
                await _wait(turn.is_sent, turn.first_audio + turn.barges_in_after)
                if turn.seconds > turn.barges_in_after or not turn.is_sent.is_set():
                    await self._barge_in(caller, turn)
        except TimeoutError:
            raise CheckError(f"A turn was not over after {LONGEST_TURN_SECONDS} s.") from None
        if turn.seconds:
            await self._sleep_until(turn.ends)
        self._pausing.put_nowait(caller)

    async def _barge_in(self, caller: CallSocket, turn: CallTurn) -> None:
        """Like a framework, it cancels whether or not the server has more to send."""
        await self._sleep_until(turn.ends)
        turn.cancelled = time.perf_counter()
        if not turn.is_sent.is_set():
            turn.look_at_player(turn.cancelled)
        await caller.send("input.cancel")
        await turn.is_answered.wait()

    async def _sleep_until(self, moment: float) -> None:
        await asyncio.sleep(min(moment, self._closes) - time.perf_counter())

    def _log(self) -> CallLog:
        heard = [turn for turn in self._turns if turn.seconds]
        counted = [turn for turn in heard if turn.began >= self._opens]
        hearing = sum(
            max(0, min(turn.ends, self._closes) - max(turn.first_audio, self._opens))
            for turn in heard
        )
        errors = [(turn, turn.error) for turn in self._turns if turn.error]
        return CallLog(
            window_seconds=self._length,
            hearing=hearing / self._length,
            waits=[max(0, turn.first_audio - turn.written) for turn in counted],
            turn_seconds=[turn.seconds for turn in counted],
            dry_streams=sum(turn.ran_dry for turn in heard),
            refusals=[why for turn, why in errors if turn.is_refused and turn.began >= self._opens],
            failures=[why for turn, why in errors if not turn.is_refused],
            cancels=[
                (max(0, turn.last_audio - turn.cancelled), turn.answered - turn.cancelled)
                for turn in heard
                if self._opens <= turn.cancelled < self._closes
            ],
            lags=self._lags,
        )


def call_figures(logs: list[CallLog]) -> Figures:
    def joined(name: str) -> list[Any]:
        return [item for log in logs for item in getattr(log, name)]

    waits, failures, refusals, cancels = map(joined, ("waits", "failures", "refusals", "cancels"))
    if not waits:
        window = logs[0].window_seconds
        too_short = f"No turn began in the {window:g} s window. Give more --seconds."
        raise CheckError([*failures, *refusals, too_short][0])
    if failures:
        print(f"The first of {len(failures)} failures: {failures[0]}", file=sys.stderr)
    figures: Figures = {
        "turns": len(waits),
        "hearing": round(sum(log.hearing for log in logs), 1),
        "turn_seconds": round(sum(joined("turn_seconds")) / len(waits), 1),
        "first_audio_ms_p50": ms(waits, 0.5),
        "first_audio_ms_p95": ms(waits, 0.95),
        "first_audio_ms_max": ms(waits, 1),
        "dry_streams": sum(log.dry_streams for log in logs),
        "refused": len(refusals),
        "failed": len(failures),
        "cancels": len(cancels),
    }
    if cancels:
        figures["cancel_to_last_frame_ms_max"] = ms([tail for tail, _ in cancels], 1)
        figures["cancel_to_answer_ms_p95"] = ms([answer for _, answer in cancels], 0.95)
    return figures | {"client_lag_ms_p95": max(0, ms(joined("lags"), 0.95))}


def _random_sentence(words: int) -> str:
    """The random checkpoint makes a patch of each character, and stops because of the `!`."""
    drawn = (random.choices(string.ascii_lowercase, k=2 - index % 2) for index in range(words))
    return f"{' '.join(map(''.join, drawn)).capitalize()}!"


async def _wait(event: asyncio.Event, until: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if until == math.inf else until - time.perf_counter()):
            await event.wait()
