"""The controller's loops look at the cluster, decide, write, and look again.

They remember nothing that the cluster does not hold, and all run on one event loop:

- The informers (`State`) keep a copy of the objects, and call `_touch` for each node whose objects have changed.
- `_tick` touches nodes for what no watch reports: a deadline passes, a window opens, or a pod ends.
- Eight `_work` tasks take touched nodes from a queue, and make at most one decision for each. A node is queued once,
  and never given to two workers. If it is touched while a worker has it, it is queued again when that worker is done.
- `_admit` is the only task that writes the fleet's ledger.

A decision may rest on an old copy, and other replicas decide at the same time. That is safe, because a write names the
resourceVersion that it was decided on and fails if the object has changed. An eviction cannot name one, and an object
that is absent has none, so `_look` asks the API server about both just before it decides.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from remediator.cluster import clock, names, nodes
from remediator.cluster.api import Api, ApiError
from remediator.cluster.decide import phases, queue
from remediator.cluster.decide.step import step
from remediator.cluster.decide.view import Case, Context, Evict, Prune
from remediator.cluster.gpurepair import RETRY, WORKING, Phase, Repair
from remediator.cluster.policy import Policy
from remediator.cluster.state import State
from remediator.cluster.writes import Writer

_log = logging.getLogger(__name__)

_WORKERS = 8
_SWEEP = 60  # seconds between looks at every node, for what the clock alone changes
_SLOWEST_POLL = 10
_RETRY_PAUSE = 2
_OVERTAKEN = (404, 409)  # Somebody else wrote first. The watch will bring the news.


class Controller:
    def __init__(self, api: Api, namespace: str, policy: Policy) -> None:
        self.policy = policy
        self.state = State(api, namespace, policy.kured_daemon_set, self._touch)
        self.writer = Writer(api, self.state)
        self._api = api
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._busy: set[str] = set()
        self._retrying: set[str] = set()
        self._listening_since: datetime | None = None

    async def run(self, crowded: Callable[[], bool]) -> None:
        """Run for ever. The workers slow down while intake is `crowded`, so that incidents are stored first."""
        workers = (self._work(crowded) for _ in range(_WORKERS))
        await asyncio.gather(self.state.follow(), self._tick(), self._admit(), *workers)

    def _context(self) -> Context | None:
        """Return what a decision needs to know of the fleet, or None while that is not known."""
        state = self.state
        if not state.connected or state.fleet is None or self._listening_since is None:
            return None
        kured = tuple(state.kured.items.values())
        return Context(self.policy, state.fleet, state.census, clock.now(), self._listening_since, kured)

    def _touch(self, node: str) -> None:
        if node not in self._waiting:
            self._waiting.add(node)
            if node not in self._busy:
                self._queue.put_nowait(node)

    def _retry_later(self, node: str) -> None:
        """Keep one timer for each node. With one for each failure, a lasting error would be retried ever faster."""

        def retry() -> None:
            self._retrying.discard(node)
            self._touch(node)

        if node not in self._retrying:
            self._retrying.add(node)
            asyncio.get_running_loop().call_later(_RETRY_PAUSE, retry)

    async def _tick(self) -> None:
        """Once a second, touch the nodes for which time alone may have changed something."""
        state, surroundings = self.state, None
        for second in itertools.count():
            while not state.connected:
                self._listening_since = None
                await asyncio.sleep(0.05)
            if self._listening_since is None:
                state.take_census()
                self._listening_since = clock.now()
                surroundings = None
            before, context = surroundings, self._context()
            surroundings = _surroundings(context) if context else None
            if surroundings != before or not context or second % _SWEEP == 0:
                for name in sorted(state.involved()):
                    self._touch(name)
                state.queue_changed.set()
            elif context:
                self._poll(context, second)
            await asyncio.sleep(1)

    def _poll(self, context: Context, second: int) -> None:
        for repair in self.state.repairs.items.values():
            if _is_due(repair, context, second):
                self._touch(repair.node)

    async def _work(self, crowded: Callable[[], bool]) -> None:
        while True:
            if crowded():
                await asyncio.sleep(1)
            name = await self._queue.get()
            self._waiting.discard(name)
            self._busy.add(name)
            try:
                await self._reconcile(name)
            except ApiError as error:
                if error.status not in _OVERTAKEN:
                    _log.warning("will try again", extra={"node": name, "error": str(error)})
                self._retry_later(name)
            except Exception:
                _log.exception("cannot decide", extra={"node": name})
            self._busy.discard(name)
            if name in self._waiting:
                self._queue.put_nowait(name)

    async def _reconcile(self, name: str) -> None:
        if self._context() is None:
            return
        case = await self._look(name)
        context = self._context()  # The connection may have gone during the look.
        action = step(case, context) if context else None
        if action is None:
            return
        await self.writer.apply(action)
        if not isinstance(action, Evict | Prune):  # After those two, looking again at once would repeat them.
            self._touch(name)

    async def _look(self, name: str) -> Case:
        """Return a node's objects. If pods may be evicted, they are read afresh from the API server."""
        state, pods = self.state, None
        case = state.case(name)
        if case.current and phases.needs_pods(case):
            listed = await self._api.call("GET", "/api/v1/pods", query={"fieldSelector": f"spec.nodeName={name}"})
            pods = [replace(pod, refusal=self.writer.refusal(pod)) for pod in map(nodes.parse_pod, listed["items"])]
            await asyncio.gather(state.nodes.refresh(name), state.repairs.refresh(case.current.name))
        await state.confirm_absences(lambda: [name])
        fresh = state.case(name)
        if pods is not None and fresh.current == case.current:
            return replace(fresh, pods=pods)
        return fresh

    async def _admit(self) -> None:
        state = self.state
        while True:
            await state.queue_changed.wait()
            state.queue_changed.clear()
            try:
                await self._admit_once()
            except (ApiError, ValueError) as error:
                overtaken = isinstance(error, ApiError) and error.status in _OVERTAKEN
                if not overtaken:
                    _log.warning("cannot update the fleet's ledger", extra={"error": str(error)})
                    await asyncio.sleep(1)
                await asyncio.sleep(0.1)
                state.queue_changed.set()

    async def _admit_once(self) -> None:
        state = self.state
        if not state.connected:
            return
        if state.fleet is None:
            await state.fleets.refresh(names.FLEET)
        if state.fleet is None:
            await self.writer.create_ledger(queue.rebuilt(map(state.case, state.nodes.items)))
        await state.confirm_absences(lambda: [slot.node for slot in state.slots])
        started = time.thread_time()
        state.take_census()
        context = self._context()
        action = queue.admit(state.queued.values(), state.case, context) if context else None
        cost = time.thread_time() - started
        if action:
            await self.writer.set_ledger(action)
        await asyncio.sleep(150 * cost)  # This pass visits the whole fleet, so a larger one gets fewer of them.


def _is_due(repair: Repair, context: Context, second: int) -> bool:
    """Return whether to look at a repair in this second. One that is under way is polled less often as it ages."""
    status = repair.status
    if status.phase in WORKING:
        age = int((context.now - repair.since).total_seconds())
        interval = max(1, min(age // 10, _SLOWEST_POLL))
        return second % interval == 0
    agent_is_late = status.phase == Phase.PENDING and context.now >= repair.since + context.policy.timeouts.agent
    return agent_is_late or status.reason == RETRY


def _surroundings(context: Context) -> object:
    """Return the things that can block or free every waiting repair at once."""
    census = context.census
    return (
        context.fleet.paused,
        context.policy.in_window(context.now),
        context.kured,
        census.kured,
        census.control_plane,
    )
