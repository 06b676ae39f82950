"""Runs calls that may hang, on other threads, and never two at once for the same key.

Python cannot stop a thread, so a call that misses its deadline is left running and remembered under its key, such as a
GPU's index. No new call starts for that key until the old one has returned. A stuck GPU therefore costs one thread
however often it is asked, and its old call is waited for only as long as one collection may take. When that call does
return, its result is thrown away as stale, unless the same collection asks for it with `claim`. If it took about as
long as a whole collection, the key's next call is waited for only `GRACE` seconds.

Waking a thread costs more than a quick call does. So one thread takes the calls from a queue, one after the other.
When it has taken none for a while, it counts as stuck, and a further thread carries on with the queue.

Only one thread at a time may use a `SingleFlight`. All that the threads share with it is that queue, from which each
call is taken only once, and the `_Call`: a thread stores the result, then the duration, and then releases the lock. So
whoever sees a duration can read the result.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

from exporter.gpu.workers import Workers

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

GRACE = 0.25
"""Seconds that a key which was stuck last time gets, to show that it has recovered."""


class _Call(Generic[T]):
    """This is one run of a job."""

    def __init__(self, job: Callable[[], T], was_stuck: bool = False) -> None:
        self._job = job
        self.started = time.monotonic()
        self._awaited_until = self.started + GRACE if was_stuck else math.inf
        self.duration: float | None = None
        self._result: T | Exception
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        self.started = time.monotonic()
        try:
            self._result = self._job()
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


def _take(waiting: deque[_Call[T]]) -> _Call[T] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _run_in_turn(first: _Call[T], waiting: deque[_Call[T]]) -> None:
    first.run()
    while call := _take(waiting):
        call.run()


class SingleFlight(Generic[K, T]):
    def __init__(self, stuck: Iterable[K] = ()) -> None:
        self._workers = Workers()
        self._late: dict[K, _Call[T]] = {}
        self._took: dict[K, float] = dict.fromkeys(stuck, math.inf)

    def gather(
        self, jobs: Mapping[K, Callable[[], T]], deadline: float, stagger: float = 0, leave_at: float = math.inf
    ) -> dict[K, T]:
        """Run the jobs, and return the results that are in by the deadline, or by `leave_at` to `claim` the rest later.

        Each job has at least `stagger` seconds to itself before the next one starts, so quick jobs run one by one.
        """
        budget = max(deadline - time.monotonic(), 0)
        until = min(deadline, leave_at)
        started = {key: _Call(job) for key, job in jobs.items() if key not in self._late and key not in self._took}
        self._start_in_turn(list(started.values()), stagger, until)
        # Keys that were late or stuck go last, so that they do not use up the time of the sound ones.
        for key in sorted((key for key in jobs if key not in started), key=self._late.__contains__):
            if late := self._late.get(key):
                if not late.ends_by(min(until, late.started + budget)):
                    continue
                # Its result belongs to an earlier collection. All that it tells us is how long to expect.
                self._took[key] = self._late.pop(key).duration or 0
            was_stuck = self._took.pop(key, 0) > 0.9 * budget
            call = started[key] = _Call(jobs[key], was_stuck)
            self._start_in_turn([call], stagger, until)
        self._late |= {key: call for key, call in started.items() if not call.ends_by(until)}
        return {key: started[key].result() for key in jobs if key in started and key not in self._late}

    def _start_in_turn(self, calls: Sequence[_Call[T]], stagger: float, until: float) -> None:
        """Return when every call has been started, and the last has had its time to itself."""
        waiting = deque(calls)
        while first := _take(waiting):
            left = len(waiting)
            self._workers.start(partial(_run_in_turn, first, waiting))
            while not calls[-1].ends_by(min(until, time.monotonic() + stagger)) and len(waiting) < left:
                left = len(waiting)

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
