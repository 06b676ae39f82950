"""A repair at the terminal, for `apply` and `install` alike: finish what is open, show the plan, ask, and run it."""

import argparse
import json
import signal
import sys
from collections.abc import Callable, Sequence
from types import FrameType

from remediator.commands import options, screen
from remediator.execute import gpu_test
from remediator.execute.engine import Engine
from remediator.execute.journal import Run
from remediator.plan.actions import Reboot
from remediator.plan.model import Plan
from remediator.plan.nvidia import pause

STATUSES = "0 done or nothing to do, 1 refused, declined, failed or unverified, 2 wrong usage, 3 waiting for a reboot."
PROGRAM = (sys.executable, "-P", "-m", "remediator")  # for a unit, whose PATH lacks a virtual environment
_NEEDS_REBOOT = 3
_MOST_ROUNDS = 2  # a repair, and the stronger one that its failure calls for
_REBOOT_MAY_FIX = "A reboot may still fix it: run this again with --reboot."
_JOB_IN_THE_WAY = "Once that work has ended, run this again. To end it with a reboot, run this again with --reboot."


def print_plan(plan: Plan, *, as_json: bool) -> int:
    screen.show([json.dumps(plan.as_json(), indent=2)] if as_json else screen.plan(plan))
    return 1 if plan.refused else 0


class Session:
    def __init__(self, engine: Engine, args: argparse.Namespace, argv: Sequence[str]) -> None:
        self._engine = engine
        self._args = args
        self._resume = [*PROGRAM, "apply", "--resume", *options.after_reboot(argv)]

    def repair(self, diagnose: Callable[[], Plan], start: Callable[[Plan], Run]) -> int:
        """Finish an open run, then repair what `diagnose` finds. Return the exit status."""
        if called_off := self._engine.reconsider():
            screen.show([*screen.labelled("NOTE", f"Repair {int(called_off.id)}: {called_off.message}"), ""])
        if unfinished := self.unfinished():
            self._engine.require_idle()
            self._show_what_is_left(unfinished)
            if not self._agreed():
                return 1
            run = self.advance()
            if run and run.is_unproved:
                return 1
            if run and run.state != "failed":
                has_more_to_do = run.state == "succeeded" and bool(diagnose().steps)
                if not has_more_to_do:
                    return status(run)
            screen.show([""])
            if run and run.left_something_down:  # no check may see it, so a clean plan must not end in success
                return self._plan_and_run(diagnose, start) or 1
        return self._plan_and_run(diagnose, start)

    def _show_what_is_left(self, run: Run) -> None:
        left = [record.step for record in run.steps if record.state not in ("done", "skipped")]
        screen.show([f"Repair {int(run.id)} is unfinished. What is left of it:", ""])
        screen.show([*screen.steps(left, len(run.steps) - len(left) + 1), ""])
        if any(isinstance(step.action, Reboot) for step in left) and (jobs := self._engine.holders()):
            screen.show(screen.labelled("NOTE", pause.ended_by_a_reboot(jobs)))

    def _plan_and_run(self, diagnose: Callable[[], Plan], start: Callable[[Plan], Run]) -> int:
        for _ in range(_MOST_ROUNDS):
            plan = diagnose()
            screen.show(screen.plan(plan))
            if not plan.steps:
                named_but_unknown = plan.unknown and getattr(self._args, "checks", ())
                return 1 if self._recall_a_doubt() or plan.refused or named_but_unknown else 0
            if self._needs_the_reboot_flag(plan):
                if self._is_due_to_jobs(plan):  # an open run would outlast the job, and block every other repair
                    screen.show([*screen.labelled("NOTE", _JOB_IN_THE_WAY), "Nothing was changed."])
                    return 1
                screen.show(["Without --reboot, the repair stops before the reboot and waits for yours."])
            if not self._agreed():
                return 1
            start(plan)
            run = self.advance()
            if not run or not run.escalates:
                return status(run)
            following = diagnose()
            if not following.steps or following.hash == plan.hash:
                return status(run)
            if self._needs_the_reboot_flag(following):
                screen.show(screen.labelled("NOTE", _JOB_IN_THE_WAY if run.held else _REBOOT_MAY_FIX))
                return 1
            screen.show(["", "A stronger repair is left.", ""])
        return 1

    def _recall_a_doubt(self) -> bool:
        """Say so if an earlier repair's GPU test could not tell, and return whether there is one."""
        run = gpu_test.left_unverified(self._engine.runs())
        if run:
            text = (
                f"Repair {int(run.id)} is still not verified, since its GPU test could not tell. "
                "Run `nvidia-gpu-remediator test`, and if it passes, `nvidia-gpu-remediator ack`."
            )
            screen.show(screen.labelled("UNKNOWN", text))
        return run is not None

    def _needs_the_reboot_flag(self, plan: Plan) -> bool:
        return plan.disruption == "reboot" and not self._args.reboot

    def _is_due_to_jobs(self, plan: Plan) -> bool:
        return bool(plan.checks and self._engine.holders()) and self._engine.reboots_only_for_jobs(plan.checks)

    def unfinished(self) -> Run | None:
        return next((run for run in self._engine.runs() if run.is_open), None)

    def advance(self) -> Run | None:
        progress = screen.Progress()
        previous = signal.signal(signal.SIGINT, self._interrupt)
        try:
            run = self._engine.advance(may_reboot=self._args.reboot, resume_command=self._resume, watch=progress)
        finally:
            signal.signal(signal.SIGINT, previous)
            progress.clear()
        if run:
            screen.show(["", *screen.outcome(run)])
        if run and run.state == "succeeded" and "quarantine" not in run.repairs:
            self._show_other_failures()
        return run

    def _show_other_failures(self) -> None:
        if others := [verdict.name for verdict in self._engine.report().failures]:
            screen.show(screen.labelled("NOTE", f"Still failing: {', '.join(others)}."))

    def _agreed(self) -> bool:
        if self._args.yes:
            screen.show([""])
            return True
        try:
            answer = input("Go ahead? [y/N] ")
        except EOFError:
            screen.show(["", "There is nobody to ask, so nothing was changed. Pass --yes to go ahead."])
            return False
        agreed = answer.strip().lower() in ("y", "yes")
        screen.show(["" if agreed else "Nothing was changed."])
        return agreed

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._engine.cancel()
        sys.stderr.write("\nStopping after this step. Ctrl-C again leaves at once, and `apply` carries on later.\n")


def status(run: Run | None) -> int:
    """Return the exit status for a run that has gone as far as it can."""
    if run and run.is_unproved:
        return 1
    if run is None or run.state in ("succeeded", "rebooting"):
        return 0
    return _NEEDS_REBOOT if run.state == "awaiting_reboot" else 1
