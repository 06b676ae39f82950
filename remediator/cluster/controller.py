"""The controller's loops look at the cluster, decide, write, and look again.

They remember nothing that the cluster does not hold, and all run on one event loop:

- The informers (`State`) keep a copy of the objects, and call `_touch` for each node whose objects have changed.
- `_tick` touches nodes for what no watch reports: a deadline passes, a window opens, or a pod ends.
- Eight `_work` tasks take touched nodes from a queue, and make at most one decision for each. A node is queued once,
  and never given to two workers. If it is touched while a worker has it, it is queued again when that worker is done.
- `_admit` is the only task that writes the fleet's ledger.

A decision may rest on an old copy, and other replicas decide at the same time. That is safe, because a write names the
resourceVersion that it was decided on and fails if the object has changed. An eviction cannot name one, and an object
that is absent has none, so `_look` asks the API server about both just before it decides. Nor can a Node's version
vouch for the repair that a taint or a cordon is for, so such a write is decided a second time, on objects read afresh.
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
from remediator.cluster.decide import handover, phases, queue, view
from remediator.cluster.decide.step import changes_the_fence, rests_on_other_objects, step
from remediator.cluster.decide.view import Case, Context, Evict, Prune, SetLedger
from remediator.cluster.gpurepair import JOBS, RETRY, WORKING, Phase, Repair
from remediator.cluster.nodes import Pod
from remediator.cluster.policy import Policy
from remediator.cluster.state import State
from remediator.cluster.writes import Writer

_log = logging.getLogger(__name__)

_WORKERS = 8
_SWEEP = 60  # seconds between looks at every node, for what the clock alone changes
_SLOWEST_POLL = 10
_POLLS_A_SECOND = 10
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
        self._pods_are_old: set[str] = set()  # the nodes whose pods a waiting repair may list again
        self._listening_since: datetime | None = None

    async def run(self, crowded: Callable[[], bool]) -> None:
        """Run for ever. The workers slow down while intake is `crowded`, so that incidents are stored first."""
        workers = (self._work(crowded) for _ in range(_WORKERS))
        await asyncio.gather(self.state.follow(), self._tick(), self._admit(), *workers)

    def _context(self) -> Context | None:
        """Return what a decision needs to know of the fleet, or None while that is not known."""
        state = self.state
        if not state.connected or state.fleet is None or state.fleet.damaged or self._listening_since is None:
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
            if not state.connected or self._listening_since is None:
                await self._wait_for_the_api_server()
                surroundings = None
            before, context = surroundings, self._context()
            surroundings = _surroundings(context) if context else None
            if surroundings != before or not context or second % _SWEEP == 0:
                for name in sorted(state.involved()):
                    self._touch(name)
                    if second % _SWEEP == 0:
                        self._pods_are_old.add(name)
                state.queue_changed.set()
            elif context:
                self._poll(context, second)
            await asyncio.sleep(1)

    async def _wait_for_the_api_server(self) -> None:
        before, lost = self._listening_since, clock.now()
        self._listening_since = None
        while not self.state.connected:
            await asyncio.sleep(0.05)
        self.state.take_census()
        self._listening_since = view.listening_since(before, lost, clock.now())

    def _poll(self, context: Context, second: int) -> None:
        # A look at a repair that is under way may cost three requests. The more there are, the rarer each one's turn.
        shortest = len(self.state.occupying) // _POLLS_A_SECOND
        for repair in self.state.timed.values():
            if _is_due(repair, context, second, shortest):
                self._pods_are_old.add(repair.node)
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
        if (context := self._context()) is None:
            return
        case = await self._look(name, context)
        context = self._context()  # The connection may have gone during the look.
        action = step(case, context) if context else None
        if action and rests_on_other_objects(action):
            await self.state.catch_up(name)
            await self.state.confirm_absences(lambda: [name])
            # The Node stays as it was seen before the others, so the write fails if it has changed since.
            fresh = self.state.case(name)
            pods = case.pods if fresh.current == case.current else None
            context, case = self._context(), replace(fresh, node=case.node, pods=pods)
            action = step(case, context) if context else None
        if action is None or context is None:
            return
        try:
            await self.writer.apply(action)
        except ApiError as error:
            # A cluster that forbids the taint must not keep the node from its repair, or a person from a cancel.
            refused = changes_the_fence(action) and error.status not in (0, *_OVERTAKEN)
            action = step(case, context, fencing=False) if refused else None
            if action is None:
                raise
            _log.warning("cannot change the fence", extra={"node": name, "error": str(error)})
            await self.writer.apply(action)
        if not isinstance(action, Evict | Prune):  # After those two, looking again at once would repeat them.
            self._touch(name)

    async def _look(self, name: str, context: Context) -> Case:
        """Return a node's objects. If pods may be evicted, they are read afresh from the API server."""
        state, pods = self.state, None
        case, again = state.case(name), name in self._pods_are_old
        self._pods_are_old.discard(name)
        if case.current and phases.needs_pods(case):
            pods = await self._pods(name, {})
            await asyncio.gather(state.nodes.refresh(name), state.repairs.refresh(case.current.name))
        elif handover.needs_pods(case, context):
            pods = await self._pods(name, {})
            await state.catch_up(name)
        elif phases.plans_with_pods(case, context, again):
            try:  # The server's cache will do, since the drain looks again.
                pods = await self._pods(name, {"resourceVersion": "0"})
            except ApiError as error:  # The fence must not wait for this.
                _log.warning("cannot list pods", extra={"node": name, "error": str(error)})
                self._retry_later(name)
        await state.confirm_absences(lambda: [name])
        fresh = state.case(name)
        if pods is not None and fresh.current == case.current:
            return replace(fresh, pods=pods)
        return fresh

    async def _pods(self, node: str, query: dict[str, str]) -> list[Pod]:
        listed = await self._api.call("GET", "/api/v1/pods", query=query | {"fieldSelector": f"spec.nodeName={node}"})
        return [replace(pod, refusal=self.writer.refusal(pod)) for pod in map(nodes.parse_pod, listed["items"])]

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
            except Exception:
                _log.exception("cannot decide on the fleet's ledger")
                await asyncio.sleep(1)

    async def _admit_once(self) -> None:
        state = self.state
        if not state.connected:
            return
        if state.fleet is None:
            await state.fleets.refresh(names.FLEET)
        if state.fleet is None or state.fleet.damaged:
            await self._rebuild_ledger()
        await state.confirm_absences(state.in_the_ledger)
        started = time.thread_time()
        state.take_census()
        action = None
        if context := self._context():
            action = queue.admit(
                state.queued.values(), state.case, context, state.faulty.values(), state.occupying.values()
            )
            action = action or handover.admit(state.given_up, state.case, context)
        cost = time.thread_time() - started
        if action:
            await self.writer.set_ledger(action)
        await asyncio.sleep(150 * cost)  # This pass visits the whole fleet, so a larger one gets fewer of them.

    async def _rebuild_ledger(self) -> None:
        """Make the ledger for a new fleet, or anew after an edit by hand. An old view would miss places in use."""
        state, fleet = self.state, self.state.fleet
        await state.repairs.refresh_all()
        await state.nodes.refresh_all()
        cases = map(state.case, sorted({*state.nodes.items, *state.involved()}))
        if fleet is None:
            await self.writer.create_ledger(queue.rebuilt(cases))
        else:
            await self.writer.set_ledger(SetLedger(fleet, queue.rebuilt(cases, fleet.ledger)))
            _log.warning("rebuilt the fleet's ledger, which was edited by hand or written by an earlier release")
        for name in sorted(state.involved()):
            self._touch(name)


def _is_due(repair: Repair, context: Context, second: int, shortest: int) -> bool:
    """Return whether to look at a repair in this second. One that is under way is polled less often as it ages."""
    status = repair.status
    if status.phase in WORKING:
        age = int((context.now - repair.since).total_seconds())
        interval = max(1, min(max(age // 10, shortest), _SLOWEST_POLL))
        return (second + status.ticket // 2) % interval == 0
    if status.reason == JOBS:  # The offset keeps many such repairs from listing their pods in the same second.
        interval = max(1, min(int((context.now - repair.since).total_seconds()) // 10, _SWEEP // 2))
        return (second + repair.version) % interval == 0
    if status.faults and not status.fence and second % _SLOWEST_POLL == 0:
        return True  # The fence's cap may have filled up since the last look.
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
        census.nodes > 1,
    )
