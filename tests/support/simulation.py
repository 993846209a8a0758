"""An event loop on a simulated clock. Time passes only in waits, and in `work`."""

import asyncio
import selectors
import time


class Simulation:
    def __init__(self, monkeypatch):
        self.now, self.busy = 1000.0, 0.0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "thread_time", lambda: self.busy)

    def work(self, seconds):
        """Holds the loop, as Python code does."""
        self.now += seconds
        self.busy += seconds

    def run(self, main):
        simulation = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout):
                simulation.now += max(timeout, 1e-6)
                return []

        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Selector())) as runner:
            return runner.run(main)
