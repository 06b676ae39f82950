"""The serving process's side of NVML: it asks the child, and leaves out a GPU that takes the others down with it.

An NVML call can hang for ever or crash its process, so every call is made in a child. Here, `read` runs `_collect` on a
helper thread and waits for it only until the deadline. `SingleFlight` runs one `_collect` or `_look_for_a_lock` at a
time, so the child's pipes and the state about GPUs need no lock. Other threads only copy the Xid counts, add to the
queue of recovered GPUs, or kill the children.

A GPU whose call merely hangs costs one thread in the child, which goes on with the others. Two faults cost the whole
child: a crash, and a hang that holds a lock which the other calls wait for. The next child then leaves the culprit out.
To find it, the child notes in shared memory when it began each read that has not ended. Where that leaves no doubt,
it names the culprit. Otherwise a new child reads the suspects one at a time, so that a crash or a hang can have only
one cause. After a lock all GPUs are suspects, since those that waited for it may have faults of their own.

A GPU that was left out is tried again after a pause that doubles each time. That happens in a child of its own, on
another thread, so a GPU that is still faulty does not disturb the others again.
"""

import contextlib
import logging
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from exporter.gpu.fields import IDENTITY, canonical, split_header
from exporter.gpu.nvml.children import Child, Children
from exporter.gpu.nvml.messages import Reply, Request, Start
from exporter.gpu.readings import HUNG, NO_CODE, Gpu, Options, Reading, Xid
from exporter.gpu.single_flight import SingleFlight

_log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 8
_MAX_XID_SERIES = 2048
_LONGEST_PAUSE = 600.0
_CLEAR_LEAD = 0.2
"""A read that began this many seconds before any other got stuck by itself."""
# These are shares of the time-out.
_SUSPECT_A_LOCK_AFTER = 0.7
_TIME_TO_SHOW_A_LOCK = 0.2
_TIME_ALONE = 0.3

_CRASHED = "crashed the NVML library"
_NO_ANSWER = Reply(code=NO_CODE, error="NVML does not answer")


class NvmlBackend:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._calls: SingleFlight[None, Reply | None] = SingleFlight()
        self._retries: SingleFlight[None, None] = SingleFlight()
        self._children = Children()
        self._child: Child | None = None
        self._count = 0
        self._serves_any = False
        self._stuck: tuple[int, ...] = ()
        self._unlocked_at = 0.0  # a GPU answered a request of this time, so no read from before then holds a lock
        self._opened_at = 0.0
        self._may_be_locked = False
        self._left_out: dict[int, str] = {}
        self._recovered: deque[int] = deque()
        self._retry_at: float | None = None
        self._first_pause = self._pause = min(3 * options.timeout, 60)
        self._xids: dict[tuple[str, int], Xid] = {}
        self._unconfirmed = options.selection.include

    def start(self) -> None:
        """NVML delivers no Xid from before a client attached, so attach now."""
        self._calls.gather({None: partial(self._collect, time.monotonic() + 1)}, deadline=0)

    def close(self) -> None:
        self._children.close()

    def read(self, deadline: float) -> Reading:
        reply = self._calls.gather({None: partial(self._collect, deadline)}, deadline).get(None) or _NO_ANSWER
        if self._may_be_locked:  # this scrape has used up its time, and the next should not have to
            self._calls.gather({None: self._look_for_a_lock}, deadline=0)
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
        self._may_be_locked = False
        self._retry_if_due()
        for _ in range(_MAX_ATTEMPTS):
            was_running, left_out = self._child is not None, len(self._left_out)
            try:
                reply = self._ask(deadline)
            except TimeoutError:
                self._after_a_lock()
                return _NO_ANSWER
            except (EOFError, OSError) as error:
                reply = self._after_a_crash(error)
                if was_running or len(self._left_out) > left_out:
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
        return self._after_reply(reply)

    def _running_child(self) -> Child:
        self._child = self._child or self._children.start(Start(self._options, self._stuck))
        return self._child

    def _ask(self, deadline: float) -> Reply:
        child, asked_at = self._running_child(), time.monotonic()
        time_to_reply = min(0.25, max(deadline - asked_at, 0) / 5)
        reply = child.ask(Request(deadline - time_to_reply, self._left_out))
        self._count_xids(reply)
        self._stuck, self._opened_at = reply.stuck, reply.opened_at
        self._serves_any = any(gpu.info for gpu in reply.gpus)
        if self._serves_any:
            self._unlocked_at = asked_at
        return reply

    def _count_xids(self, reply: Reply) -> None:
        for uuid, code, count, last_seen in reply.xids:
            earlier = self._xids.get((uuid, code))
            if earlier or len(self._xids) < _MAX_XID_SERIES:
                self._xids[uuid, code] = Xid(uuid, code, count + (earlier.count if earlier else 0), last_seen)

    def _indexes_moved(self, reply: Reply) -> bool:
        """When a GPU leaves the list, its index goes to another."""
        before, self._count = self._count, len(reply.gpus)
        return before not in (0, self._count)

    def _after_reply(self, reply: Reply) -> Reply:
        if not reply.stuck and not self._left_out:
            self._retry_at, self._pause = None, self._first_pause
            return reply
        if self._retry_at is None:
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        # While a GPU is being opened the others wait, which takes seconds without persistence mode.
        stuck_since = max(min(self._possible_holders().values(), default=time.monotonic()), self._opened_at)
        self._may_be_locked = time.monotonic() - stuck_since > _SUSPECT_A_LOCK_AFTER * self._options.timeout
        return replace(reply, code=reply.code or NO_CODE)

    def _possible_holders(self) -> dict[int, float]:
        """Return the unfinished reads that no GPU has been seen to get past, the oldest first."""
        busy = self._child.busy() if self._child else {}
        return {index: began for index, began in busy.items() if began > self._unlocked_at}

    def _look_for_a_lock(self) -> None:
        """Ask once more. If no GPU answers now, not even those that just did, they wait for one that hangs."""
        self._may_be_locked = False
        opened_at = self._opened_at
        try:
            reply = self._ask(time.monotonic() + _TIME_TO_SHOW_A_LOCK * self._options.timeout)
        except TimeoutError:
            self._after_a_lock()
        except (EOFError, OSError) as error:
            self._after_a_crash(error)
        else:
            if len(reply.stuck) > 1 and not self._serves_any and self._opened_at == opened_at:
                self._after_a_lock()

    def _after_a_lock(self) -> None:
        """Replace a child that reads nothing any more, and leave out the GPUs that hang by themselves."""
        busy = self._child.busy() if self._child else {}
        holders = list(self._possible_holders().items())
        self._abandon()
        if not holders:
            return
        # Asking a GPU that is known to hang would risk one more process that cannot be killed.
        self._left_out |= {index: HUNG for index in busy if index not in dict(holders)}
        (first, began), others = holders[0], holders[1:]
        if not others or others[0][1] - began >= _CLEAR_LEAD:
            self._left_out[first] = HUNG
        self._stuck = ()
        for index in range(self._count):
            if index not in self._left_out and not self._try_alone(index):
                break

    def _after_a_crash(self, error: Exception) -> Reply:
        if not (child := self._child):
            return Reply(code=NO_CODE, error=f"cannot start the NVML process: {error}")
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(0.1)
        busy = list(child.busy())
        self._abandon()
        message = f"the NVML process ended with status {child.process.returncode}"
        if not self._children.closed:
            _log.warning(message, extra={"gpus": ",".join(map(str, sorted(busy)))})
        suspects = [index for index in busy if index not in self._stuck] or busy
        if len(suspects) == 1:
            self._left_out[suspects[0]] = _CRASHED
        else:
            self._find_the_crash(reversed(suspects))  # the older reads were more likely hanging
        return Reply(code=NO_CODE, error=message)

    def _find_the_crash(self, suspects: Iterable[int]) -> None:
        self._stuck = ()
        for index in suspects:
            if not self._try_alone(index) or self._left_out.get(index) == _CRASHED:
                break

    def _try_alone(self, index: int) -> bool:
        """Read one GPU, and leave it out if it hangs or crashes. Return False if NVML fails whatever the GPU."""
        try:
            child = self._running_child()
            reply = child.ask_about(index, _TIME_ALONE * self._options.timeout)
        except (EOFError, OSError) as error:
            was_read = self._child is not None and index in self._child.busy()
            if was_read:
                self._left_out[index] = HUNG if isinstance(error, TimeoutError) else _CRASHED
            self._abandon()
            return was_read
        self._count_xids(reply)
        if reply.stuck:
            self._left_out[index] = HUNG
        if reply.stuck or reply.spent:
            self._abandon()
        return not reply.spent

    def _retry_if_due(self) -> None:
        """Give the GPUs that were left out another try, but never beside a process that would not die.

        A child that serves the others is not given up for a GPU that is merely stuck: the next may hang in `nvmlInit`.
        """
        while self._recovered:
            self._left_out.pop(self._recovered.popleft(), None)
        if self._retry_at is None or time.monotonic() < self._retry_at:
            return
        self._retry_at = None
        if self._children.count_stuck():
            return
        if self._stuck and not self._serves_any:
            self._abandon()
        if self._left_out:
            self._retries.gather({None: partial(self._retry, list(self._left_out))}, deadline=0)

    def _retry(self, indexes: Sequence[int]) -> None:
        """Read each GPU in a new child. This runs beside the collections."""
        for index in indexes:
            if self._children.count_stuck():
                return
            with contextlib.suppress(EOFError, OSError):
                child = self._children.start(Start(self._options, ()))
                try:
                    reply = child.ask_about(index, 0.9 * self._options.timeout)
                finally:
                    self._children.abandon(child)
                if reply.gpus and not reply.stuck:
                    self._recovered.append(index)

    def _abandon(self) -> None:
        if self._child:
            self._children.abandon(self._child)
            self._child = None
