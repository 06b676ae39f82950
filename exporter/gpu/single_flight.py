"""Calls that may hang, each on a thread of its own: one in flight per key, and no second wait for one that is stuck."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

GRACE = 0.25
"""Seconds that a key which was stuck last time gets, to show that it has recovered."""


class _Flight(Generic[T]):
    def __init__(self, job: Callable[[], T], was_stuck: bool) -> None:
        self.started = time.monotonic()
        self._awaited_until = self.started + GRACE if was_stuck else math.inf
        self.duration: float | None = None
        self._result: T | Exception
        self._airborne = threading.Lock()
        self._airborne.acquire()
        threading.Thread(target=self._fly, args=(job,), daemon=True).start()

    def _fly(self, job: Callable[[], T]) -> None:
        try:
            self._result = job()
        except Exception as error:
            self._result = error
        self.duration = time.monotonic() - self.started
        self._airborne.release()

    def lands_by(self, moment: float) -> bool:
        if self.duration is None:
            self._airborne.acquire(timeout=max(min(moment, self._awaited_until) - time.monotonic(), 0))
        return self.duration is not None

    def result(self) -> T:
        if isinstance(self._result, Exception):
            raise self._result
        return self._result


class SingleFlight(Generic[K, T]):
    def __init__(self, stuck: Iterable[K] = ()) -> None:
        self._late: dict[K, _Flight[T]] = {}
        self._took: dict[K, float] = dict.fromkeys(stuck, math.inf)

    def gather(
        self, jobs: Mapping[K, Callable[[], T]], deadline: float, stagger: float = 0, leave_at: float = math.inf
    ) -> dict[K, T]:
        """Run the jobs, and return the results that are in by the deadline, or by `leave_at` to `claim` the rest later.

        Each job has `stagger` seconds to itself before the next one starts, so quick jobs run one after another.
        """
        budget = max(deadline - time.monotonic(), 0)
        until = min(deadline, leave_at)
        flying: dict[K, _Flight[T]] = {}
        for key in sorted(jobs, key=lambda key: (key in self._late, key in self._took)):
            if late := self._late.get(key):
                if not late.lands_by(min(until, late.started + budget)):
                    continue
                # Its result belongs to an earlier collection. All that it tells us is how long to expect.
                self._took[key] = self._late.pop(key).duration or 0
            flight = flying[key] = _Flight(jobs[key], was_stuck=self._took.pop(key, 0) > 0.9 * budget)
            flight.lands_by(min(until, flight.started + stagger))
        self._late |= {key: flight for key, flight in flying.items() if not flight.lands_by(until)}
        return {key: flying[key].result() for key in jobs if key in flying and key not in self._late}

    def claim(self, key: K, since: float, deadline: float) -> T | None:
        """Go on waiting for a job that `gather` gave up on, provided that it started after `since`."""
        late = self._late.get(key)
        if late and late.started >= since and late.lands_by(deadline):
            return self._late.pop(key).result()
        return None

    def forgive(self, key: K) -> None:
        """What held the job up has passed, so its next run gets the full wait."""
        if (late := self._late.get(key)) and late.duration is not None:
            del self._late[key]
