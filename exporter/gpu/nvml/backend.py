"""The serving process's side of NVML: it asks the child, and replaces one that hangs, dies or is outdated.

An NVML call can hang for ever or crash its process, so every call is made in a child, which reads each GPU on a thread
of its own. Here, `read` runs `_collect` on a helper thread and waits for it only until the deadline. `SingleFlight`
starts no second `_collect` while one runs, so the child's pipes and the state about GPUs need no lock. Other threads
only copy the Xid counts, and `close` sets a flag and kills the child, which ends any wait for its reply.

A GPU whose call hangs costs one thread in the child, which reports it as stuck and goes on with the others. A child
that does not reply at all is killed and never waited for, since a process that is stuck in the driver may not die.
While two such processes remain, no new one is started.

The child marks each GPU that it is reading in a few bytes of shared memory, which outlast it. If it crashes with one
GPU to blame, the next child leaves that GPU out. If all GPUs hang together, the first may hold a lock that the others
wait for, and is left out likewise. A GPU that was left out is tried again after a pause that doubles each time.
"""

import contextlib
import logging
import math
import mmap
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

from exporter import process
from exporter.gpu.fields import IDENTITY, canonical, split_header
from exporter.gpu.nvml.messages import MAX_GPUS, Reply, Request, Start, receive, send
from exporter.gpu.readings import HUNG, NO_CODE, Gpu, Options, Reading, Xid
from exporter.gpu.single_flight import SingleFlight

_log = logging.getLogger(__name__)

_MAX_ABANDONED = 2
_MAX_ATTEMPTS = 4
_MAX_XID_SERIES = 2048
_LONGEST_PAUSE = 600.0
_TIMEOUTS_TO_START = 6
"""Without persistence mode `nvmlInit` can outlast a collection, and a child that is killed for it starts from zero."""
_CRASHED = "crashed the NVML library"
_NO_ANSWER = Reply(code=NO_CODE, error="NVML does not answer")


class _Child:
    def __init__(self, start: Start) -> None:
        board = os.memfd_create("nvml-board")
        try:
            os.ftruncate(board, MAX_GPUS)
            self._board = mmap.mmap(board, MAX_GPUS)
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
        self._opened: int | None = None
        self.is_starting = True
        send(self._requests, start)

    def ask(self, request: Request) -> Reply:
        seconds = self._timeout
        if self._opened is None:
            seconds *= _TIMEOUTS_TO_START
        send(self._requests, request)
        reply = receive(self._replies, time.monotonic() + seconds + 0.1)
        assert isinstance(reply, Reply)
        self.is_starting, self._opened = reply.opened != self._opened, reply.opened
        return reply

    def busy(self) -> set[int]:
        return {index for index, mark in enumerate(self._board[:]) if mark}


class NvmlBackend:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._calls: SingleFlight[None, Reply] = SingleFlight()
        self._child: _Child | None = None
        self._abandoned: list[process.Child] = []
        self._closed = False
        self._count = 0
        self._serves_any = False
        self._stuck: tuple[int, ...] = ()
        self._all_stuck_since = math.inf
        self._left_out: dict[int, str] = {}
        self._retry_at: float | None = None
        self._first_pause = self._pause = min(3 * options.timeout, 60)
        self._xids: dict[tuple[str, int], Xid] = {}
        self._unconfirmed = options.selection.include

    def start(self) -> None:
        """NVML delivers no Xid from before a client attached, so attach now."""
        self._calls.gather({None: partial(self._collect, time.monotonic() + 1)}, deadline=0)

    def close(self) -> None:
        self._closed = True
        if child := self._child:
            process.kill(child.process)

    def read(self, deadline: float) -> Reading:
        reply = self._calls.gather({None: partial(self._collect, deadline)}, deadline).get(None, _NO_ANSWER)
        timed_out = reply is _NO_ANSWER or bool(reply.stuck)
        reading = Reading("nvml", reply.gpus, reply.code, reply.error, timed_out, list(self._xids.values()))
        if self._unconfirmed and reading.success:
            self._warn_of_missing_fields(reply.gpus)
        return reading

    def _warn_of_missing_fields(self, gpus: list[Gpu]) -> None:
        served = {*IDENTITY, *(canonical(split_header(header)[0]) for gpu in gpus for header in gpu.fields)}
        wanted, self._unconfirmed = filter(self._options.selection.wants, self._unconfirmed), ()
        if missing := [name for name in wanted if canonical(name) not in served]:
            _log.warning("left out fields that NVML has no value for", extra={"fields": ",".join(missing)})

    def _collect(self, deadline: float) -> Reply:
        """The only code that touches the child. `_calls` runs one call of it at a time."""
        started = time.monotonic()
        self._retry_if_due()
        for _ in range(_MAX_ATTEMPTS):
            was_running = self._child is not None
            self._abandoned = [child for child in self._abandoned if not process.gone(child)]
            if self._closed or (not was_running and len(self._abandoned) >= _MAX_ABANDONED):
                return _NO_ANSWER
            try:
                reply = self._ask(deadline)
            except TimeoutError:
                self._abandon()
                return _NO_ANSWER
            except (EOFError, OSError) as error:
                reply = self._after_crash(error)
                if self._left_out or was_running:
                    continue
                break
            if reply.spent:
                self._abandon()
                if was_running:
                    _log.info("starting NVML afresh", extra={"reason": reply.error})
                    continue
            elif self._indexes_moved(reply) and self._left_out:
                self._left_out = {}
                continue
            break
        return self._after_reply(reply, started)

    def _ask(self, deadline: float) -> Reply:
        self._child = self._child or _Child(Start(self._options, self._stuck))
        time_to_reply = min(0.25, max(deadline - time.monotonic(), 0) / 5)
        reply = self._child.ask(Request(deadline - time_to_reply, self._left_out))
        for uuid, code, count, last_seen in reply.xids:
            earlier = self._xids.get((uuid, code))
            if earlier or len(self._xids) < _MAX_XID_SERIES:
                self._xids[uuid, code] = Xid(uuid, code, count + (earlier.count if earlier else 0), last_seen)
        return reply

    def _indexes_moved(self, reply: Reply) -> bool:
        """When a GPU leaves the list, its index goes to another."""
        before, self._count = self._count, len(reply.gpus)
        return before not in (0, self._count)

    def _after_crash(self, error: Exception) -> Reply:
        """Leave out the GPU that the library was asked about when it died, if there is no doubt which that was."""
        if not (child := self._child):
            return Reply(code=NO_CODE, error=f"cannot start the NVML process: {error}")
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(0.1)
        busy = child.busy()
        culprits = busy - set(self._stuck) or busy
        if len(culprits) == 1:
            self._left_out[culprits.pop()] = _CRASHED
        self._abandon()
        message = f"the NVML process ended with status {child.process.returncode}"
        if not self._closed:
            _log.warning(message, extra={"gpus": ",".join(map(str, sorted(busy)))})
        return Reply(code=NO_CODE, error=message)

    def _after_reply(self, reply: Reply, started: float) -> Reply:
        self._stuck = reply.stuck
        self._serves_any = any(gpu.info for gpu in reply.gpus)
        all_stuck = len(reply.stuck) > 1 and not self._serves_any and self._child and not self._child.is_starting
        self._all_stuck_since = min(self._all_stuck_since, started) if all_stuck else math.inf
        if time.monotonic() - self._all_stuck_since > 0.7 * self._options.timeout and not self._abandoned:
            # The first call to hang may hold a lock that the others wait for. A process without that GPU will tell.
            self._left_out[reply.stuck[0]] = HUNG
            self._all_stuck_since = math.inf
            self._abandon()
        if not self._stuck and not self._left_out:
            self._retry_at, self._pause = None, self._first_pause
            return reply
        if self._retry_at is None:
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return replace(reply, code=reply.code or NO_CODE)

    def _retry_if_due(self) -> None:
        """Give the GPUs that were left out another try, but never beside a process that would not die.

        A child that serves the others is not given up for a GPU that is merely stuck: the next may hang in `nvmlInit`.
        """
        if self._retry_at is None or time.monotonic() < self._retry_at:
            return
        self._retry_at = None
        if all(map(process.gone, self._abandoned)):
            hung = tuple(index for index, reason in self._left_out.items() if reason == HUNG)
            self._stuck += hung
            if hung or (self._stuck and not self._serves_any):
                self._abandon()
            self._left_out = {}

    def _abandon(self) -> None:
        if self._child:
            process.kill(self._child.process)
            self._abandoned.append(self._child.process)
            self._child = None
