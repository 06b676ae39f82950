"""The agent diagnoses its own node when asked, and runs what the controller has admitted. It listens on no port.

Three tasks share one event loop, and call the engine in threads because it blocks:

- The informer follows this node's GpuRepairs, and sets `_news` when one changes.
- `_serve` compares the current GpuRepair with the journal, and does the one thing that is due: diagnose, open a run,
  ask it to stop, or report how far it is. It never waits for a repair, so it can cancel one. It also watches the
  faults for which an ended repair keeps the node fenced, and reports when they have gone.
- `_carry_on` advances the open run. It needs neither the API server nor `_serve`, so a repair that has begun goes on
  through an outage, a restart of the agent and its own reboot.

The agent remembers nothing that matters outside the engine's journal on the host. Two rules keep it in step with the
controller. First, it writes `starting` before it acts, and that write fails if the GpuRepair has changed. So either the
controller sees that a run may exist and keeps the node, or the agent learns that the order was withdrawn. Second, each
run is labelled with the GpuRepair's UID and round, and the engine runs a label only once. So no restart repeats a run.

A journal that cannot be read or written stops repairs, but not diagnoses: the reports then say what is wrong with it.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from exporter.host import system
from remediator.cluster import alerts, clock, codec, gpurepair, names, reports
from remediator.cluster.api import Api, ApiError, repairs_path
from remediator.cluster.decide.view import Case
from remediator.cluster.gpurepair import (
    NOT_VERIFIED,
    QUARANTINED,
    REPAIR_FAILED,
    TEST_FAILED,
    WAITING,
    AgentStatus,
    Attempt,
    Phase,
    PlanStatus,
    Repair,
    RunStatus,
)
from remediator.cluster.informer import Informer
from remediator.errors import RepairError
from remediator.execute import journal
from remediator.execute.engine import BusyError, ChangedError, Engine
from remediator.execute.job import StepTimeouts

_log = logging.getLogger(__name__)

_OUR_RUNS = "gpurepair/"
_NEED_THE_GPUS_FREE = {"gpu_reset", "driver_reload"}
_WATCH_SECONDS = 300
_LONGEST_PAUSE = 10
_PAUSE = 3
_IDLE_PAUSE = 30
_LONGEST_PAUSE_FOR_THE_DISK = 3600
_TIME_TO_RELABEL = 30


@dataclass(frozen=True)
class Waits:
    """How long the agent waits, in seconds."""

    diagnosis: float  # between looks at a fault whose repair is waiting
    holders: float  # for paused GPU clients to end


class Agent:
    def __init__(self, api: Api, namespace: str, node: str, engine: Engine, waits: Waits) -> None:
        self._api, self._path, self._node, self._engine, self._waits = api, repairs_path(namespace), node, engine, waits
        self._namespace = namespace
        only_ours = {"labelSelector": f"{names.NODE_LABEL}={gpurepair.node_label(node)}"}
        self._repairs = Informer(api, self._path, gpurepair.parse, self._changed, only_ours)
        self._news, self._run_begun = asyncio.Event(), asyncio.Event()
        self._diagnosed = 0.0
        self._watched = -math.inf  # when the faults of ended repairs were last looked at
        self._vanished = -math.inf  # when a repair last left the watch without being deleted in an orderly way
        self._waiting_for_holders = ("", 0.0)  # which run, and since when
        self._deleted_while_held = False
        self._is_advancing = False
        self._unrecorded: journal.Run | None = None  # the last run whose end the journal could not record

    async def run(self) -> None:
        await asyncio.gather(self._repairs.follow(_WATCH_SECONDS, _LONGEST_PAUSE), self._carry_on(), self._serve())

    def _changed(self, old: Repair | None, new: Repair | None) -> None:
        if old and old.deleting and new is None and _needs_ack(old):
            self._deleted_while_held = True
        if old and not old.deleting and new is None:
            self._vanished = clock.monotonic()
        if old and new and old.spec != new.spec:  # A further alert may mean that the fault has become urgent.
            self._diagnosed = -math.inf
        self._news.set()

    async def _carry_on(self) -> None:
        """Take our open run to its end, whether this process began it or the one before the reboot did."""
        while True:
            self._run_begun.clear()
            try:
                if not self._open_run():
                    self._is_advancing = False
                    await self._run_begun.wait()
                    continue
                self._is_advancing = True
                ended = await asyncio.to_thread(self._engine.advance)
                self._news.set()
                if ended and not ended.is_open:
                    _log.info("a repair has ended", extra={"state": ended.state, "detail": ended.message})
                    if self._open_run():
                        await self._close_in_the_journal(ended)
                    continue
                if ended and ended.state == "rebooting":
                    await self._wait_to_go_down(ended)
                    continue
            except Exception:
                _log.exception("cannot carry the repair on")
            await asyncio.sleep(_PAUSE)

    async def _close_in_the_journal(self, run: journal.Run) -> None:
        """Cancel a run that has ended but is still open in the journal, as on a full disk, until that is recorded.

        It must never be resumed, since its end is reported and the node may be given back. So it is cancelled before
        that report. Each try runs its rollback again, so the next waits for room on the disk, and longer each time.
        """
        pause = _PAUSE
        while True:
            with contextlib.suppress(RepairError):
                await asyncio.to_thread(self._engine.cancel)
            self._unrecorded = run
            self._news.set()
            if not self._open_run():
                return
            pause = min(pause * 4, _LONGEST_PAUSE_FOR_THE_DISK)
            await asyncio.sleep(pause)
            while self._engine.journal_problem():
                await asyncio.sleep(_IDLE_PAUSE)

    async def _wait_to_go_down(self, run: journal.Run) -> None:
        """Wait for the reboot. Advancing now could end a cancelled run, and so free a node that is going down."""
        await asyncio.sleep(1)
        deadline = run.updated + StepTimeouts.reboot
        while system.boot_id(self._engine.machine.root) == run.boot_id and time.time() < deadline:
            await asyncio.sleep(1)

    async def _serve(self) -> None:
        while True:
            self._news.clear()
            try:
                if self._repairs.connected:
                    await self._answer()
            except ApiError as error:
                if error.status != 409:
                    _log.warning("cannot report", extra={"error": str(error)})
            except Exception:
                _log.exception("cannot answer the controller")
                await asyncio.sleep(_PAUSE)
            idle = not any(repair.is_open or _needs_ack(repair) for repair in self._repairs.items.values())
            pause = min(_IDLE_PAUSE, max(1, self._waits.diagnosis)) if idle and self._repairs.connected else 1
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), pause)

    async def _answer(self) -> None:
        repairs = [repair for repair in self._repairs.items.values() if repair.node == self._node]
        repairs.sort(key=lambda repair: repair.created)
        await self._acknowledge([repair for repair in repairs if repair.status.released and _needs_ack(repair)])

        current = Case(self._node, None, repairs).current
        running = self._open_run()
        if running and self._unrecorded and running.id == self._unrecorded.id:
            running = None  # `_close_in_the_journal` has it.
        elif running and not self._is_advancing:  # Its journal could not be read when `_carry_on` last looked.
            self._run_begun.set()
        # A repair whose label somebody has removed is out of sight until the controller has put that back.
        may_return = current is None and clock.monotonic() < self._vanished + _TIME_TO_RELABEL
        if running and not may_return and _should_cancel(running, current):
            await asyncio.to_thread(self._engine.cancel)
        if current:
            await self._follow(current, busy=running is not None)
        if not running:
            await self._watch([repair.name for repair in repairs if repair.status.faults and not repair.is_open])

    async def _acknowledge(self, released: list[Repair]) -> None:
        """Have the node forget what a person has dealt with. That needs the journal, so it may have to wait."""
        if not (released or self._deleted_while_held) or self._engine.journal_problem():
            return
        await asyncio.to_thread(self._engine.ack)
        self._deleted_while_held = False
        for repair in released:
            await self._publish(repair, replace(repair.agent, acknowledged=True))

    async def _watch(self, ended: list[str]) -> None:
        """Report which faults of these ended repairs have gone. A check without a verdict has not passed."""
        if not ended or clock.monotonic() < self._watched + self._waits.diagnosis:
            return
        self._watched = clock.monotonic()
        report = await asyncio.to_thread(self._engine.report)
        standing = {verdict.name for verdict in report.verdicts if verdict.status in ("fail", "unknown")}
        for repair in filter(None, map(self._repairs.items.get, ended)):
            cleared = {*repair.agent.cleared, *repair.status.faults} - standing.intersection(repair.status.faults)
            await self._publish(repair, replace(repair.agent, cleared=tuple(sorted(cleared))))

    async def _follow(self, current: Repair, busy: bool) -> None:
        """Do what the current repair asks of the node next."""
        if current.report.run and not current.report.run.is_open:
            return  # Its end has been reported.
        records = filter(None, (self._unrecorded, *self._runs()))
        if record := next((run for run in records if run.label == _label(current)), None):
            run = self._with_evidence(reports.run(record), record.values)
            await self._publish(current, replace(current.report, round=current.status.round, run=run))
        elif current.status.phase == Phase.REPAIRING:
            # Saying "cancelled" or "failed" would free a node that is still at work.
            if not (busy and current.status.cancelling) and not (self._is_advancing and current.report.run):
                await self._start(current)
        elif current.status.phase in WAITING or current.status.phase == Phase.DRAINING:
            await self._diagnose(current)

    async def _diagnose(self, repair: Repair) -> None:
        """Report a plan. It is made again after admission and at intervals, since the fault may have gone."""
        admitted, report = repair.status.phase == Phase.DRAINING, repair.report
        checks = repair.attempt.checks if admitted else repair.spec.checks
        answered = report.plan and report.plan.checks == checks and report.confirmed == admitted
        if answered and clock.monotonic() < self._diagnosed + self._waits.diagnosis:
            return
        plan = await asyncio.to_thread(self._plan, checks, repair.spec.alerts)
        self._diagnosed = clock.monotonic()
        await self._publish(repair, AgentStatus(repair.status.round, plan, confirmed=admitted))

    def _plan(self, checks: tuple[str, ...], alert_keys: tuple[str, ...]) -> PlanStatus:
        if not checks:  # The engine would take an empty list to mean every check.
            return PlanStatus(refused="The GpuRepair names no check.")
        try:
            problem = self._engine.journal_problem()
            if not problem and any(run.is_open for run in self._runs()):
                return PlanStatus(checks, unknown="Another repair is under way on the node.")
            plan = reports.plan(checks, self._engine.plan(checks))
            if plan.steps and problem:  # The findings still fence the node.
                return PlanStatus(checks, plan.findings, unknown=reports.text(problem))
            if not plan.findings and not plan.unknown and self._lacks_a_witness(alert_keys):
                return PlanStatus(checks, unknown="Only nvidia-smi can confirm this alert, and none could be asked.")
            return plan
        except ValueError as error:
            return PlanStatus(checks, refused=reports.text(error))
        except (RepairError, OSError) as error:
            return PlanStatus(checks, unknown=reports.text(error))

    def _lacks_a_witness(self, alert_keys: tuple[str, ...]) -> bool:
        """Return whether an alert came from the driver's readings, which the checks have not been able to see."""
        if alerts.FROM_THE_DRIVER.isdisjoint(key.partition("/")[0] for key in alert_keys):
            return False
        return self._engine.look().gpu_states is None

    async def _start(self, repair: Repair) -> None:
        report = replace(repair.report, round=repair.status.round)
        if report.run and report.run.state != "starting":
            lost = "The node's journal has lost this repair, so it is not run again."
            run = RunStatus("failed", reports.text(self._engine.journal_problem() or lost), report.run.steps)
        elif repair.status.cancelling:
            run = RunStatus("cancelled")
        elif await self._holders_may_yet_leave(repair):
            return
        else:
            # This write fails if the object has changed, so an order that has been withdrawn is never acted on.
            report = replace(report, run=RunStatus("starting"))
            body = {"status": {"agent": codec.dump(report)}}
            self._repairs.put(await self._api.patch(f"{self._path}/{repair.name}/status", repair.version, body))
            run = await asyncio.to_thread(self._begin, repair.attempt, _label(repair))
            self._run_begun.set()
        await self._publish(repair, replace(report, run=run))

    async def _holders_may_yet_leave(self, repair: Repair) -> bool:
        """Return whether to go on waiting for processes to close the GPUs. After that, the engine names them."""
        if _NEED_THE_GPUS_FREE.isdisjoint(repair.attempt.repairs) or repair.attempt.disruption == "reboot":
            return False
        if self._waiting_for_holders[0] != _label(repair):
            self._waiting_for_holders = (_label(repair), clock.monotonic())
        in_time = clock.monotonic() < self._waiting_for_holders[1] + self._waits.holders
        return in_time and bool(await asyncio.to_thread(self._engine.holders))

    def _begin(self, attempt: Attempt, label: str) -> RunStatus:
        _log.info("starting a repair", extra={"repairs": ",".join(attempt.repairs), "faults": ",".join(attempt.faults)})
        try:
            if attempt.quarantine:
                findings = self._engine.plan(attempt.checks).findings
                saved = self._engine.save_evidence("quarantine")
                self._engine.quarantine(attempt.quarantine, sorted({gpu for each in findings for gpu in each.gpus}))
                verdict = self._engine.report()["gpu_needs_replacement"]
                done = RunStatus("succeeded", reports.text("; ".join(verdict.evidence) or attempt.quarantine))
                return self._with_evidence(done, saved)
            run = self._engine.start(
                attempt.checks, attempt.plan_hash, attempt.disruption, label, gpu_test_seconds=attempt.gpu_test_seconds
            )
            return reports.run(run)
        except (ChangedError, BusyError) as error:
            return RunStatus("declined", reports.text(error))
        except (RepairError, OSError) as error:
            return RunStatus("failed", reports.text(error))

    def _with_evidence(self, status: RunStatus, values: Mapping[str, str]) -> RunStatus:
        return reports.with_evidence(status, values, self._namespace, self._engine.machine.path)

    def _runs(self) -> tuple[journal.Run, ...]:
        """Return no runs if the journal cannot be read. The engine then begins none, and the reports say why."""
        try:
            return self._engine.runs()
        except RepairError:
            return ()

    def _open_run(self) -> journal.Run | None:
        last = self._runs()[-1:]
        return next((run for run in last if run.is_open and run.label.startswith(_OUR_RUNS)), None)

    async def _publish(self, repair: Repair, report: AgentStatus) -> None:
        if report != repair.agent:
            path = f"{self._path}/{repair.name}/status"
            self._repairs.put(await self._api.set_field(path, repair.uid, "/status/agent", codec.dump(report)))


def _label(repair: Repair) -> str:
    """Return the journal's label for the repair's current round. The engine runs each label once."""
    return f"{_OUR_RUNS}{repair.uid}/{repair.status.round}"


def _should_cancel(run: journal.Run, current: Repair | None) -> bool:
    if run.state == "rebooting":  # A node on its way down must keep its place in the budget.
        return False
    return current is None or current.status.cancelling or _label(current) != run.label


def _needs_ack(repair: Repair) -> bool:
    """Return whether the node must be told of a release, to forget its quarantine or its failed repairs."""
    status = repair.status
    ours = status.reason in (QUARANTINED, REPAIR_FAILED, TEST_FAILED, NOT_VERIFIED) and (status.held or status.released)
    return ours and not repair.agent.acknowledged
