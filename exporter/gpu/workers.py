"""Threads that are used again, since starting one costs more than reading a GPU.

`ThreadPoolExecutor` does not fit: it queues a job behind threads that hang, and waits for them at the exit. Here a job
always starts at once, on an idle thread or else on a new one. An idle thread waits on a queue of its own, and only the
caller that has taken that queue from the list puts a job into it.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_MOST_IDLE = 2

_Job = Callable[[], object]


class Workers:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job]] = []

    def start(self, job: _Job) -> None:
        """Raise RuntimeError if the job needs a new thread, and none can start."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            inbox.get()()
            if len(self._idle) >= _MOST_IDLE:
                return
            self._idle.append(inbox)
