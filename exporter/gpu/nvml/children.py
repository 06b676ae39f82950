"""The NVML child as the serving process sees it, and the bookkeeping of children that will not die.

A child that is given up is killed and not waited for beyond a moment, since a process that is stuck in the driver may
never end. While two such processes remain, no new one is started. `Children` has a lock, because the collection, the
retry of GPUs that were left out and the shutdown each use it from a thread of their own. A `Child` has one user.
"""

import contextlib
import mmap
import os
import subprocess
import sys
import threading
import time

from exporter import process
from exporter.gpu.nvml.messages import BOARD_BYTES, MAX_GPUS, Changes, Reply, Request, Start, receive, send

_MAX_ABANDONED = 2
_SECONDS_TO_DIE = 0.5
_TIMEOUTS_TO_START = 6
"""Without persistence mode `nvmlInit` can outlast a collection, and a child that is killed for it starts from zero."""


class Child:
    def __init__(self, start: Start) -> None:
        board = os.memfd_create("nvml-board")
        try:
            os.ftruncate(board, BOARD_BYTES)
            self._board = memoryview(mmap.mmap(board, BOARD_BYTES)).cast("d")
            self.process = subprocess.Popen(
                [sys.executable, "-SPm", "exporter.gpu.nvml.child", str(board)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[board],
                process_group=0,
            )
        finally:
            os.close(board)
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin.fileno(), self.process.stdout.fileno()
        self._timeout = start.options.timeout
        self._changes = Changes()
        self._has_replied = False
        send(self._requests, start)

    def ask(self, request: Request) -> Reply:
        """Raise TimeoutError if the child is silent, and EOFError or another OSError if it has died."""
        seconds = self._timeout if self._has_replied else self._timeout * _TIMEOUTS_TO_START
        send(self._requests, vars(request))  # pickling a class costs an import at each end
        message = receive(self._replies, time.monotonic() + seconds + 0.1)
        assert isinstance(message, dict)
        self._has_replied = True
        return self._changes.unpack(message)

    def ask_about(self, index: int, seconds: float) -> Reply:
        """Have one GPU read alone. A new child's start does not count against that GPU's time."""
        skip = dict.fromkeys(range(MAX_GPUS), "is not asked")
        if not self._has_replied and (first := self.ask(Request(0, skip))).spent:
            return first
        del skip[index]
        return self.ask(Request(time.monotonic() + seconds, skip))

    def busy(self) -> dict[int, float]:
        """Return when each unfinished read of a GPU began, the oldest first. This outlasts the child."""
        reads = [(began, index) for index, began in enumerate(self._board) if began]
        return {index: began for began, index in sorted(reads)}


class Children:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Child] = set()
        self._abandoned: list[process.Child] = []
        self.closed = False

    def start(self, start: Start) -> Child:
        """Raise TimeoutError while too many earlier ones are stuck, and after `close`."""
        stuck = self.count_stuck()
        with self._lock:
            if self.closed or stuck >= _MAX_ABANDONED:
                raise TimeoutError
            child = Child(start)
            self._running.add(child)
        return child

    def abandon(self, child: Child) -> None:
        process.kill(child.process)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(_SECONDS_TO_DIE)
        with self._lock:
            self._running.discard(child)
            self._abandoned.append(child.process)
        self.count_stuck()  # which closes the pipes of those that have ended

    def count_stuck(self) -> int:
        """Return how many abandoned children have not ended."""
        with self._lock:
            self._abandoned = [each for each in self._abandoned if not process.gone(each)]
            return len(self._abandoned)

    def close(self) -> None:
        """Kill the running children, which ends any wait for a reply."""
        with self._lock:
            self.closed = True
            running = list(self._running)
        for child in running:
            process.kill(child.process)
