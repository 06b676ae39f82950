"""The checks, kept fresh by a background thread, so that a scrape never waits for the host's disks.

A pass over the host is most of what the host pod costs, and on a healthy node it nearly always finds the same. So there
the thread only asks at each turn whether a file or the kernel log has changed, and makes a pass if so. Some things show
only in the content of /proc and /sys, in a daemon's answer or on the clock. So every sixth turn reads the machine
around the GPUs in any case, and every twelfth is a whole pass.
"""

import itertools
import logging
import threading
import time
from dataclasses import replace

from exporter.checks.report import Report, all_unknown, evaluate
from exporter.host import gpu_uuids, kernel
from exporter.host.facts import maybe
from exporter.host.gather import Settings, gather, log_source, with_new_health
from exporter.host.root import Root

_log = logging.getLogger(__name__)
_TURNS_PER_HEALTH, _TURNS_PER_PASS = 6, 12
_STARTING = all_unknown("the first pass over the host has not finished")
_STALE = all_unknown("no pass over the host has finished lately: a read from its disks may be stuck")
_NO_LOG = kernel.LogState(readable=False, problem="this root has no kernel log")


class Monitor:
    def __init__(self, settings: Settings, interval: float = 10, stale_after: float = 120) -> None:
        self._settings = settings
        self._interval = interval
        self._stale_after = stale_after
        self._follower: kernel.Follower | None = None
        self._uuids: dict[str, str] = {}
        self._latest = (_STARTING, time.monotonic())
        self._judged_log: kernel.LogState | None = None
        self._may_rest = False
        self._first_pass = threading.Event()
        self._stopping = threading.Event()

    def start(self) -> None:
        """Waits a moment for the first pass, so that the first scrape usually has verdicts."""
        threading.Thread(target=self._run, name="host-checks", daemon=True).start()
        self._first_pass.wait(2)

    def stop(self) -> None:
        """Does not wait for the thread, which may be stuck in a read."""
        self._stopping.set()
        if self._follower:
            self._follower.stop()

    def report(self) -> Report:
        """Never blocks. It is the same object for as long as nothing on the host changes."""
        report, taken = self._latest
        return report if time.monotonic() - taken < self._stale_after else _STALE

    def kernel_log(self) -> kernel.LogState:
        log = self._follower.state() if self._follower else _NO_LOG
        return replace(log, uuids={**self._uuids, **log.uuids})

    def _run(self) -> None:
        root = Root(self._settings.root)
        source = log_source(root, self._settings)
        follower = kernel.Follower(source) if source.path or source.syslog else None
        if follower:
            follower.start()
            self._follower = follower
        for turn in itertools.count():
            try:
                if turn % _TURNS_PER_PASS == 0 or not self._is_unchanged(root):
                    self._look(root)
                elif turn % _TURNS_PER_HEALTH == 0:
                    self._look(root, only_health=True)
            except Exception:
                _log.exception("a pass over the host failed")
            self._first_pass.set()
            if self._stopping.wait(self._interval):
                break
        if follower:
            follower.stop()

    def _is_unchanged(self, root: Root) -> bool:
        began = time.monotonic()
        log = _without_position(self._follower.state() if self._follower else None)
        if not (self._may_rest and log == self._judged_log and root.looks_the_same()):
            return False
        self._latest = (self._latest[0], began)
        return True

    def _look(self, root: Root, *, only_health: bool = False) -> None:
        self._may_rest = False
        began = time.monotonic()  # a pass that hung holds facts as old as its start
        previous = self._latest[0]
        log = self._follower.state() if self._follower else None
        if only_health and previous.facts:
            facts = with_new_health(root, self._settings, previous.facts, log)
        else:
            self._judged_log = _without_position(log)
            facts = gather(root, self._settings, log)
            if bus := maybe(facts.pci):
                self._uuids = gpu_uuids.learn(root, bus, self._uuids)
        report = previous if facts == previous.facts else evaluate(facts)
        self._latest = (report, began)
        # Whoever repairs a node wants to see it pass at once, whatever the repair has touched.
        self._may_rest = all(each.status in ("pass", "skip") for each in report.verdicts)
        for old, new in zip(previous.verdicts, report.verdicts, strict=True):
            if new.status == "fail" and (old.status, old.summary) != ("fail", new.summary):
                _log.warning("a host check fails", extra={"check": new.name, "summary": new.summary})
            elif old.status == "fail" and new.status != "fail":
                _log.info("a host check no longer fails", extra={"check": new.name, "status": new.status})


def _without_position(log: kernel.LogState | None) -> kernel.LogState | None:
    """Any line moves the position, also one that tells the checks nothing."""
    return replace(log, position=0) if log else None
