"""Reads the log from boot: for ever in a thread of its own, or once."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from exporter.host.kernel import records
from exporter.host.kernel.actions import Policy
from exporter.host.kernel.ledger import Ledger, LogState
from exporter.host.kernel.records import Record
from exporter.host.kernel.sources import Reader, Source, open_reader
from exporter.host.root import UnreadableError

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_READ_ONCE_SECONDS = 20.0
# After a mere read() this thread takes the interpreter back before a waiting scrape has woken, again and again.
_YIELD_SECONDS = 0.00005


class Follower:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()  # held for one batch of records, never across I/O
        self._ledger = Ledger(source.policy, source.drill)
        self._status = LogState(problem="the kernel log has not been opened yet")
        self._state: LogState | None = None
        self._settled = threading.Event()
        self._stopping = threading.Event()
        self._interrupt = os.eventfd(0)  # it ends the thread's wait for the next line
        weakref.finalize(self, os.close, self._interrupt)
        self._thread = threading.Thread(target=self._run, name="kernel-log", daemon=True)

    def start(self) -> None:
        """Waits a moment for the log since boot, so that the first scrape normally has it."""
        self._thread.start()
        self._settled.wait(1.0)

    def stop(self) -> None:
        self._stopping.set()
        os.eventfd_write(self._interrupt, 1)
        if self._thread.is_alive():
            self._thread.join(1.0)

    def state(self) -> LogState:
        with self._lock:
            self._state = self._state or _sum_up(self._ledger, self._status)
            return self._state

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(open_reader(self._source, follow=True)) as reader:
                    self._follow(reader)
            except Exception as error:  # a dead thread would pass for a quiet log
                problem = _explain(error)
                if problem != self._status.problem:
                    _log.warning("Xids go unseen: %s", problem)
                self._report(LogState(problem=problem))
                self._settled.set()
                self._stopping.wait(_RETRY_SECONDS)

    def _follow(self, reader: Reader) -> None:
        with self._lock:  # a reader starts from boot, and so must the count
            self._ledger = Ledger(self._source.policy, self._source.drill)
        self._report(LogState(readable=True, reader=reader.name, caught_up=reader.live))
        while not self._stopping.is_set():
            batch = reader.read()
            if batch is not None:
                with self._lock:
                    _add(self._ledger, batch, old=not self._status.caught_up)
                    self._status = replace(self._status, records_lost=reader.gaps)
                    self._state = None
                time.sleep(_YIELD_SECONDS)
                continue
            if not self._status.caught_up:
                self._report(replace(self._status, caught_up=True))
            self._settled.set()
            self._stopping.wait(reader.pause)
            reader.wait(self._interrupt)

    def _report(self, status: LogState) -> None:
        with self._lock:
            self._status, self._state = status, None


def read_once(source: Source) -> LogState:
    """The log up to now. A storm that outruns us ends the reading with `caught_up` false."""
    ledger = Ledger(source.policy, source.drill)
    deadline = time.monotonic() + _READ_ONCE_SECONDS
    try:
        with closing(open_reader(source, follow=False)) as reader:
            while (batch := reader.read()) is not None and time.monotonic() < deadline:
                _add(ledger, batch, old=True)
    except (UnreadableError, OSError) as error:
        return _sum_up(ledger, LogState(problem=_explain(error)))
    return _sum_up(ledger, LogState(True, caught_up=batch is None, reader=reader.name, records_lost=reader.gaps))


def replay(lines: Iterable[str], now: float | None = None) -> LogState:
    """The state after these lines, had they all been logged `now`."""
    ledger = Ledger(Policy(), drill=False)
    for line in lines:
        ledger.add(records.parse(line.rstrip()), time.time() if now is None else now)
    return _sum_up(ledger, LogState(readable=True, caught_up=True, reader="file"))


def _add(ledger: Ledger, batch: list[Record], old: bool) -> None:
    # The kernel's log clock drifts over months of uptime, so it dates only what was logged before we looked.
    now = time.time()
    booted = now - time.monotonic() if old else None
    for record in batch:
        ledger.add(record, now, booted)


def _sum_up(ledger: Ledger, status: LogState) -> LogState:
    return replace(
        status,
        position=ledger.position,
        records_lost=status.records_lost + ledger.records_lost,
        uuids=dict(ledger.uuids),
        tallies=ledger.tallies(),
        hardware=ledger.hardware.lines(),
    )


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, UnreadableError) else f"reading the kernel log failed: {error}"
