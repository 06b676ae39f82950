"""The repair engine, as the command line and the agent both use it: plan, start, advance, and look back."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from exporter.checks.report import Report, evaluate
from exporter.checks.verdict import Disruption
from exporter.host import gather, services, system
from exporter.host.facts import Facts, History, maybe
from remediator.errors import BusyError, RefusedError, RepairError
from remediator.execute import files, holders, records, survey
from remediator.execute.job import Job, StepTimeouts, Watch
from remediator.execute.journal import Journal, Run, StepRecord, cancel_marker
from remediator.execute.machine import Machine
from remediator.plan import planner
from remediator.plan.actions import Command, Pause, Restart, Restore
from remediator.plan.case import Holder, RepairOptions, Survey
from remediator.plan.model import Plan, exceeds

__all__ = ["Acknowledged", "BusyError", "ChangedError", "Engine"]


class ChangedError(RepairError):
    """The node is no longer as it was when the plan was made. `plan` is the one for the node as it is now."""

    def __init__(self, message: str, plan: Plan) -> None:
        super().__init__(message)
        self.plan = plan


@dataclass(frozen=True)
class Acknowledged:
    faults: tuple[str, ...]
    history: History
    runs: tuple[str, ...]


class Engine:
    def __init__(
        self,
        settings: gather.Settings,
        wishes: RepairOptions | None = None,
        *,
        unattended: bool = False,
        machine: Machine | None = None,
        patience: StepTimeouts | None = None,
    ) -> None:
        self.machine = machine or Machine(settings.root)
        self._settings = settings
        self._options = wishes or RepairOptions()
        self._unattended = unattended
        self._timeouts = patience or StepTimeouts()
        self._journal = Journal(self.machine)

    def look(self) -> Facts:
        facts = self.machine.look(self._settings)
        # The builder's Secure Boot says nothing of the machines that an image will boot on.
        return replace(facts, signatures_enforced=False) if self._options.stage == "bake" else facts

    def report(self) -> Report:
        return evaluate(self.look())

    def holders(self) -> tuple[Holder, ...]:
        return holders.find(self.machine.root)

    def runs(self) -> tuple[Run, ...]:
        return self._journal.runs()

    def require_idle(self) -> None:
        """Raises BusyError while some process is advancing a run."""
        with self._journal.locked():
            pass

    def plan(self, checks: Sequence[str] = ()) -> Plan:
        return self.planner_for(self.look())(checks)

    def planner_for(self, facts: Facts) -> Callable[[Sequence[str]], Plan]:
        """Return a function that plans any checks on these facts, and surveys the host at most once."""
        surveyed = functools.cache(lambda: self._survey(facts))
        return functools.partial(planner.repair, facts, surveyed, self._options, unattended=self._unattended)

    def plan_install(self) -> Plan:
        facts = self.look()
        return planner.install(facts, self._survey(facts), self._options)

    def start(self, checks: Sequence[str], plan_hash: str, admitted: Disruption, label: str = "") -> Run:
        """Diagnose again, and open a run if the plan is still the one that was agreed to. `advance` carries it out."""
        return self._start(lambda: self.plan(checks), plan_hash, admitted, label)

    def start_install(self, plan_hash: str) -> Run:
        return self._start(self.plan_install, plan_hash, "reboot", "")

    def advance(
        self, *, may_reboot: bool = True, resume_command: Sequence[str] = (), watch: Watch = lambda run, news: None
    ) -> Run | None:
        """Carry the open run on to its end or its reboot. The host runs `resume_command` once it is back."""
        from remediator.execute import runner  # a plan has no use for it, and must answer quickly

        self._require_live()
        with self._journal.locked():
            run = self._journal.open_run()
            if run is None:
                return None
            job = Job(run, self.machine, self._journal, self._options, self._timeouts, self.look, self._position, watch)
            runner.advance(job, may_reboot=may_reboot, resume_command=resume_command)
            return job.run

    def cancel(self) -> Run | None:
        """A run that another thread or process is advancing stops before its next step, and is returned still open."""
        self._require_live()
        run = self._journal.open_run()
        if run is None:
            return None
        files.write(self.machine.root, cancel_marker(run.id), "")
        with contextlib.suppress(BusyError):
            return self.advance(may_reboot=False)
        return run

    def quarantine(self, reason: str, addresses: Iterable[str] = ()) -> None:
        self._require_live()
        records.quarantine(self.machine.root, self.look(), reason, addresses)

    def ack(self) -> Acknowledged:
        """A person has dealt with the node: forget its faults so far, its quarantine and its failed repairs."""
        self._require_live()
        with self._journal.locked():
            position, log = self._position(), maybe(self.look().kernel_log)
            faults = [fault for fault in (*log.unresolved, *log.other) if fault.slot] if log else []
            if faults:
                records.mark(self.machine.root, {fault.slot for fault in faults}, position)
            failed = [run for run in self.runs() if run.state == "failed" and not run.acknowledged]
            for run in failed:
                self._journal.save(replace(run, acknowledged=True))
            history = records.release(self.machine.root)
        return Acknowledged(tuple(fault.summary for fault in faults), history, tuple(run.id for run in failed))

    def _start(self, diagnose: Callable[[], Plan], plan_hash: str, admitted: Disruption, label: str) -> Run:
        self._require_live()
        if earlier := self._labelled(label):
            return earlier
        with self._journal.locked():
            runs = self.runs()
            if earlier := self._labelled(label):
                return earlier
            if any(run.is_open for run in runs):
                raise BusyError("An earlier repair is unfinished. `nvidia-gpu-remediator apply` carries it on.")
            plan = diagnose()
            if plan.refused or not plan.steps or plan.hash != plan_hash:
                raise ChangedError("The node changed after the plan was made, so nothing was done. Plan again.", plan)
            if exceeds(plan.disruption, admitted):
                raise ChangedError(
                    f"The plan's disruption is {plan.disruption}, but only {admitted} is admitted.", plan
                )
            self._require_means(plan)
            if exceeds(plan.disruption, "runtime_restart"):
                records.take_inventory(self.machine.root, self.look())
            serial = int(runs[-1].id) + 1 if runs else 1
            steps, now, boot_id = tuple(map(StepRecord, plan.steps)), time.time(), system.boot_id(self.machine.root)
            run = Run(f"{serial:06}", label, plan.checks, plan.hash, steps, now, now, boot_id, plan.proves)
            files.remove(self.machine.root, cancel_marker(run.id))
            self._journal.save(run)
            return run

    def _labelled(self, label: str) -> Run | None:
        return next((run for run in self.runs() if run.label == label), None) if label else None

    def _survey(self, facts: Facts) -> Survey:
        runs: tuple[Run, ...] = ()
        with contextlib.suppress(RepairError):  # anyone may plan; starting needs the journal, and says so
            runs = self.runs()
        return survey.take(self.machine, facts, runs)

    def _position(self) -> int:
        return records.log_position(self.machine.root, self._settings)

    def _require_live(self) -> None:
        if not self.machine.live:
            raise RefusedError(f"{self.machine.path} is not the root of the host whose PID 1 this process sees.")

    def _require_means(self, plan: Plan) -> None:
        for step in plan.steps:
            action = step.action
            if not isinstance(action, Command) or isinstance(action, Pause | Restore):
                continue
            if action.argv[0] == "systemctl" and not self.machine.has_systemd:
                raise RefusedError(f'"{step.summary}" needs systemd, which does not run here. Nothing was changed.')
            if isinstance(action, Restart) and action.probe and not self.machine.has("ctr"):
                binary = [*services.command(self.machine.root, action.unit), ""][0]
                if not self.machine.root.exists(f"{binary.rpartition('/')[0]}/ctr"):
                    raise RefusedError("ctr is not installed, so a restart of containerd could not be checked.")
