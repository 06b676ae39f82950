"""The controller's loops: look, decide, write, and look again. It remembers nothing that the cluster does not hold."""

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
from remediator.cluster.gpurepair import WORKING, Phase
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
        self._line: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._busy: set[str] = set()
        self._retrying: set[str] = set()
        self._listening_since: datetime | None = None

    async def run(self, crowded: Callable[[], bool]) -> None:
        """While intake is `crowded` it goes first: until an incident is stored, Alertmanager keeps calling."""
        workers = (self._work(crowded) for _ in range(_WORKERS))
        await asyncio.gather(self.state.follow(), self._tick(), self._admit(), *workers)

    def _context(self) -> Context | None:
        """None while there is nothing to go by."""
        state = self.state
        if not state.connected or state.fleet is None or self._listening_since is None:
            return None
        kured = tuple(state.kured.items.values())
        return Context(self.policy, state.fleet, state.census, clock.now(), self._listening_since, kured)

    def _touch(self, node: str) -> None:
        if node not in self._waiting:
            self._waiting.add(node)
            if node not in self._busy:
                self._line.put_nowait(node)

    def _retry_later(self, node: str) -> None:
        """Keep one timer for each node. With one for each failure, a lasting error would be retried ever faster."""

        def retry() -> None:
            self._retrying.discard(node)
            self._touch(node)

        if node not in self._retrying:
            self._retrying.add(node)
            asyncio.get_running_loop().call_later(_RETRY_PAUSE, retry)

    async def _tick(self) -> None:
        """Deadlines pass, windows open and pods end without any watch saying so."""
        state, surroundings = self.state, None
        for second in itertools.count():
            while not state.connected:
                self._listening_since = None
                await asyncio.sleep(0.05)
            if self._listening_since is None:
                state.take_census()
                self._listening_since, surroundings = clock.now(), None
            before, context = surroundings, self._context()
            surroundings = context and _surroundings(context)
            if surroundings != before or not context or second % _SWEEP == 0:
                for name in sorted(state.involved()):
                    self._touch(name)
                state.queue_changed.set()
            elif context:
                self._poll(context, second)
            await asyncio.sleep(1)

    def _poll(self, context: Context, second: int) -> None:
        for repair in self.state.repairs.items.values():
            status = repair.status
            if status.phase in WORKING:
                age = (context.now - repair.since).total_seconds()
                due = second % max(1, min(int(age) // 10, _SLOWEST_POLL)) == 0
            else:
                silent = status.phase == Phase.PENDING and context.now >= repair.since + self.policy.timeouts.agent
                due = silent or status.reason == "Retry"
            if due:
                self._touch(repair.node)

    async def _work(self, crowded: Callable[[], bool]) -> None:
        while True:
            if crowded():
                await asyncio.sleep(1)
            name = await self._line.get()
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
                self._line.put_nowait(name)

    async def _reconcile(self, name: str) -> None:
        if self._context() is None:
            return
        case = await self._look(name)
        if (context := self._context()) and (action := step(case, context)):
            await self.writer.apply(action)
            if not isinstance(action, Evict | Prune):
                self._touch(name)

    async def _look(self, name: str) -> Case:
        """No resourceVersion guards an eviction, so one is decided on what the API server says at that moment."""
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
                if getattr(error, "status", 0) not in _OVERTAKEN:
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
        action = context and queue.admit(state.queued.values(), state.case, context)
        cost = time.thread_time() - started
        if action:
            await self.writer.set_ledger(action)
        await asyncio.sleep(150 * cost)  # This pass visits the whole fleet, so a larger one gets fewer of them.


def _surroundings(context: Context) -> object:
    """What can block or free every waiting repair at once."""
    census = context.census
    return (
        context.fleet.paused,
        context.policy.in_window(context.now),
        context.kured,
        census.kured,
        census.control_plane,
    )
