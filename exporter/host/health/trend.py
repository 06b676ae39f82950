"""Tells what a counter has done lately from what it had counted before anyone looked."""

from collections import deque
from collections.abc import Iterable

from exporter.host.facts.health import Recent

MINUTE, HOUR, DAY = 60, 3600, 86400
_WINDOWS = (10 * MINUTE, HOUR, 6 * HOUR, DAY)  # those of `Recent`


class Trend:
    def __init__(self) -> None:
        self._value: int | None = None
        self._since = self._now = 0.0
        self._steps: deque[tuple[float, int]] = deque()  # the time and size of each increase in the past day

    def add(self, now: float, value: int) -> None:
        """Take a reading. A counter that went back was reset, which is no increase."""
        if self._value is None:
            self._since = now
        elif value > self._value:
            self._steps.append((now, value - self._value))
        self._value, self._now = value, now
        while self._steps and self._steps[0][0] <= now - DAY:
            self._steps.popleft()

    @property
    def watched_for(self) -> float:
        return self._now - self._since

    def increase(self, seconds: float) -> int:
        return sum(step for time, step in self._steps if time > self._now - seconds)

    def recent(self) -> Recent:
        return Recent(*map(self.increase, _WINDOWS))


def recent(ages: Iterable[float]) -> Recent:
    """Count events by how many seconds ago they happened."""
    ages = list(ages)
    return Recent(*(sum(age < window for age in ages) for window in _WINDOWS))
