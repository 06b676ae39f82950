"""One round of the guard: diagnose, decide, repair, verify.

A round can be killed anywhere, so it remembers nothing that the next one needs outside three places. The engine's
journal has the open repair, which the next round carries on, after a reboot too. Slurm has the drain. The state file
has only the times at which faults were first seen, and the figures for the metrics; losing it delays a repair.

The journal's lock and its one open run are also what keeps the guard, the agent and a person's `apply` apart.
"""

import contextlib
import functools
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from exporter.checks.report import Report, evaluate
from exporter.host import guard, system
from exporter.host.guard import GuardState
from exporter.host.root import UnreadableError
from remediator.cluster.policy import Policy
from remediator.errors import BusyError, RepairError, WriteError
from remediator.execute import files
from remediator.execute.engine import ChangedError, Engine
from remediator.execute.job import StepTimeouts, Watch
from remediator.execute.journal import Run
from remediator.guard import drains, stuck, units
from remediator.guard import ruling as rulings
from remediator.guard.ruling import LABEL, Ruling, Situation
from remediator.guard.slurm import Slurm, SlurmError
from remediator.plan.actions import Await, Restore
from remediator.plan.case import Holder
from remediator.plan.model import Plan

_log = logging.getLogger(__name__)

_AGENTS_LABEL = "gpurepair/"
_LONGEST_GAP = 900  # after so many seconds without a round, nobody can say that a fault has lasted


@dataclass(frozen=True)
class Result:
    ruling: Ruling
    run: Run | None = None  # the repair that the round began or carried on
    afterwards: str = ""  # what then became of the drain


@dataclass
class Round:
    engine: Engine
    policy: Policy
    scheduler: Slurm | None = None
    dry_run: bool = False
    fault_seconds: float | None = None  # how long a fault must have lasted, in place of its alert's time
    watch: Watch = lambda run, news: None
    clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        try:
            self._saved = guard.read(self.engine.machine.root) or GuardState()
        except UnreadableError:
            self._saved = GuardState(decision="")  # so that it is replaced
        self._state = self._saved

    def run(self) -> Result:
        try:
            result = self._run()
        except BusyError as error:
            result = Result(Ruling("wait", "Busy", str(error)))
        except RepairError as error:
            result = Result(Ruling("refuse", "CannotRepair", str(error)))
        self.record(result.ruling)
        return result

    def record(self, ruling: Ruling) -> None:
        """Save the state, if it has changed. A full disk must not keep a node from being drained."""
        if self.dry_run:
            return
        state = replace(self._state, decision=ruling.decision, reason=ruling.reason)
        if ruling.decision == "nothing":
            state = replace(state, reason="", since=0, failing={}, seen=0, boot_id="")
        elif ruling.decision != self._state.decision:
            state = replace(state, since=self.clock())
        with contextlib.suppress(RepairError):  # the ruling already says that the journal cannot be read
            state = _with_outcomes(state, self.engine.runs())
        self._state = state
        if state != self._saved:
            try:
                files.write(self.engine.machine.root, guard.PATH, guard.serialise(state))
                self._saved = state
            except WriteError as error:
                _log.warning("%s", error)

    def _run(self) -> Result:
        situation = self._situation()
        if unfinished := next((run for run in situation.runs if run.is_open), None):
            if unfinished.label.startswith(LABEL):
                return self._carry_on(unfinished, situation)
            if not self._is_stranded(unfinished, situation):
                return Result(self._beside_another(unfinished, situation))
            self.engine.cancel()
            situation = self._situation()

        ruling = rulings.decide(situation)
        if ruling.decision == "repair" and self.policy.dry_run:
            return Result(replace(ruling, decision="refuse", reason="DryRun", message="The policy has dryRun."))
        ruling = self._with_the_scheduler(ruling, situation)
        if ruling.decision != "repair" or self.dry_run:
            return Result(ruling)
        plan = ruling.plan
        try:
            run = self.engine.start(plan.checks, plan.hash, plan.disruption, f"{LABEL}{time.time_ns()}")
        except ChangedError as error:
            return Result(replace(ruling, decision="wait", reason="Changed", message=str(error)))
        return self._advance(ruling, run)

    def _situation(self) -> Situation:
        engine, now = self.engine, self.clock()
        facts = engine.look()
        report = evaluate(facts)
        self._note_failures(report, now)
        runs: tuple[Run, ...] = ()
        if report.failures or self._state.drained or not engine.journal_problem():
            runs = engine.runs()
        return Situation(
            report,
            functools.cache(engine.planner_for(facts)),
            lambda checks: engine.reboots_only_for_jobs(checks, facts),
            self.policy,
            now,
            rulings.lasting(self._state.failing, now, 0 if self.dry_run else self.fault_seconds),
            self._jobs() if report.failures or any(run.is_open for run in runs) else (),
            runs,
            units.stopped(engine.machine, report),
            units.kubernetes(engine.machine, report),
        )

    def _jobs(self) -> tuple[Holder, ...]:
        """An nvidia-smi that is stuck in the driver is no job, and would never end."""
        not_jobs = stuck.processes(self.engine.machine.root)
        return tuple(holder for holder in self.engine.holders() if holder.pid not in not_jobs)

    def _note_failures(self, report: Report, now: float) -> None:
        """Start a clock for each failing check. Like an alert's, it starts again whenever the check stops failing."""
        boot_id, state = system.boot_id(self.engine.machine.root), self._state
        earlier = state.failing if state.boot_id == boot_id and 0 <= now - state.seen < _LONGEST_GAP else {}
        failing = {verdict.name: earlier.get(verdict.name, now) for verdict in report.failures}
        self._state = replace(state, failing=failing, seen=now if failing else 0, boot_id=boot_id if failing else "")

    def _with_the_scheduler(self, ruling: Ruling, situation: Situation) -> Ruling:
        if self.scheduler is None:
            return ruling
        try:
            if self.policy.dry_run:
                ruling, node = drains.only_look(self.scheduler, ruling)
            else:
                ruling, node = drains.settle(self.scheduler, ruling, situation, dry_run=self.dry_run)
        except SlurmError as error:
            goes_without = ruling.decision == "repair" and not rulings.needs_the_gpus(ruling.plan)
            is_fine = ruling.decision == "nothing" and not self._state.drained
            if goes_without or is_fine or ruling.decision == "refuse":
                return replace(ruling, message=f"{ruling.message} {error}".strip())
            return replace(ruling, decision="wait", reason="SchedulerAway", message=str(error))
        self._state = replace(self._state, drained=node.is_ours)
        return ruling

    def _is_stranded(self, run: Run, situation: Situation) -> bool:
        """Return whether this is an agent's repair that nobody can finish, since the agent's runtime is dead."""
        is_old = situation.now - run.updated > StepTimeouts.abandoned
        has_no_agent = bool(situation.kubernetes and situation.kubernetes.runtime_down)
        if self.dry_run or not (run.label.startswith(_AGENTS_LABEL) and is_old and has_no_agent):
            return False
        self.engine.require_idle()
        return True

    def _beside_another(self, run: Run, situation: Situation) -> Ruling:
        node = situation.kubernetes
        if node and not node.runtime_down and not node.kubelet_down:
            return rulings.decide(situation)
        message = f"Repair {int(run.id)} is someone else's, and unfinished. `nvidia-gpu-remediator history` shows it."
        return Ruling("wait", "Busy", message, Plan(findings=situation.report.failures))

    def _carry_on(self, run: Run, situation: Situation) -> Result:
        left = tuple(record.step for record in run.steps if record.state not in ("done", "skipped"))
        plan = Plan(left, situation.report.failures)
        ruling = Ruling("repair", message=f"Repair {int(run.id)} is unfinished, and is carried on.", plan=plan)
        if objection := self._against_carrying_on(run, plan, situation):
            return self._drop(run, objection)
        return Result(ruling) if self.dry_run else self._advance(ruling, run)

    def _drop(self, run: Run, objection: Ruling) -> Result:
        fate = "would be" if self.dry_run else "is"
        message = f"Repair {int(run.id)} is unfinished, and {fate} given up. {objection.message}"
        if self.dry_run:
            return Result(replace(objection, message=message))
        self.engine.require_idle()  # a person's `apply` may be finishing it
        return Result(replace(objection, message=message), self.engine.cancel())

    def _against_carrying_on(self, run: Run, left: Plan, situation: Situation) -> Ruling | None:
        """Return what has come in the way of the remaining steps since the repair was admitted."""
        if self.policy.dry_run:
            return Ruling("refuse", "DryRun", "The policy has dryRun.", left)
        if run.state != "running":  # a reboot is decided afresh anyway
            return None
        # Starting services again and waiting for the GPUs harm nobody.
        left = replace(left, steps=tuple(step for step in left.steps if not isinstance(step.action, Restore | Await)))
        if refusal := rulings.forbidden(left, self.policy):
            return refusal
        if not rulings.needs_the_gpus(left):
            return None
        if situation.holders:
            return rulings.waiting_for_jobs(left, situation)
        # While Slurm is away, it is better to finish the repair than to leave the driver half loaded.
        with contextlib.suppress(SlurmError):
            return drains.in_the_way(self.scheduler.node(), Ruling("repair", plan=left)) if self.scheduler else None
        return None

    def _advance(self, ruling: Ruling, run: Run) -> Result:
        """Take the run as far as it goes. It always stops before its reboot, which is then decided afresh."""
        self.record(ruling)
        run = self.engine.advance(may_reboot=False, watch=self.watch) or run
        if run.state == "awaiting_reboot":
            return self._reboot(ruling, run)
        if run.is_open:
            return Result(ruling, run)
        if run.state == "succeeded" and not set(run.checks).isdisjoint(rulings.RUNTIME_DOWN):
            units.revive_kubelet(self.engine.machine)
        if self.scheduler is None:
            return Result(ruling, run)
        situation = self._situation()
        following = rulings.decide(situation)
        if following.decision == "repair":  # that is the next round's
            return Result(ruling, run)
        return Result(ruling, run, self._with_the_scheduler(following, situation).message)

    def _reboot(self, ruling: Ruling, run: Run) -> Result:
        """Reboot, unless a job has begun, the window has closed or the policy has changed since the repair began."""
        situation = self._situation()
        plan = replace(ruling.plan, steps=tuple(record.step for record in run.steps if record.state == "running"))
        if refusal := rulings.forbidden(plan, self.policy):
            return self._give_up(refusal)
        if situation.now > run.started + self.policy.timeouts.repair.total_seconds():
            message = "The node has not rebooted within timeouts.repair, so the repair was given up."
            return self._give_up(Ruling("refuse", "NotRebooted", message, plan))
        if waiting := rulings.blocker(plan, situation):
            return Result(waiting, run)
        if self.scheduler is None:
            return Result(ruling, self.engine.advance(may_reboot=True, watch=self.watch))
        try:
            waiting, node = drains.settle(self.scheduler, replace(ruling, plan=plan), situation, dry_run=False)
            self._state = replace(self._state, drained=node.is_ours)
            if waiting.decision != "repair":
                return Result(waiting, run)
            self.scheduler.reboot()
        except SlurmError as error:
            return Result(replace(ruling, decision="wait", reason="SchedulerAway", message=str(error)), run)
        return Result(replace(ruling, message="Slurm has been asked to reboot the node."), run)

    def _give_up(self, ruling: Ruling) -> Result:
        if self.scheduler:
            with contextlib.suppress(SlurmError):  # if it reboots after all, the node comes back drained
                self.scheduler.cancel_reboot()
        return Result(ruling, self.engine.cancel())


def _with_outcomes(state: GuardState, runs: tuple[Run, ...]) -> GuardState:
    """Count the repairs that have ended since the last round. The journal keeps too few to count them all again."""
    ended = [run for run in runs if run.label.startswith(LABEL) and not run.is_open and int(run.id) > state.counted]
    return replace(
        state,
        repairs=dict(Counter(state.repairs) + Counter(run.state for run in ended)),
        counted=int(ended[-1].id) if ended else state.counted,
        failed=rulings.unresolved_failure(runs) is not None,
    )
