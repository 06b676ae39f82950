"""One run in progress: what every step needs in order to act, wait and leave a record."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from exporter.checks.owned_driver import CONTAINER_SMI
from exporter.checks.report import Report, evaluate
from exporter.frozen import frozen
from exporter.host.facts import Facts
from exporter.host.gather import Settings
from exporter.host.root import Root
from exporter.process import Outcome
from remediator.errors import StepError
from remediator.execute.journal import Journal, Run, StepState
from remediator.execute.machine import Machine
from remediator.plan.actions import Argv, Command
from remediator.plan.case import RepairOptions

Watch = Callable[[Run, str], None]  # hears every change of the run with "", and news from a long step

_SHOWN_LINES = 15


@frozen
class StepTimeouts:
    """These are all the deadlines, in seconds."""

    lock: float = 120
    index: float = 600
    packages: float = 3600
    command: float = 300
    holders: float = 10
    containerd: float = 60
    service: float = 600
    gpus: float = 120
    verify: float = 30
    after_boot: float = 600
    paused: float = 1800  # until the host itself starts what a dead run had stopped
    reboot: float = 900
    abandoned: float = 3600  # after this, what an interrupted run knew is too old to act on


class SkippedError(Exception):
    """The step turns out to have nothing to do, for the reason given."""


class CancelledError(Exception):
    """The run was cancelled while the step was only waiting."""


@dataclass
class Job:
    run: Run
    machine: Machine
    journal: Journal
    wishes: RepairOptions  # the released name of this argument; read it as `options`
    patience: StepTimeouts  # likewise, read it as `timeouts`
    look: Callable[[], Facts]
    log_position: Callable[[], int]
    watch: Watch
    settings: Settings | None = None

    @property
    def options(self) -> RepairOptions:
        return self.wishes

    @property
    def timeouts(self) -> StepTimeouts:
        return self.patience

    @property
    def root(self) -> Root:
        return self.machine.root

    @property
    def nvidia_smi(self) -> Argv:
        """Return the words that run nvidia-smi: the host's, or the driver container's if the plan uses that."""
        commands = (record.step.action.argv for record in self.run.steps if isinstance(record.step.action, Command))
        in_container = any(argv[: len(CONTAINER_SMI)] == CONTAINER_SMI for argv in commands)
        return CONTAINER_SMI if in_container else ("nvidia-smi",)

    def update(self, **changes: Any) -> None:
        self.run = replace(self.run, updated=time.time(), **changes)
        self.journal.save(self.run)
        self.watch(self.run, "")

    def record(self, index: int, state: StepState, detail: str = "") -> None:
        """Save a step's new state. A run whose steps move is running."""
        steps = list(self.run.steps)
        steps[index] = replace(steps[index], state=state, detail=detail)
        self.update(steps=tuple(steps), state="running")

    def remember(self, values: dict[str, str]) -> None:
        self.update(values={**self.run.values, **values})

    def say(self, news: str) -> None:
        self.watch(self.run, news)

    def report(self) -> Report:
        """Run the checks with no grace period, since the boot or the package manager is our own."""
        return evaluate(replace(self.look(), just_booted=False, packages_busy=False))

    def attempt(self, argv: Sequence[str], seconds: float | None = None) -> Outcome:
        return self.machine.change(argv, seconds or self.timeouts.command, self.say)

    def command(self, argv: Sequence[str], seconds: float | None = None, *, escalates: bool = False) -> Outcome:
        outcome = self.attempt(argv, seconds)
        if outcome.code:
            raise StepError(failure(argv, outcome), escalates=escalates)
        return outcome

    def wait(self, problem: Callable[[], str], seconds: float) -> str:
        """Ask until there is no problem or time is up, and return the last problem."""
        deadline, pause = self.machine.now() + seconds, 0.1
        while (found := problem()) and self.machine.now() < deadline:
            self.say(f"waiting: {found}")
            self.machine.sleep(pause)
            pause = min(pause * 2, max(seconds / 30, 0.1), 10)
        return found


def failure(argv: Sequence[str], outcome: Outcome) -> str:
    """Describe the command, how it ended, and the end of what it printed."""
    lines = [line for line in (outcome.stdout + outcome.stderr).splitlines() if line.strip()]
    if outcome.error:
        ending = outcome.error
    elif outcome.code == 127:
        ending = "is not installed"
    else:
        ending = f"exited with {outcome.code}"
    return "\n".join([f"`{shlex.join(argv)}` {ending}.", *lines[-_SHOWN_LINES:]])
