"""Runs calls that may hang, each on a thread of its own, and never two at once for the same key.

Python cannot stop a thread, so a call that misses its deadline is left running and remembered under its key, such as a
GPU's index. No new call starts for that key until the old one has returned. A stuck GPU therefore costs one thread
however often it is asked, and its old call is waited for only as long as one collection may take. When that call does
return, its result is thrown away as stale, unless the same collection asks for it with `claim`. If it took about as
long as a whole collection, the key's next call is waited for only `GRACE` seconds.

Only one thread at a time may use a `SingleFlight`. All that a call's thread shares with it is the `_Call`: the thread
stores the result, then the duration, and then releases the lock. So whoever sees a duration can read the result.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

GRACE = 0.25
"""Seconds that a key which was stuck last time gets, to show that it has recovered."""


class _Call(Generic[T]):
    """This is one run of a job, on a thread of its own."""

    def __init__(self, job: Callable[[], T], was_stuck: bool) -> None:
        self.started = time.monotonic()
        self._awaited_until = self.started + GRACE if was_stuck else math.inf
        self.duration: float | None = None
        self._result: T | Exception
        self._running = threading.Lock()
        self._running.acquire()
        threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def _run(self, job: Callable[[], T]) -> None:
        try:
            self._result = job()
        except Exception as error:
            self._result = error
        self.duration = time.monotonic() - self.started
        self._running.release()

    def ends_by(self, moment: float) -> bool:
        """Wait until `moment` at most, and return whether the job has ended."""
        if self.duration is None:
            self._running.acquire(timeout=max(min(moment, self._awaited_until) - time.monotonic(), 0))
        return self.duration is not None

    def result(self) -> T:
        if isinstance(self._result, Exception):
            raise self._result
        return self._result


class SingleFlight(Generic[K, T]):
    def __init__(self, stuck: Iterable[K] = ()) -> None:
        self._late: dict[K, _Call[T]] = {}
        self._took: dict[K, float] = dict.fromkeys(stuck, math.inf)

    def gather(
        self, jobs: Mapping[K, Callable[[], T]], deadline: float, stagger: float = 0, leave_at: float = math.inf
    ) -> dict[K, T]:
        """Run the jobs, and return the results that are in by the deadline, or by `leave_at` to `claim` the rest later.

        Each job has `stagger` seconds to itself before the next one starts, so quick jobs run one after another.
        """
        budget = max(deadline - time.monotonic(), 0)
        until = min(deadline, leave_at)
        started: dict[K, _Call[T]] = {}
        # Keys that were late or stuck go last, so that they do not use up the time of the sound ones.
        for key in sorted(jobs, key=lambda key: (key in self._late, key in self._took)):
            if late := self._late.get(key):
                if not late.ends_by(min(until, late.started + budget)):
                    continue
                # Its result belongs to an earlier collection. All that it tells us is how long to expect.
                self._took[key] = self._late.pop(key).duration or 0
            was_stuck = self._took.pop(key, 0) > 0.9 * budget
            call = started[key] = _Call(jobs[key], was_stuck)
            call.ends_by(min(until, call.started + stagger))
        self._late |= {key: call for key, call in started.items() if not call.ends_by(until)}
        return {key: started[key].result() for key in jobs if key in started and key not in self._late}

    def claim(self, key: K, since: float, deadline: float) -> T | None:
        """Go on waiting for a job that `gather` gave up on, provided that it started after `since`."""
        late = self._late.get(key)
        if late and late.started >= since and late.ends_by(deadline):
            return self._late.pop(key).result()
        return None

    def forgive(self, key: K) -> None:
        """Give the key's next call the full wait, since what held up its last one has passed."""
        if (late := self._late.get(key)) and late.duration is not None:
            del self._late[key]
