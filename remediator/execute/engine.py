"""The repair engine, as the command line and the agent both use it: plan, start, advance, and look back."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import Report, evaluate
from exporter.checks.verdict import Disruption
from exporter.frozen import frozen
from exporter.host import gather, system
from exporter.host.facts import Facts, History, maybe
from remediator.errors import BusyError, RefusedError, RepairError
from remediator.execute import edits, files, gpu_history, gpu_test, holders, records, survey
from remediator.execute.job import Job, StepTimeouts, Watch
from remediator.execute.journal import Journal, Run, StepRecord, cancel_marker
from remediator.execute.machine import Machine
from remediator.plan import planner
from remediator.plan.actions import STATE, UNDO_SCRIPT, Command, Pause, Restore
from remediator.plan.case import Holder, RepairOptions, Survey
from remediator.plan.model import Plan, exceeds
from remediator.plan.nvidia import pause

__all__ = ["Acknowledged", "BusyError", "ChangedError", "Engine"]

_NO_REBOOT_NEEDED = "The reboot was called off, since a milder repair will do now. Nothing had been changed."


class ChangedError(RepairError):
    """The node is no longer as it was when the plan was made. `plan` is the one for the node as it is now."""

    def __init__(self, message: str, plan: Plan) -> None:
        super().__init__(message)
        self.plan = plan


@frozen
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
        return holders.find(self.machine.root, pause.stoppable(self._options))

    def runs(self) -> tuple[Run, ...]:
        return self._journal.runs()

    def journal_problem(self) -> str:
        """Return why the journal cannot be read or written, so that no repair can begin, or "" if it can."""
        try:
            self.runs()
        except RepairError as error:
            return str(error)
        lack = files.lacks_room(self.machine.root, STATE)
        return lack and f"No repair can be recorded, since {lack}."

    def require_idle(self) -> None:
        """Raise BusyError while some process is advancing a run."""
        with self._journal.locked():
            pass

    def plan(self, checks: Sequence[str] = ()) -> Plan:
        return self._announced(self.planner_for(self.look())(checks))

    def planner_for(self, facts: Facts) -> Callable[[Sequence[str]], Plan]:
        """Return a function that plans any checks on these facts, and surveys the host at most once."""
        surveyed = functools.cache(lambda: self._survey(facts))
        return functools.partial(planner.repair, facts, surveyed, self._options, unattended=self._unattended)

    def reboots_only_for_jobs(self, checks: Sequence[str], facts: Facts | None = None) -> bool:
        """Return whether these checks could be repaired without a reboot if no process had a GPU open."""
        seen = facts or self.look()

        def plan_with(found: Survey) -> Plan:
            return planner.repair(seen, lambda: found, self._options, checks, unattended=self._unattended)

        busy = self._survey(seen)
        if not busy.holders:
            return False
        return plan_with(busy).disruption == "reboot" and _is_milder(plan_with(replace(busy, holders=())))

    def plan_install(self) -> Plan:
        facts = self.look()
        return self._announced(planner.install(facts, self._survey(facts), self._options))

    def start(
        self, checks: Sequence[str], plan_hash: str, admitted: Disruption, label: str = "", *, gpu_test_seconds: int = 0
    ) -> Run:
        """Diagnose again, and open a run if the plan is still the one that was agreed to. `advance` carries it out.

        With `gpu_test_seconds`, the GPU test follows, whatever the options say.
        """
        values = gpu_test.ordered(gpu_test_seconds) if gpu_test_seconds else {}
        return self._start(lambda: self.plan(checks), plan_hash, admitted, label, values)

    def start_install(self, plan_hash: str) -> Run:
        return self._start(self.plan_install, plan_hash, "reboot", "", {})

    def advance(
        self, *, may_reboot: bool = True, resume_command: Sequence[str] = (), watch: Watch = lambda run, news: None
    ) -> Run | None:
        """Carry the open run on to its end or its reboot. The host runs `resume_command` once it is back."""
        from remediator.execute import ending, runner  # a plan has no use for them, and must answer quickly

        self._require_live()
        with self._journal.locked():
            run = self._journal.open_run()
            if run is None:
                return None
            if run.unknown_instructions and not self.machine.root.exists(cancel_marker(run.id)):
                raise RefusedError(
                    f"Repair {int(run.id)} was written by a newer release, and this one cannot follow "
                    f"{run.unknown_instructions[0]}. Upgrade the remediator, or give the repair up with "
                    "`nvidia-gpu-remediator apply --cancel`."
                )
            job = self._job(self._with_gpu_test(run), watch)  # it may have been opened without the option
            if self._waits_needlessly(run):
                ending.cancel(job, _NO_REBOOT_NEEDED)
            else:
                runner.advance(job, may_reboot=may_reboot, resume_command=resume_command)
            return job.run

    def reconsider(self) -> Run | None:
        """Give up a run that waits for its reboot, if a milder repair will do by now. Return it if so."""
        run = self._journal.open_run()
        if run is None or not self._waits_needlessly(run):
            return None
        run = self.advance(may_reboot=False)
        return run if run and not run.is_open else None

    def cancel(self) -> Run | None:
        """Give the open run up. If it is being advanced, it stops before its next step, and is returned still open."""
        self._require_live()
        run = self._journal.open_run()
        if run is None:
            return None
        files.write(self.machine.root, cancel_marker(run.id), "")
        with contextlib.suppress(BusyError):
            return self.advance(may_reboot=False)
        return run

    def save_evidence(self, title: str) -> dict[str, str]:
        """Save a bundle outside any run. Return what a run would note in its values. It never raises."""
        from remediator.execute import evidence

        return evidence.save(self.machine, self._settings, self.look, title)

    def quarantine(self, reason: str, addresses: Iterable[str] = ()) -> None:
        self._require_live()
        facts, named = self.look(), tuple(addresses)
        records.quarantine(self.machine.root, facts, reason, named)
        gpu_history.quarantined(self.machine.root, facts, reason, named)

    def ack(self) -> Acknowledged:
        """Forget the faults so far, the quarantine and the failed repairs, since a person has dealt with the node."""
        self._require_live()
        with self._journal.locked():
            position, facts = self._position(), self.look()
            log = maybe(facts.kernel_log)
            faults = [fault for fault in (*log.unresolved, *log.other, *log.suspect) if fault.slot] if log else []
            if faults:
                records.mark(self.machine.root, {fault.slot for fault in faults}, position)
            failed = [run for run in self.runs() if (run.state == "failed" or run.is_unproved) and not run.acknowledged]
            for run in failed:
                self._journal.save(replace(run, acknowledged=True))
            history = records.release(self.machine.root)
            gpu_history.acknowledged(self.machine.root, facts, faults, history.quarantined)
        return Acknowledged(tuple(fault.summary for fault in faults), history, tuple(run.id for run in failed))

    def _start(
        self, diagnose: Callable[[], Plan], plan_hash: str, admitted: Disruption, label: str, values: dict[str, str]
    ) -> Run:
        self._require_live()
        if earlier := self._labelled(label):
            return earlier
        with self._journal.locked():
            if earlier := self._labelled(label):
                return earlier
            if self._journal.open_run():
                raise BusyError("An earlier repair is unfinished. `nvidia-gpu-remediator apply` carries it on.")
            if self.machine.root.exists(UNDO_SCRIPT):  # a new run would remove it, and leave services stopped
                raise BusyError(
                    "An earlier repair's journal is gone, but its rollback is still to run. "
                    f"`sh {UNDO_SCRIPT}` runs it now."
                )
            plan = diagnose()
            if plan.refused or not plan.steps or plan.hash != plan_hash:
                raise ChangedError("The node changed after the plan was made, so nothing was done. Plan again.", plan)
            if exceeds(plan.disruption, admitted):
                raise ChangedError(
                    f"The plan's disruption is {plan.disruption}, but only {admitted} is admitted.", plan
                )
            self._require_means(plan)
            if not exceeds(plan.disruption, "runtime_restart"):
                return self._open(plan, label, values)
            facts = self.look()
            records.take_inventory(self.machine.root, facts)
            run = self._open(plan, label, values)
            gpu_history.begin(self.machine.root, facts, run)
            return run

    def _open(self, plan: Plan, label: str, values: dict[str, str]) -> Run:
        root, now = self.machine.root, time.time()
        run = Run(
            id=self._journal.take_number(),
            label=label,
            checks=plan.checks,
            plan_hash=plan.hash,
            steps=tuple(map(StepRecord, plan.steps)),
            started=now,
            updated=now,
            boot_id=system.boot_id(root),
            proves=plan.proves,
            values={**edits.fingerprints(root, plan.steps), **values},
        )
        run = self._with_gpu_test(run)
        files.remove(root, cancel_marker(run.id))
        self._journal.save(run)
        return run

    def _announced(self, plan: Plan) -> Plan:
        return gpu_test.announced(self._options, plan, unattended=self._unattended)

    def _with_gpu_test(self, run: Run) -> Run:
        """Return the run, marked as needing the GPU test if the options ask for it. What it already says stands."""
        plan = Plan(tuple(record.step for record in run.steps))
        needs = gpu_test.requirement(self._options, plan, unattended=self._unattended)
        return replace(run, values={**needs, **run.values})

    def _job(self, run: Run, watch: Watch) -> Job:
        return Job(
            run,
            self.machine,
            self._journal,
            self._options,
            self._timeouts,
            self.look,
            self._position,
            watch,
            self._settings,
        )

    def _waits_needlessly(self, run: Run) -> bool:
        """Return whether the reason for a reboot has gone. A run that has changed something is never given up."""
        if run.state != "awaiting_reboot" or run.boot_id != system.boot_id(self.machine.root):
            return False
        if any(record.state == "done" for record in run.steps):
            return False
        if not run.checks or not set(run.checks).issubset(BY_NAME):
            return False
        return _is_milder(self.plan(run.checks))

    def _labelled(self, label: str) -> Run | None:
        return next((run for run in self.runs() if run.label == label), None) if label else None

    def _survey(self, facts: Facts) -> Survey:
        runs: tuple[Run, ...] = ()
        with contextlib.suppress(RepairError):  # anyone may plan; starting needs the journal, and says so
            runs = self.runs()
        return survey.take(self.machine, facts, runs, self._options)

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


def _is_milder(plan: Plan) -> bool:
    """Return whether the plan has a reset or a reload in the place of a reboot."""
    return plan.disruption != "reboot" and not {"gpu_reset", "driver_reload"}.isdisjoint(plan.repairs)
