"""When a backend is read: for each scrape, or on a timer. Never on the event loop, and never twice at once."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from exporter.gpu.inventory import Inventory
from exporter.gpu.readings import NO_CODE, Backend, Reading
from exporter.gpu.workers import Workers

_log = logging.getLogger(__name__)

_HANDOVER = 0.1
"""Seconds that a backend gets past its deadline to hand in what it has."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    reading: Reading | None = None
    """None before the first collection has ended."""
    duration: float = 0
    finished: float = -math.inf
    failures: int = 0
    last_success: float | None = None


class Collector:
    def __init__(
        self, backend: Backend, timeout: float, interval: float = 0, on_fatal: Callable[[], object] = lambda: None
    ) -> None:
        self._backend, self._timeout, self._interval, self._on_fatal = backend, timeout, interval, on_fatal
        self._inventory = Inventory()
        self._workers = Workers()
        self._running: asyncio.Future[Snapshot] | None = None
        self._running_budget = 0.0
        self._timer: asyncio.Task[None] | None = None
        self._complaint: str | None = None
        self.latest = Snapshot()

    def start(self) -> None:
        if self._interval:
            self._timer = asyncio.create_task(self._repeat())
        else:
            self._backend.start()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._backend.close()

    async def for_scrape(self, deadline: float) -> Snapshot:
        """Fresh values by the deadline, or none. Concurrent scrapes share one collection."""
        if self._interval:
            overdue = time.monotonic() - self.latest.finished > 2 * self._interval + min(self._timeout, 60) + 1
            return self._without_values() if overdue else self.latest
        deadline = min(deadline, time.monotonic() + self._timeout + 1)
        while True:
            running, budget = self._collect(deadline), self._running_budget
            await asyncio.wait([running], timeout=deadline - time.monotonic() + _HANDOVER)
            if not running.done():
                return self._without_values()
            # A scraper in a hurry may have cut the shared collection short. That says nothing about the GPUs.
            reading = running.result().reading
            if not (reading and reading.timed_out and deadline - time.monotonic() > budget and budget < self._timeout):
                return running.result()

    async def for_page(self) -> Snapshot:
        """The latest values. A person waits a second for newer ones, and no longer."""
        if not self._interval and time.monotonic() - self.latest.finished > 1:
            await asyncio.wait([self._collect(math.inf)], timeout=1)
        return self.latest

    async def _repeat(self) -> None:
        while True:
            due = time.monotonic() + self._interval
            try:
                await asyncio.shield(self._collect(math.inf))
            except RuntimeError as error:  # out of threads, as under a cgroup's limit
                _log.error("cannot start a collection", extra={"error": str(error)})
            await asyncio.sleep(due - time.monotonic())

    def _collect(self, deadline: float) -> asyncio.Future[Snapshot]:
        if self._running is None:
            loop = asyncio.get_running_loop()
            now = time.monotonic()
            self._running_budget = min(deadline - now, self._timeout)
            self._workers.start(partial(self._read, loop, now + self._running_budget))
            self._running = loop.create_future()  # only now: a thread that cannot start would never complete it
        return self._running

    def _read(self, loop: asyncio.AbstractEventLoop, deadline: float) -> None:
        started = time.monotonic()
        try:
            reading = self._backend.read(deadline)
        except Exception as error:
            _log.exception("the collection crashed; please report this")
            reading = self._failure(f"the collection crashed ({type(error).__name__})")
        reading = self._inventory.complete(reading)
        with contextlib.suppress(RuntimeError):  # the loop has closed: we are on the way out
            loop.call_soon_threadsafe(self._finish, reading, time.monotonic() - started)

    def _finish(self, reading: Reading, duration: float) -> None:
        success, before = reading.success, self.latest
        last_success = time.time() if success else before.last_success
        self.latest = Snapshot(reading, duration, time.monotonic(), before.failures + (not success), last_success)
        assert self._running
        self._running.set_result(self.latest)
        self._running = None
        self._log_change(reading)
        if not reading.answered and not reading.timed_out:
            self._on_fatal()

    def _without_values(self) -> Snapshot:
        reading = self._failure("the collection is still running")
        return replace(self.latest, reading=reading) if self.latest.reading else self.latest

    def _failure(self, error: str) -> Reading:
        return replace(self.latest.reading or Reading("nvml"), gpus=(), code=NO_CODE, error=error, timed_out=True)

    def _log_change(self, reading: Reading) -> None:
        """A fault is logged when it begins, changes and ends: not on every scrape for the weeks that it may last."""
        down = [f"GPU {gpu.pci_bus_id or gpu.uuid} {gpu.problem}" for gpu in reading.gpus if gpu.problem]
        complaint = "; ".join(filter(None, [reading.error, *(down if reading.answered or not reading.error else ())]))
        if complaint and complaint != self._complaint:
            _log.error("collection failed", extra={"backend": reading.backend, "error": complaint})
        elif complaint != self._complaint:
            _log.info("collecting", extra={"backend": reading.backend, "gpus": len(reading.gpus)})
        self._complaint = complaint
